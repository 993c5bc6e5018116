package reply

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
)

// A literal converts one value to JSON as it arrives. It reads JSON, Python's literals, and names without quotes. It
// does not check the value.
type literal struct {
	// quote, if set, encloses strings that have no escapes.
	quote string
	done  bool

	converted []byte
	open      []byte // the brackets that have not been closed
	closing   string // the end of the string that is being read
	word      []byte // a number, a constant or a name
	atName    bool
}

var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// take returns the JSON that is new.
func (l *literal) take() []byte {
	converted := l.converted
	l.converted = nil
	return converted
}

// read returns how much of text it has used. The rest follows the value, or needs more text after it.
func (l *literal) read(text []byte) (length int) {
	for !l.done && length < len(text) {
		step := l.readOutside
		if l.closing != "" {
			step = l.readInString
		}
		n := step(text[length:])
		if length += n; n == 0 {
			break
		}
	}
	return length
}

func mayBecome(text []byte, whole string) bool {
	return len(text) < len(whole) && whole[:len(text)] == string(text)
}

func (l *literal) readInString(text []byte) int {
	switch length := len(l.closing); {
	case bytes.HasPrefix(text, []byte(l.closing)):
		l.converted, l.closing, l.done = append(l.converted, '"'), "", len(l.open) == 0
		return length
	case mayBecome(text, l.closing):
		return 0
	case text[0] != '\\' || l.closing == l.quote:
	case len(text) == 1:
		return 0
	case strings.IndexByte(`"\/bfnrtu`, text[1]) >= 0:
		l.converted = append(l.converted, text[:2]...)
		return 2
	case text[1] == '\'' || text[1] == 'x':
		l.converted = append(l.converted, map[byte]string{'\'': "'", 'x': `\u00`}[text[1]]...)
		return 2
	}
	l.converted = appendEscaped(l.converted, text[:1])
	return 1
}

func (l *literal) readOutside(text []byte) int {
	c := text[0]
	if len(l.word) > 0 {
		switch {
		case l.atName && c == ':':
			l.converted = appendString(l.converted, l.word)
		case !l.atName && strings.IndexByte(spaces+",:)]}<", c) >= 0:
			l.converted = append(l.converted, cmp.Or(pythonWords[string(l.word)], string(l.word))...)
		default:
			l.word = append(l.word, c)
			return 1
		}
		if l.word, l.done = nil, len(l.open) == 0; l.done {
			return 0
		}
	}
	switch {
	case mayBecome(text, l.quote):
		return 0
	case l.quote != "" && bytes.HasPrefix(text, []byte(l.quote)):
		l.converted, l.closing = append(l.converted, '"'), l.quote
		return len(l.quote)
	case c == '"' || c == '\'':
		l.converted, l.closing = append(l.converted, '"'), string(c)
		return 1
	case c == '{' || c == '[':
		l.open, l.atName = append(l.open, c), c == '{'
	case strings.IndexByte(spaces+",:)]}", c) < 0:
		l.word = append(l.word, c)
		return 1
	case len(l.open) == 0:
		l.done = strings.IndexByte(spaces, c) < 0 // there is no value
		return 1
	case c == '}' || c == ']':
		l.open, l.atName = l.open[:len(l.open)-1], false
		l.done = len(l.open) == 0
	case c == ',' || c == ':':
		l.atName = c == ',' && l.open[len(l.open)-1] == '{'
	}
	l.converted = append(l.converted, c)
	return 1
}

func appendString(out, text []byte) []byte { return append(appendEscaped(append(out, '"'), text), '"') }

var shortEscapes = map[byte]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// appendEscaped writes text as the inside of a JSON string. Unlike package json it works on bytes, so text may end
// inside a character.
func appendEscaped(out, text []byte) []byte {
	for _, c := range text {
		switch {
		case c >= ' ' && c != '"' && c != '\\':
			out = append(out, c)
		case shortEscapes[c] != "":
			out = append(out, shortEscapes[c]...)
		default:
			out = fmt.Appendf(out, `\u%04x`, c)
		}
	}
	return out
}
