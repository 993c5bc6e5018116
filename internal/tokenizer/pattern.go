package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A pattern calls found with the byte range of each match in text, in order, until found returns false.
type pattern func(text string, found func(start, end int) bool) error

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
	return nil, errors.New("a Split pre-tokenizer has no pattern")
}

func literalPattern(literal string) pattern {
	return func(text string, found func(start, end int) bool) error {
		for at := 0; ; {
			i := strings.Index(text[at:], literal)
			if i < 0 {
				return nil
			}
			if at += i + len(literal); !found(at-len(literal), at) {
				return nil
			}
		}
	}
}

// runePattern matches each character of a class on its own.
func runePattern(inClass func(rune) bool) pattern {
	return func(text string, found func(start, end int) bool) error {
		for at, r := range text {
			if inClass(r) && !found(at, at+utf8.RuneLen(r)) {
				break
			}
		}
		return nil
	}
}

// regexPattern uses regexp2 because the patterns in use look ahead, which
// package regexp cannot. They are written for Oniguruma, where ^ and $ always
// match at line ends.
func regexPattern(expr string) (pattern, error) {
	re, err := regexp2.Compile(expr, regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("pre-tokenizer pattern: %w", err)
	}
	return func(text string, found func(start, end int) bool) error {
		runes := []rune(text)
		runeAt, byteAt := 0, 0
		advance := func(to int) int {
			for ; runeAt < to; runeAt++ {
				byteAt += utf8.RuneLen(runes[runeAt])
			}
			return byteAt
		}
		return re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			index, length, _ := m.GroupRange(0)
			return found(advance(index), advance(index+length))
		})
	}, nil
}
