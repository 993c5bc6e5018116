package grammar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Go's parser has no look-aheads, so they pass through it as groups of these names.
const (
	groupAhead    = "ahead"
	groupNotAhead = "not_ahead"
)

// whiteSpace is \s in JavaScript. Go's has only five characters.
var whiteSpace = union(runesOf("\t\n\v\f\r \u00a0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), runeSet{{0x2000, 0x200a}})

// patternPiece matches what has to be read as one, where the dialects may differ.
var patternPiece = regexp.MustCompile(`(?s)^(?:` +
	`\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\u\{[[:xdigit:]]+\}|\\[pP]\{[\w=]+\}|\\.|` +
	`\(\?<?[=!]|\(\?P?<\w+>|\(\?[imU]*s[imsU]*[:)]|\[:\^?[a-z]+:\]|\[\^\]|\{,\d+\}|.)`)

// toGoSyntax rewrites a pattern so that regexp/syntax reads it as JavaScript would.
func toGoSyntax(source string) string {
	var out strings.Builder
	inClass, dotAll := false, false
	for source != "" {
		piece := patternPiece.FindString(source)
		if inClass && (piece[0] == '(' || piece[0] == '{' || piece == "[^]") {
			piece = piece[:1]
		}
		source = source[len(piece):]
		switch {
		case piece == `\s`:
			piece = classSyntax(whiteSpace, inClass)
		case piece == `\S`:
			piece = classSyntax(anyChar.minus(whiteSpace), inClass)
		case strings.HasPrefix(piece, `\u{`):
			piece = `\x` + piece[2:]
		case strings.HasPrefix(piece, `\u`) && len(piece) > 2:
			piece = fmt.Sprintf(`\x{%x}`, unescapeUTF16(piece))
		case strings.HasPrefix(piece, `\p{`) || strings.HasPrefix(piece, `\P{`):
			if _, name, ok := strings.Cut(piece, "="); ok { // as in \p{Script=Greek}
				piece = piece[:3] + name
			}
		case piece[0] == '\\' && len(piece) == 2 && strings.ContainsAny(piece, "123456789k"):
			fail("a back-reference (%s) cannot be enforced", piece)
		case inClass && piece == `\b`:
			piece = `\x08`
		case inClass:
			inClass = piece != "]"
		case piece == "[^]":
			piece = `(?s:.)`
		case piece == "[":
			inClass = true
			// A leading ] is a member, as Go and Python have it.
			if rest, ok := strings.CutPrefix(strings.TrimPrefix(source, "^"), "]"); ok {
				piece, source = piece+source[:len(source)-len(rest)], rest
			}
		case piece == "." && !dotAll:
			piece = `[^\n\r\x{2028}\x{2029}]`
		case piece == `\Z`:
			piece = `\z`
		case strings.HasPrefix(piece, "{,"):
			piece = "{0" + piece[1:]
		case piece == "(?=":
			piece = "(?P<" + groupAhead + ">"
		case piece == "(?!":
			piece = "(?P<" + groupNotAhead + ">"
		case piece == "(?<=" || piece == "(?<!":
			fail("a look-behind, %s...), cannot be enforced", piece)
		case strings.HasSuffix(piece, ">") && piece[0] == '(':
			piece = "(?:"
		case strings.HasPrefix(piece, "(?"):
			dotAll = true // from here on, Go's own flag decides
		}
		out.WriteString(piece)
	}
	return out.String()
}

// unescapeUTF16 reads one \uXXXX, or a surrogate pair of them.
func unescapeUTF16(escapes string) rune {
	high, _ := strconv.ParseUint(escapes[2:6], 16, 16)
	if len(escapes) == 6 {
		return rune(high)
	}
	low, _ := strconv.ParseUint(escapes[8:], 16, 16)
	return utf16.DecodeRune(rune(high), rune(low))
}

func classSyntax(set runeSet, inClass bool) string {
	var class strings.Builder
	for _, s := range set {
		if fmt.Fprintf(&class, `\x{%x}`, s.lo); s.hi > s.lo {
			fmt.Fprintf(&class, `-\x{%x}`, s.hi)
		}
	}
	if inClass {
		return class.String()
	}
	return "[" + class.String() + "]"
}
