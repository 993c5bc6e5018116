package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// A frame is the special tokens that the post-processor puts around a text.
type frame struct{ before, after []int32 }

// Opening returns the special tokens that Encode can put before a text, such as BOS.
func (t *Tokenizer) Opening() []int32 { return slices.Clone(t.frame.before) }

func (t *Tokenizer) frameIf(addSpecial bool) frame {
	if addSpecial {
		return t.frame
	}
	return frame{}
}

type postProcessorSpec struct {
	Type       string               `json:"type"`
	Processors []*postProcessorSpec `json:"processors"`
	Single     []struct {
		SpecialToken *struct {
			ID string `json:"id"`
		} `json:"SpecialToken"` // nil stands for the text itself
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

func (s *postProcessorSpec) compile() (frame, error) {
	if s == nil {
		return frame{}, nil
	}
	switch s.Type {
	case "ByteLevel": // only trims offsets, which are not kept here
		return frame{}, nil
	case "TemplateProcessing":
		return s.template()
	case "Sequence":
		var f frame
		for _, spec := range s.Processors {
			outer, err := spec.compile()
			if err != nil {
				return frame{}, err
			}
			f = frame{slices.Concat(outer.before, f.before), slices.Concat(f.after, outer.after)}
		}
		return f, nil
	}
	return frame{}, unsupported("post-processor", s.Type)
}

func (s *postProcessorSpec) template() (frame, error) {
	var f frame
	side, texts := &f.before, 0
	for _, piece := range s.Single {
		if piece.SpecialToken == nil {
			side = &f.after
			texts++
			continue
		}
		special, ok := s.SpecialTokens[piece.SpecialToken.ID]
		if !ok {
			return frame{}, fmt.Errorf("the post-processor does not define its token %q", piece.SpecialToken.ID)
		}
		*side = append(*side, special.IDs...)
	}
	if texts != 1 {
		return frame{}, errors.New("the post-processor's template must hold the text exactly once")
	}
	return f, nil
}

func (f frame) check(size int) error {
	for _, id := range slices.Concat(f.before, f.after) {
		if id < 0 || int(id) >= size {
			return fmt.Errorf("the post-processor adds id %d, outside the vocabulary of %d", id, size)
		}
	}
	return nil
}
