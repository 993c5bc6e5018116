package tokenizer

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// infilling holds Code Llama's fill-in-the-middle tokens, and the mark in a text where the code belongs.
type infilling struct {
	mark                   string
	prefix, suffix, middle []int32
}

func newInfilling(s *settings, added *addedList) *infilling {
	id := func(name string) []int32 { return s.idIf(true, name, added) }
	if id("fill_token") == nil {
		return nil
	}
	return &infilling{s.token("fill_token").Content, id("prefix_token"), id("suffix_token"), id("middle_token")}
}

// encodeAroundMark encodes the two sides of the mark as texts of their own.
func (t *Tokenizer) encodeAroundMark(ctx context.Context, text string, o Options) ([]int32, error) {
	in := t.infilling
	before, after, _ := strings.Cut(text, in.mark)
	if strings.Contains(after, in.mark) {
		return nil, fmt.Errorf("the text has more than one %s", in.mark)
	}
	if after == "" {
		return t.Encode(ctx, before, o)
	}
	left, err := t.Encode(ctx, " "+before, Options{MaxTokens: o.MaxTokens})
	if err != nil {
		return nil, err
	}
	right, err := t.Encode(ctx, after, Options{MaxTokens: o.MaxTokens})
	if err != nil {
		return nil, err
	}
	frame := t.frameIf(o.AddSpecial)
	ids := slices.Concat(frame.before, in.prefix, left, in.suffix, right, in.middle, frame.after)
	if len(ids) > o.MaxTokens {
		return nil, &TooLongError{o.MaxTokens}
	}
	return ids, nil
}
