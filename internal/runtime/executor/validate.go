package executor

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// Bounds that keep the back ends' float32 arithmetic finite.
const (
	maxFactor        = 1e6 // of a temperature or a penalty
	maxBias          = 1e9
	maxLengthPenalty = 10
)

// Check returns the *FieldError that Submit would, without running anything.
func (e *Executor) Check(r Request) error {
	s, vocab := &r.Sampling, e.config.Vocab
	if err := cmp.Or(
		e.checkPrompt(&r),
		notNegative("max_tokens", r.MaxTokens),
		notNegative("min_tokens", r.MinTokens),
		within("n", r.N, 0, e.config.Runner.Slots),
		within("priority", r.Priority, -sched.MaxPriority, sched.MaxPriority),
		within("top_logprobs", r.Report.TopLogProbs, 0, op.MaxTop),
		checkTokens("end_tokens", r.EndTokens, vocab, op.MaxEndTokens),
		checkWords("stop_words", r.StopWords, vocab, MaxStopWordTokens),
		checkTokens("draft_ids", r.Drafts, vocab, e.config.Runner.MaxSeqLen),
		notNegative("max_draft_len", r.MaxDraftLen),
		checkSampling(s, vocab),
		e.checkBeam(&r),
		e.checkAdapter(r.Adapter),
		checkRetention(r.Retention),
	); err != nil {
		return err
	}
	if r.MinTokens > r.MaxTokens {
		return refuse("min_tokens", "is %d, which is more than max_tokens, %d", r.MinTokens, r.MaxTokens)
	}
	return cmp.Or(e.checkRoom(&r), e.checkLogits(&r), e.checkCost(&r), e.checkFirstToken(&r))
}

func (e *Executor) checkPrompt(r *Request) error {
	switch length, limit := len(r.Prompt), e.config.Runner.MaxSeqLen; {
	case length == 0:
		return refuse("prompt", "is empty")
	case length > limit:
		return refuse("prompt", "has %d tokens, and the context holds %d", length, limit)
	case length == limit && r.MaxTokens > 0:
		return refuse("prompt", "has %d tokens, which leaves no room for output in the context of %d", length, limit)
	}
	return checkTokens("prompt", r.Prompt, e.config.Vocab, len(r.Prompt))
}

// checkRoom refuses what could never start, and so would block the queue.
func (e *Executor) checkRoom(r *Request) error {
	promptLen, sequences := len(r.Prompt), r.sequences()
	if !e.scheduler.Fits(promptLen, 1, sequences) {
		return refuse("prompt", "has %d tokens, too many for the KV cache to start %d sequence(s) from", promptLen, sequences)
	}
	if wanted, room := e.contextRoom(r), e.outputRoom(r); r.MaxTokens != NoLimit && room < wanted {
		return refuse("max_tokens", "is %d, and the KV cache has room for %d after a prompt of %d tokens", r.MaxTokens, room, promptLen)
	}
	return nil
}

func (e *Executor) checkLogits(r *Request) error {
	rows := 0
	if r.Report.PromptLogits {
		rows += len(r.Prompt)
	}
	if r.Report.Logits {
		rows += r.sequences() * e.outputRoom(r)
	}
	if size := float64(rows) * float64(e.config.Vocab) * 4 / (1 << 30); size > MaxLogitGiB {
		return refuse("logits", "for %d positions take %.1f GiB, and the most is %d: lower max_tokens or shorten the prompt", rows, size, MaxLogitGiB)
	}
	return nil
}

// checkCost refuses a request whose cost in time or memory would hurt the other requests.
func (e *Executor) checkCost(r *Request) error {
	// A size past the context is how TensorRT-LLM says off.
	if n := r.Sampling.NoRepeatNGram; n > MaxNoRepeatNGram && n <= e.config.Runner.MaxSeqLen {
		return refuse("no_repeat_ngram_size", "is %d, and the most is %d", n, MaxNoRepeatNGram)
	}
	if most := MaxCopiedTokens / r.sequences(); len(r.Prompt) > most {
		return refuse("prompt", "has %d tokens, and the most for %d sequence(s) is %d", len(r.Prompt), r.sequences(), most)
	}
	return nil
}

