package executor

import (
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// whyNoToken returns the reason that no token could be sampled. It returns nil if the guide's text is
// complete, as when only an end token could follow and min_tokens bans it.
func (e *Executor) whyNoToken(j *job, q *sched.Sequence) error {
	var mask op.Mask
	if j.cursors != nil {
		guide := j.cursors[q.Index].known[0]
		if end, ok := guide.(deadEnd); ok || guide.Complete() {
			return end.err
		}
		mask = guide.Mask()
	}
	if err := e.checkBans(q.Tokens, j.result.Stats.PromptTokens, j.bans, mask); err != nil {
		return err
	}
	return ErrNoToken
}

// checkBans returns a *invalid.FieldError if mask and the bans in settings together allow no token after tokens. The
// error names the ban that removes the last candidate.
func (e *Executor) checkBans(tokens []int32, promptLen int, settings *op.Sampling, mask op.Mask) error {
	var sampler sample.Sampler
	var bans op.Sampling
	logits, position := make([]float32, e.config.Vocab), len(tokens)-promptLen
	leavesNone := func() bool {
		var score op.Score
		sampler.Score(logits, tokens, int32(promptLen), &bans, mask, op.NoToken, &score)
		return score.Token == op.NoToken
	}
	if leavesNone() {
		return invalid.Field("guide", "allows no token that the model may write at position %d of the output", position)
	}
	what := "every token"
	if mask != nil {
		what += " that the guide allows"
	}
	for _, ban := range []struct {
		field string
		add   func()
	}{
		{"bad_words", func() { bans.BadWords = settings.BadWords }},
		{"no_repeat_ngram_size", func() { bans.NoRepeatNGram = settings.NoRepeatNGram }},
		{"min_tokens", func() { bans.MinTokens, bans.EndTokens = settings.MinTokens, settings.EndTokens }},
	} {
		if ban.add(); leavesNone() {
			return invalid.Field(ban.field, "bans %s at position %d of the output", what, position)
		}
	}
	return nil
}

// checkFirstToken refuses a request whose bans exclude every first token that its guide allows, so that the
// error comes before the response has begun.
func (e *Executor) checkFirstToken(r *Request) error {
	if r.Guide == nil || r.Guide.Complete() || len(r.BadWordIDs) == 0 && r.NGram() == 0 {
		return nil
	}
	settings := adjustments(r, e.outputRoom(r))
	return e.checkBans(r.Prompt, len(r.Prompt), &settings, r.Guide.Mask())
}
