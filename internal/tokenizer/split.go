package tokenizer

import (
	"strings"
	"unicode"
)

// gpt2Words is the pattern that a ByteLevel pre-tokenizer implies.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A splitter, the file's "pre-tokenizer", appends the words of text to words.
// No token spans two words, and no word is empty. atStart says that nothing
// precedes text in the whole input.
type splitter func(words []string, text string, atStart bool) ([]string, error)

type splitterSpec struct {
	Type             string          `json:"type"`
	Pretokenizers    []*splitterSpec `json:"pretokenizers"`
	Pattern          patternSpec     `json:"pattern"`
	Behavior         string          `json:"behavior"`
	Invert           bool            `json:"invert"`
	IndividualDigits bool            `json:"individual_digits"`
	UseRegex         *bool           `json:"use_regex"`
	Split            *bool           `json:"split"`
	metaspaceSpec
}

// metaspaceSpec is what the Metaspace pre-tokenizer and decoder share.
type metaspaceSpec struct {
	Replacement    string `json:"replacement"`
	PrependScheme  string `json:"prepend_scheme"`
	AddPrefixSpace *bool  `json:"add_prefix_space"` // ByteLevel has it too
}

func (s metaspaceSpec) prepends(atStart bool) bool {
	return orTrue(s.AddPrefixSpace) && s.PrependScheme != "never" && (atStart || s.PrependScheme != "first")
}

func orTrue(b *bool) bool { return b == nil || *b }

func (s *splitterSpec) compile() (splitter, error) {
	if s == nil {
		return inSequence(), nil
	}
	switch s.Type {
	case "ByteLevel":
		return s.byteLevel()
	case "Metaspace":
		return s.metaspace()
	case "Split":
		p, err := s.Pattern.compile()
		if err != nil {
			return nil, err
		}
		return splitAt(p, s.Behavior, s.Invert)
	case "Digits":
		if s.IndividualDigits {
			return splitAt(runePattern(unicode.IsNumber), "Isolated", false)
		}
		return splitAt(runePattern(unicode.IsNumber), "Contiguous", false)
	case "Punctuation":
		return splitAt(runePattern(isPunctuation), s.Behavior, false)
	case "Sequence":
		steps := make([]splitter, len(s.Pretokenizers))
		for i, spec := range s.Pretokenizers {
			var err error
			if steps[i], err = spec.compile(); err != nil {
				return nil, err
			}
		}
		return inSequence(steps...), nil
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

func (s *splitterSpec) byteLevel() (splitter, error) {
	var steps []splitter
	if orTrue(s.AddPrefixSpace) {
		steps = append(steps, rewrite(func(text string, _ bool) string { return withPrefix(text, " ") }))
	}
	if orTrue(s.UseRegex) {
		words := splitterSpec{Type: "Split", Pattern: patternSpec{Regex: gpt2Words}, Behavior: "Isolated"}
		split, err := words.compile()
		if err != nil {
			return nil, err
		}
		steps = append(steps, split)
	}
	steps = append(steps, rewrite(func(text string, _ bool) string { return toByteLevel(text) }))
	return inSequence(steps...), nil
}

func (s *splitterSpec) metaspace() (splitter, error) {
	if s.Replacement == "" {
		return nil, unsupported("Metaspace replacement", s.Replacement)
	}
	mark := rewrite(func(text string, atStart bool) string {
		text = strings.ReplaceAll(text, " ", s.Replacement)
		if s.prepends(atStart) {
			return withPrefix(text, s.Replacement)
		}
		return text
	})
	if !orTrue(s.Split) {
		return mark, nil
	}
	split, err := splitAt(literalPattern(s.Replacement), "MergedWithNext", false)
	return inSequence(mark, split), err
}

// joinRules says, for each behavior of a Split, whether two neighbouring spans
// belong to one word, given whether each is a delimiter.
var joinRules = map[string]func(left, right bool) bool{
	"Isolated":           func(_, _ bool) bool { return false },
	"Removed":            func(_, _ bool) bool { return false },
	"Contiguous":         func(left, right bool) bool { return left == right },
	"MergedWithPrevious": func(left, right bool) bool { return !left && right },
	"MergedWithNext":     func(left, right bool) bool { return left && !right },
}

// splitAt splits at the matches of p or, with invert, at the text between them.
func splitAt(p pattern, behavior string, invert bool) (splitter, error) {
	joins, ok := joinRules[behavior]
	if !ok {
		return nil, unsupported("split behavior", behavior)
	}
	dropDelimiters := behavior == "Removed"
	return func(words []string, text string, _ bool) ([]string, error) {
		wordStart, done, wasDelimiter := 0, 0, false
		span := func(end int, isDelimiter bool) {
			switch {
			case end == done:
				return
			case done > 0 && joins(wasDelimiter, isDelimiter):
				words[len(words)-1] = text[wordStart:end]
			case !isDelimiter || !dropDelimiters:
				wordStart, words = done, append(words, text[done:end])
			}
			done, wasDelimiter = end, isDelimiter
		}
		err := p(text, func(start, end int) {
			span(start, invert)
			span(end, !invert)
		})
		span(len(text), invert)
		return words, err
	}, nil
}

// rewrite is a splitter that changes each word and splits none.
func rewrite(change func(text string, atStart bool) string) splitter {
	return func(words []string, text string, atStart bool) ([]string, error) {
		return append(words, change(text, atStart)), nil
	}
}

// inSequence feeds each step the words of the step before.
func inSequence(steps ...splitter) splitter {
	return func(words []string, text string, atStart bool) ([]string, error) {
		current, next := []string{text}, []string(nil)
		for _, step := range steps {
			for i, word := range current {
				var err error
				if next, err = step(next, word, atStart && i == 0); err != nil {
					return nil, err
				}
			}
			current, next = next, current[:0]
		}
		return append(words, current...), nil
	}
}

func withPrefix(text, prefix string) string {
	if strings.HasPrefix(text, prefix) {
		return text
	}
	return prefix + text
}

// isPunctuation counts ASCII's symbols, such as $ and +, as punctuation too.
func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r <= unicode.MaxASCII && unicode.IsSymbol(r)
}
