package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	endToken     tokenKind = iota
	textToken              // text outside the tags
	wordToken              // a name or a keyword
	symbolToken            // an operator, a bracket or a tag's delimiter
	literalToken           // a string or a number
)

type token struct {
	kind  tokenKind
	text  string
	value Value // of a literal
	line  int
}

const spacePattern = `[\s\v\x1c-\x1f\x85\pZ]*` // Python's \s*

var (
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

	tagOpening = regexp.MustCompile(`\{[{%#][-+]?`)
	rawOpening = regexp.MustCompile(`^` + spacePattern + `raw` + spacePattern + `(?:-%\}` + spacePattern + `|%\})`)
	rawClosing = regexp.MustCompile(`(\{%[-+]?)` + spacePattern + `endraw` + spacePattern + `([-+]?%\})`)
	// commentClosing starts at the mark, so that "-#}" is not read as "#}".
	commentClosing = regexp.MustCompile(`[-+]?#\}`)

	floatLiteral   = regexp.MustCompile(`^(?i)\d(?:_?\d)*(?:(?:\.\d(?:_?\d)*)?e[-+]?\d(?:_?\d)*|\.\d(?:_?\d)*)`)
	integerLiteral = regexp.MustCompile(`^(?i)(?:0b(?:_?[01])+|0o(?:_?[0-7])+|0x(?:_?[\da-f])+|[1-9](?:_?\d)*|0(?:_?0)*)`)
	stringLiteral  = regexp.MustCompile(`^(?s)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`)
	escapeSequence = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
	symbol         = regexp.MustCompile(`^(?://|\*\*|[=!<>]=|[-+*/%~\[\](){}<>=.:|,;])`)
)

type lexer struct {
	source string
	at     int
	line   int
	tokens []token
}

// lex splits a template into tokens. Comments and whitespace control end here.
func lex(source string) []token {
	if !utf8.ValidString(source) {
		fail("the template is not valid UTF-8")
	}
	l := &lexer{source: strings.TrimSuffix(newlines.Replace(source), "\n"), line: 1}
	for {
		at := tagOpening.FindStringIndex(l.rest())
		if at == nil {
			l.emit(textToken, len(l.rest()), nil)
			l.emit(endToken, 0, nil)
			return l.tokens
		}
		opening := l.rest()[at[0]:at[1]]
		l.text(at[0], opening)
		switch raw := rawOpening.FindString(l.rest()[len(opening):]); {
		case opening[1] == '#':
			l.comment(opening)
		case opening[1] == '{':
			l.tag(opening, "}}")
		case raw != "":
			l.raw(opening + raw)
		default:
			l.tag(opening, "%}")
		}
	}
}

func (l *lexer) rest() string { return l.source[l.at:] }

func (l *lexer) skip(length int) {
	l.line += strings.Count(l.rest()[:length], "\n")
	l.at += length
}

func (l *lexer) skipSpaces() { l.skip(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace))) }

func (l *lexer) emit(kind tokenKind, length int, value Value) {
	if length > 0 || kind != textToken {
		l.tokens = append(l.tokens, token{kind, l.rest()[:length], value, l.line})
		l.skip(length)
	}
}

// text emits the next length bytes, without the whitespace that the tag after them strips.
func (l *lexer) text(length int, opening string) {
	text := l.rest()[:length]
	switch lineStart := strings.LastIndexByte(text, '\n') + 1; {
	case strings.HasSuffix(opening, "-"):
		text = strings.TrimRightFunc(text, isSpace)
	case opening != "{%" && opening != "{#":
	case lineStart == 0 && l.at > 0 && l.source[l.at-1] != '\n':
	case strings.TrimLeftFunc(text[lineStart:], isSpace) == "": // lstrip_blocks
		text = text[:lineStart]
	}
	l.emit(textToken, len(text), nil)
	l.skip(length - len(text))
}

// afterTag skips the whitespace that a tag strips after itself.
func (l *lexer) afterTag(closing string) {
	switch {
	case closing[0] == '-':
		l.skipSpaces()
	case (closing == "%}" || closing == "#}") && strings.HasPrefix(l.rest(), "\n"): // trim_blocks
		l.skip(1)
	}
}

