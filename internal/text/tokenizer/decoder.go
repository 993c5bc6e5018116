package tokenizer

import (
	"encoding/hex"
	"errors"
	"strings"
)

// A decoder is the file's decoding steps, reduced to a form that streams: each
// token has fixed bytes, and only a text's first token is treated differently.
type decoder struct {
	spell        func(token string) string
	trimFirst    func(spelled string) string // takes off the space that encoding put in front
	byteFallback bool
	cleansUp     bool // of the spaces before punctuation
}

type decoderSpec struct {
	Type     string         `json:"type"`
	Decoders []*decoderSpec `json:"decoders"`
	Start    int            `json:"start"`
	Stop     int            `json:"stop"`
	replaceSpec
	metaspaceSpec
}

// steps flattens nested sequences.
func (s *decoderSpec) steps() []*decoderSpec {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*decoderSpec{s}
	}
	var steps []*decoderSpec
	for _, inner := range s.Decoders {
		steps = append(steps, inner.steps()...)
	}
	return steps
}

func (s *decoderSpec) compile() (decoder, error) {
	if s == nil {
		return decoder{}, errors.New(`there is no "decoder" section, so tokens cannot be turned back into text`)
	}
	var spell, trimFirst []func(string) string
	byteFallback := false
	fused := false // the tokens have been joined, so a step sees the whole text
	for _, step := range s.steps() {
		if fused && step.Type != "Strip" && step.Type != "Fuse" {
			return decoder{}, unsupported("after the tokens are joined, decoder", step.Type)
		}
		switch step.Type {
		case "ByteLevel":
			spell, fused = append(spell, fromByteLevel), true
		case "ByteFallback":
			spell, byteFallback = append(spell, fromByteToken), true
		case "Fuse":
			fused = true
		case "Replace":
			replace, err := step.replacer()
			if err != nil {
				return decoder{}, err
			}
			spell = append(spell, replace)
		case "Metaspace":
			spell = append(spell, func(token string) string { return strings.ReplaceAll(token, step.Replacement, " ") })
			if step.prepends(true) {
				trimFirst = append(trimFirst, func(text string) string { return strings.ReplaceAll(text, " ", "") })
			}
		case "Strip":
			if !fused || step.Start != 1 || step.Stop != 0 {
				return decoder{}, errors.New(`decoder "Strip" is supported only for the first character of the whole text`)
			}
			trimFirst = append(trimFirst, func(text string) string { return strings.TrimPrefix(text, step.Content) })
		default:
			return decoder{}, unsupported("decoder", step.Type)
		}
	}
	return decoder{spell: chain(spell), trimFirst: chain(trimFirst), byteFallback: byteFallback}, nil
}

// fromByteToken turns a token such as <0xE2> into its byte.
func fromByteToken(token string) string {
	if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := hex.DecodeString(token[3:5]); err == nil {
			return string(b)
		}
	}
	return token
}
