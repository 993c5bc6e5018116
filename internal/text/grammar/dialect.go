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

// patternToken matches one lexical token of a pattern, including those whose meaning differs between dialects.
var patternToken = regexp.MustCompile(`(?s)^(?:` +
	`\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\u\{[[:xdigit:]]+\}|\\[pP]\{[\w=]+\}|\\.|` +
	`\(\?<?[=!]|\(\?P?<\w+>|\(\?[imU]*s[imsU]*[:)]|\[:\^?[a-z]+:\]|\[\^\]|\{,\d+\}|.)`)

// toGoSyntax rewrites a pattern so that regexp/syntax reads it as JavaScript would.
func toGoSyntax(source string) string {
	var out strings.Builder
	inClass, dotAll := false, false
	for source != "" {
		token := patternToken.FindString(source)
		if inClass && (token[0] == '(' || token[0] == '{' || token == "[^]") {
			token = token[:1]
		}
		source = source[len(token):]
		switch {
		case token == `\s`:
			token = classSyntax(whiteSpace, inClass)
		case token == `\S`:
			token = classSyntax(anyChar.minus(whiteSpace), inClass)
		case strings.HasPrefix(token, `\u{`):
			token = `\x` + token[2:]
		case strings.HasPrefix(token, `\u`) && len(token) > 2:
			token = fmt.Sprintf(`\x{%x}`, unescapeUTF16(token))
		case strings.HasPrefix(token, `\p{`) || strings.HasPrefix(token, `\P{`):
			if _, name, ok := strings.Cut(token, "="); ok { // as in \p{Script=Greek}
				token = token[:3] + name
			}
		case token[0] == '\\' && len(token) == 2 && strings.ContainsAny(token, "123456789k"):
			fail("a back-reference (%s) cannot be enforced", token)
		case inClass && token == `\b`:
			token = `\x08`
		case inClass:
			inClass = token != "]"
		case token == "[^]":
			token = `(?s:.)`
		case token == "[":
			inClass = true
			// A leading ] is a member, as Go and Python have it.
			if rest, ok := strings.CutPrefix(strings.TrimPrefix(source, "^"), "]"); ok {
				token, source = token+source[:len(source)-len(rest)], rest
			}
		case token == "." && !dotAll:
			token = `[^\n\r\x{2028}\x{2029}]`
		case token == `\Z`:
			token = `\z`
		case strings.HasPrefix(token, "{,"):
			token = "{0" + token[1:]
		case token == "(?=":
			token = "(?P<" + groupAhead + ">"
		case token == "(?!":
			token = "(?P<" + groupNotAhead + ">"
		case token == "(?<=" || token == "(?<!":
			fail("a look-behind, %s...), cannot be enforced", token)
		case strings.HasSuffix(token, ">") && token[0] == '(':
			token = "(?:"
		case strings.HasPrefix(token, "(?"):
			dotAll = true // from here on, Go's own flag decides
		}
		out.WriteString(token)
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
