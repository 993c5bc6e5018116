package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A pattern calls found with the byte range of each match in text, in order, until found returns false.
type pattern func(text string, found func(start, end int) bool)

type patternSpec struct {
	String string `json:"String"`
	Regex  string `json:"Regex"`
}

func (s patternSpec) compile() (pattern, error) {
	switch {
	case s.String != "":
		return literalPattern(s.String), nil
	case s.Regex != "":
		return regexPattern(s.Regex)
	}
	return nil, errors.New("a Split or a Replace has no pattern")
}

func literalPattern(literal string) pattern {
	return func(text string, found func(start, end int) bool) {
		for at := 0; ; {
			i := strings.Index(text[at:], literal)
			if i < 0 {
				return
			}
			if at += i + len(literal); !found(at-len(literal), at) {
				return
			}
		}
	}
}

// runePattern matches each character of a class on its own.
func runePattern(class *unicode.RangeTable) pattern {
	return func(text string, found func(start, end int) bool) {
		for at, r := range text {
			if unicode.Is(class, r) && !found(at, at+utf8.RuneLen(r)) {
				break
			}
		}
	}
}

// regexPattern uses regexp2 because the patterns in use look ahead, which
// package regexp cannot. They are written for Oniguruma, where ^ and $ always
// match at line ends, and where [a&&[^b]] is regexp2's [a-[b]].
func regexPattern(expr string) (pattern, error) {
	translated := strings.ReplaceAll(expr, "&&[^", "-[")
	if strings.Contains(translated, "&&[") || strings.Contains(translated, `&&\p`) {
		return nil, unsupported("the intersection of classes in pattern", expr)
	}
	re, err := regexp2.Compile(translated, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("pre-tokenizer pattern: %w", err)
	}
	return func(text string, found func(start, end int) bool) {
		runes := []rune(text)
		for i, r := range runes {
			runes[i] = standIn(r)
		}
		runeAt, byteAt := 0, 0
		advance := func(to int) int {
			for ; runeAt < to; runeAt++ {
				_, size := utf8.DecodeRuneInString(text[byteAt:])
				byteAt += size
			}
			return byteAt
		}
		_ = re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool { // only a limit on time or the stack fails it
			index, length, _ := m.GroupRange(0)
			return found(advance(index), advance(index+length))
		})
	}, nil
}
