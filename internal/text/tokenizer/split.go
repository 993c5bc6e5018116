package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// gpt2Words is the pattern that a ByteLevel pre-tokenizer implies.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A sink takes the words of a text one by one, and stops their source with an error. No word is
// empty. atStart says that nothing precedes the word in the whole input.
type sink func(word string, atStart bool) error

// A splitter, the file's "pre-tokenizer", returns a sink that cuts its input into words for next.
// No token spans two words.
type splitter func(next sink) sink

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

func isTrue(b *bool) bool { return b != nil && *b }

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
			return splitAt(runePattern(digits), "Isolated", false)
		}
		return splitAt(runePattern(digits), "Contiguous", false)
	case "Punctuation":
		return splitAt(runePattern(punctuation), s.Behavior, false)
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
		split, err := isolate(gpt2Words).compile()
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
	return func(next sink) sink {
		c := &cutter{next: next, joins: joins, dropDelimiters: dropDelimiters}
		found := func(start, end int) bool { return c.span(start, invert) && c.span(end, !invert) }
		return func(text string, atStart bool) error {
			if _, size := utf8.DecodeRuneInString(text); size == len(text) && !dropDelimiters {
				return next(text, atStart) // one character is one word, whatever the pattern
			}
			c.text, c.atStart, c.wordStart, c.done = text, atStart, 0, 0
			p(text, found)
			if c.err == nil && c.span(len(text), invert) {
				c.endWord()
			}
			return c.err
		}
	}, nil
}

// A cutter joins the spans of a text, delimiters and others, into words.
type cutter struct {
	next           sink
	joins          func(left, right bool) bool
	dropDelimiters bool

	text            string
	atStart         bool
	wordStart, done int
	wasDelimiter    bool
	err             error
}

// span takes the text up to end, and reports whether more is wanted.
func (c *cutter) span(end int, isDelimiter bool) bool {
	if end > c.done {
		if !c.joins(c.wasDelimiter, isDelimiter) {
			c.endWord()
		}
		c.done, c.wasDelimiter = end, isDelimiter
	}
	return c.err == nil
}

func (c *cutter) endWord() {
	if c.done > c.wordStart && (!c.wasDelimiter || !c.dropDelimiters) {
		c.err = c.next(c.text[c.wordStart:c.done], c.atStart && c.wordStart == 0)
	}
	c.wordStart = c.done
}

// rewrite is a splitter that changes each word and splits none.
func rewrite(change func(text string, atStart bool) string) splitter {
	return func(next sink) sink {
		return func(text string, atStart bool) error { return next(change(text, atStart), atStart) }
	}
}

// inSequence feeds each step the words of the step before.
func inSequence(steps ...splitter) splitter {
	return func(next sink) sink {
		for _, step := range slices.Backward(steps) {
			next = step(next)
		}
		return next
	}
}

func withPrefix(text, prefix string) string {
	if strings.HasPrefix(text, prefix) {
		return text
	}
	return prefix + text
}
