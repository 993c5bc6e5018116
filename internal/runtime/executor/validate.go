package executor

import (
	"cmp"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// Check returns the *invalid.FieldError that Submit would, without running anything.
func (e *Executor) Check(r Request) error {
	runner := &e.config.Runner
	bounds := generation.Bounds{Vocab: e.config.Vocab, Slots: runner.Slots, MaxSeqLen: runner.MaxSeqLen}
	switch err := cmp.Or(e.checkPrompt(&r), r.Check(bounds), e.checkAdapter(r.LoRA)); {
	case err != nil:
		return err
	case r.MaxDraftLen < 0:
		return invalid.Field("max_draft_len", "is %d, and cannot be negative", r.MaxDraftLen)
	case r.Width > 1 && r.Guide != nil:
		return invalid.Field("beam_width", "is %d, and beam search cannot follow a grammar", r.Width)
	}
	return cmp.Or(e.checkRoom(&r), e.checkLogits(&r), e.checkCopies(&r), e.checkFirstToken(&r))
}

func (e *Executor) checkPrompt(r *Request) error {
	switch length, limit := len(r.Prompt), e.config.Runner.MaxSeqLen; {
	case length == 0:
		return invalid.Field("prompt", "is empty")
	case length > limit:
		return invalid.TooLong("prompt", "has %d tokens, and the context holds %d", length, limit)
	case length == limit && !r.ScoreOnly:
		return invalid.TooLong("prompt", "has %d tokens, which leaves no room for output in the context of %d", length, limit)
	}
	return generation.CheckTokens("prompt", r.Prompt, e.config.Vocab, len(r.Prompt))
}

// checkRoom refuses what could never start, and so would block the queue.
func (e *Executor) checkRoom(r *Request) error {
	promptLen, sequences := len(r.Prompt), r.Sequences()
	if room := e.scheduler.RecurrentRoom(r.Guide != nil); sequences > room {
		field := "n"
		if r.Width > 1 {
			field = "beam_width"
		}
		return invalid.Field(field, "is %d, and the cache holds the recurrent state of %d such sequence(s)", sequences, room)
	}
	if !e.scheduler.Fits(promptLen, 1, sequences) {
		return invalid.Field("prompt", "has %d tokens, too many for the KV cache to start %d sequence(s) from", promptLen, sequences)
	}
	if wanted, room := e.contextRoom(r), e.outputRoom(r); r.OutputLimit() != generation.NoLimit && room < wanted {
		return invalid.Field("max_tokens", "is %d, and the KV cache has room for %d after a prompt of %d tokens", r.MaxTokens, room, promptLen)
	}
	return nil
}

func (e *Executor) checkLogits(r *Request) error {
	rows := 0
	if r.PromptLogits {
		rows += len(r.Prompt)
	}
	if r.Logits {
		rows += r.Sequences() * e.outputRoom(r)
	}
	if size := float64(rows) * float64(e.config.Vocab) * 4 / (1 << 30); size > MaxLogitGiB {
		return invalid.Field("logits", "for %d positions take %.1f GiB, and the most is %d: lower max_tokens or shorten the prompt", rows, size, MaxLogitGiB)
	}
	return nil
}

func (e *Executor) checkCopies(r *Request) error {
	if most := MaxCopiedTokens / r.Sequences(); len(r.Prompt) > most {
		return invalid.Field("prompt", "has %d tokens, and the most for %d sequence(s) is %d", len(r.Prompt), r.Sequences(), most)
	}
	return nil
}

// checkAdapter refuses an adapter that would wait for a LoRA slot for ever.
func (e *Executor) checkAdapter(adapter *op.Adapter) error {
	if runner := &e.config.Runner; adapter != nil && (runner.Adapters == 0 || adapter.Rank() > runner.AdapterRank) {
		return invalid.Field("adapter", "has rank %d, and there are %d LoRA slots for rank %d", adapter.Rank(), runner.Adapters, runner.AdapterRank)
	}
	return nil
}
