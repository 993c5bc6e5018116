package tokenizer

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLongTextIsRefusedWithoutBeingCopied(t *testing.T) {
	for _, family := range []string{"smollm2", "qwen", "llama2", "mistral", "deepseek"} {
		tok := load(family)
		for _, unit := range []string{"7", "a", " ", "\n", "龘", "e\u0301", "we sail ", "<s>"} {
			text := strings.Repeat(unit, 8<<20/len(unit))
			var err error
			bytes := allocatedBy(func() { _, err = tok.Encode(t.Context(), text, Options{MaxTokens: 1024}) })
			if long, ok := errors.AsType[*TooLongError](err); !ok || long.MaxTokens != 1024 || bytes > uint64(len(text)) {
				t.Errorf("%s: 8 MiB of %q gave %v after allocating %d bytes", family, unit, err, bytes)
			}
		}
	}
}

func TestMaxTokensIsExact(t *testing.T) {
	units := rapid.SampledFrom([]string{"a", " ", "\n", "7", "龘", "🦩", "the ", "<left>", "<right>", "<s>", "\t", "\x04"})
	for _, family := range []string{"smollm2", "llama3", "llama2", "added_token_flags", "split_behaviors"} {
		tok := load(family)
		rapid.Check(t, func(t *rapid.T) {
			var runs []string
			for range rapid.IntRange(1, 3).Draw(t, "runs") {
				runs = append(runs, strings.Repeat(units.Draw(t, "unit"), rapid.SampledFrom([]int{1, 2, 40, 6000}).Draw(t, "count")))
			}
			text := strings.Join(runs, "")
			want := must(encode(tok, text, true))
			if got, err := tok.Encode(t.Context(), text, Options{true, len(want)}); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%s: a text that just fits gave %d of %d tokens and %v", family, len(got), len(want), err)
			}
			if _, err := tok.Encode(t.Context(), text, Options{true, len(want) - 1}); len(want) > 1 && err == nil {
				t.Fatalf("%s: a text with one token too many was taken", family)
			}
		})
	}
}

// leaving is a context that is done from its third poll on.
type leaving struct {
	context.Context
	polls int
}

func (l *leaving) Err() error {
	if l.polls++; l.polls >= 3 {
		return context.Canceled
	}
	return nil
}

func TestEncodingStopsWithItsContext(t *testing.T) {
	for _, unit := range []string{"7", "a", "<|im_end|>"} {
		ctx := &leaving{Context: t.Context()}
		if _, err := load("smollm2").Encode(ctx, strings.Repeat(unit, 100_000), Options{}); !errors.Is(err, context.Canceled) || ctx.polls != 3 {
			t.Errorf("a run of %q gave %v after %d polls", unit, err, ctx.polls)
		}
	}
}