func (l *lexer) comment(opening string) {
	l.skip(len(opening))
	at := commentClosing.FindStringIndex(l.rest())
	if at == nil {
		failAt(l.line, "the comment is not closed")
	}
	closing := l.rest()[at[0]:at[1]]
	l.skip(at[1])
	l.afterTag(closing)
}

func (l *lexer) raw(opening string) {
	l.skip(len(opening))
	rest := l.rest()
	at := rawClosing.FindStringSubmatchIndex(rest)
	if at == nil {
		failAt(l.line, "the raw block is not closed")
	}
	l.text(at[0], rest[at[2]:at[3]])
	l.skip(at[1] - at[0])
	l.afterTag(rest[at[4]:at[5]])
}

func (l *lexer) tag(opening, closing string) {
	firstLine, brackets := l.line, 0
	l.emit(symbolToken, 2, nil)
	l.skip(len(opening) - 2)
	for {
		if l.skipSpaces(); l.rest() == "" {
			failAt(firstLine, "the tag is not closed")
		}
		mark := ""
		if first := l.rest()[:1]; first == "-" || first == "+" && closing == "%}" {
			mark = first
		}
		if brackets == 0 && strings.HasPrefix(l.rest()[len(mark):], closing) {
			l.skip(len(mark))
			l.emit(symbolToken, len(closing), nil)
			l.afterTag(mark + closing)
			return
		}
		switch l.rest()[0] {
		case '(', '[', '{':
			brackets++
		case ')', ']', '}':
			if brackets--; brackets < 0 {
				failAt(l.line, "unexpected %q", l.rest()[:1])
			}
		}
		l.inTag()
	}
}

func (l *lexer) inTag() {
	rest := l.rest()
	first, _ := utf8.DecodeRuneInString(rest)
	// After a dot a number is an index, as in pairs.0.1.
	if text := floatLiteral.FindString(rest); text != "" && l.source[l.at-1] != '.' {
		f, _ := parseFloat(text)
		l.emit(literalToken, len(text), f)
	} else if text := integerLiteral.FindString(rest); text != "" {
		n, ok := parseInt(text, 0)
		if !ok {
			failAt(l.line, "the integer is too long")
		}
		l.emit(literalToken, len(text), n)
	} else if startsName(first) {
		l.emit(wordToken, len(rest)-len(strings.TrimLeftFunc(rest, continuesName)), nil)
	} else if text := stringLiteral.FindString(rest); text != "" {
		l.emit(literalToken, len(text), escapeSequence.ReplaceAllStringFunc(text[1:len(text)-1], l.unescape))
	} else if text := symbol.FindString(rest); text != "" {
		l.emit(symbolToken, len(text), nil)
	} else {
		failAt(l.line, "unexpected character %q", first)
	}
}

func (l *lexer) unescape(sequence string) string {
	switch letter := sequence[1]; {
	case letter == '\n':
		return ""
	case letter == '\'' || letter == '"':
		return sequence[1:]
	case '0' <= letter && letter <= '7':
		code, _ := strconv.ParseInt(sequence[1:], 8, 32)
		return string(rune(code))
	case letter >= utf8.RuneSelf: // Jinja writes such a character as an escape before it reads the escapes
		r, _ := utf8.DecodeRuneInString(sequence[1:])
		return escapeRune(r)
	case !strings.ContainsAny(sequence[1:2], `abfnrtv\xuUN`):
		return sequence
	}
	r, _, _, err := strconv.UnquoteChar(sequence, 0)
	if err != nil {
		failAt(l.line, "the escape %s is not supported", sequence)
	}
	return string(r)
}

func startsName(r rune) bool {
	return r == '_' || unicode.In(r, unicode.L, unicode.Nl, unicode.Other_ID_Start)
}

func continuesName(r rune) bool {
	return startsName(r) || unicode.In(r, unicode.Nd, unicode.Mn, unicode.Mc, unicode.Pc, unicode.Other_ID_Continue)
}