func checkSampling(s *Sampling, vocab int) error {
	if len(s.LogitBias) > op.MaxBiases {
		return refuse("logit_bias", "has %d tokens, and the most is %d", len(s.LogitBias), op.MaxBiases)
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		if err := cmp.Or(checkToken("logit_bias", token, vocab), within("logit_bias", s.LogitBias[token], -maxBias, maxBias)); err != nil {
			return err
		}
	}
	if s.TopPResetID != nil {
		if err := checkToken("top_p_reset_id", *s.TopPResetID, vocab); err != nil {
			return err
		}
	}
	return cmp.Or(
		within("temperature", s.Temperature, 0, maxFactor),
		notNegative("top_k", s.TopK),
		within("top_p", s.TopP, 0, 1),
		within("min_p", s.MinP, 0, 1),
		within("top_p_decay", s.TopPDecay, 0, 1),
		within("top_p_min", s.TopPMin, 0, 1),
		within("repetition_penalty", cmp.Or(s.RepetitionPenalty, 1), 1/maxFactor, maxFactor),
		within("presence_penalty", s.PresencePenalty, -maxFactor, maxFactor),
		within("frequency_penalty", s.FrequencyPenalty, -maxFactor, maxFactor),
		checkWords("bad_words", s.BadWords, vocab, op.MaxBadWordTokens),
		notNegative("no_repeat_ngram_size", s.NoRepeatNGram),
	)
}

func (e *Executor) checkBeam(r *Request) error {
	b := &r.Beam
	if b.Width > 1 && r.N > b.Width {
		return refuse("n", "is %d, which is more than beam_width, %d", r.N, b.Width)
	}
	if b.Width > 1 && r.MaxTokens == 0 {
		return refuse("max_tokens", "is 0, which leaves beam search nothing to do")
	}
	if b.Width > 1 && r.Guide != nil {
		return refuse("beam_width", "is %d, and beam search cannot follow a grammar", b.Width)
	}
	if b.Width > 1 && len(r.Drafts) > 0 {
		return refuse("draft_ids", "cannot be verified by beam search")
	}
	return cmp.Or(
		within("beam_width", b.Width, 0, min(MaxBeamWidth, e.config.Runner.Slots)),
		within("length_penalty", b.LengthPenalty, -maxLengthPenalty, maxLengthPenalty),
		within("early_stopping", b.EarlyStopping, StopUnlikely, StopImpossible),
		within("beam_search_diversity_rate", b.DiversityRate, 0, maxFactor),
	)
}

// checkAdapter refuses an adapter that would wait for a LoRA slot for ever.
func (e *Executor) checkAdapter(adapter *op.Adapter) error {
	if runner := &e.config.Runner; adapter != nil && (runner.Adapters == 0 || adapter.Rank() > runner.AdapterRank) {
		return refuse("adapter", "has rank %d, and there are %d places for rank %d", adapter.Rank(), runner.Adapters, runner.AdapterRank)
	}
	return nil
}

func checkRetention(ranges []kv.Retention) error {
	if len(ranges) > MaxRetentionRanges {
		return refuse("retention", "has %d ranges, and the most is %d", len(ranges), MaxRetentionRanges)
	}
	for _, r := range ranges {
		switch {
		case r.Start < 0 || r.End != 0 && r.End <= r.Start:
			return refuse("retention", "has a range from %d to %d, which holds no positions", r.Start, r.End)
		case r.Priority < 0 || r.Priority > kv.MaxPriority:
			return refuse("retention", "has priority %d, which must be from 0 to %d", r.Priority, kv.MaxPriority)
		case r.Duration < 0:
			return refuse("retention", "has a negative duration, %v", r.Duration)
		}
	}
	return nil
}

func checkWords(field string, words [][]int32, vocab, most int) error {
	if slices.ContainsFunc(words, func(word []int32) bool { return len(word) == 0 }) {
		return refuse(field, "has an empty word")
	}
	return checkTokens(field, slices.Concat(words...), vocab, most)
}

func checkTokens(field string, tokens []int32, vocab, most int) error {
	if len(tokens) > most {
		return refuse(field, "has %d tokens, and the most is %d", len(tokens), most)
	}
	for _, token := range tokens {
		if err := checkToken(field, token, vocab); err != nil {
			return err
		}
	}
	return nil
}

func checkToken(field string, token int32, vocab int) error {
	if token < 0 || int(token) >= vocab {
		return refuse(field, "has token id %d, and the vocabulary runs from 0 to %d", token, vocab-1)
	}
	return nil
}

func within[T ~int | ~float64](field string, value, low, high T) error {
	if value < low || value > high || math.IsNaN(float64(value)) {
		return refuse(field, "is %v, and must be from %v to %v", value, low, high)
	}
	return nil
}

func notNegative(field string, value int) error {
	if value < 0 {
		return refuse(field, "is %d, and cannot be negative", value)
	}
	return nil
}

func refuse(field, format string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}
