package tokenizer

import (
	"strings"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites text before it is split.
type normalizer func(text string) string

type normalizerSpec struct {
	Type        string            `json:"type"`
	Normalizers []*normalizerSpec `json:"normalizers"`
	Prepend     string            `json:"prepend"`
	CharsMap    []byte            `json:"precompiled_charsmap"`
	replaceSpec
}

func (s *normalizerSpec) compile() (normalizer, error) {
	if s == nil {
		return func(text string) string { return text }, nil
	}
	switch s.Type {
	case "NFC":
		return normalForm(norm.NFC), nil
	case "NFD":
		return normalForm(norm.NFD), nil
	case "NFKC":
		return normalForm(norm.NFKC), nil
	case "NFKD":
		return normalForm(norm.NFKD), nil
	case "Precompiled":
		return parseCharsMap(s.CharsMap)
	case "Replace":
		return s.replacer()
	case "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case "Sequence":
		steps := make([]func(string) string, len(s.Normalizers))
		for i, spec := range s.Normalizers {
			var err error
			if steps[i], err = spec.compile(); err != nil {
				return nil, err
			}
		}
		return chain(steps), nil
	}
	return nil, unsupported("normalizer", s.Type)
}

// replaceSpec is the Replace step, which normalizers and decoders share.
type replaceSpec struct {
	Pattern patternSpec `json:"pattern"`
	Content string      `json:"content"`
}

func (s replaceSpec) replacer() (func(string) string, error) {
	if s.Pattern.String != "" {
		return func(text string) string { return strings.ReplaceAll(text, s.Pattern.String, s.Content) }, nil
	}
	find, err := s.Pattern.compile()
	return func(text string) string {
		var out strings.Builder
		done := 0
		find(text, func(start, end int) bool {
			out.WriteString(text[done:start])
			out.WriteString(s.Content)
			done = end
			return true
		})
		if out.Len() == 0 {
			return text[done:]
		}
		out.WriteString(text[done:])
		return out.String()
	}, err
}

func chain(steps []func(string) string) func(string) string {
	return func(text string) string {
		for _, step := range steps {
			text = step(text)
		}
		return text
	}
}
