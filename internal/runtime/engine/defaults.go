package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// Defaults says where a request gets the settings that it leaves out.
type Defaults uint8

const (
	// CheckpointDefaults are those of generation_config.json, which is greedy without do_sample.
	CheckpointDefaults Defaults = iota
	// SamplingDefaults are the same, but sample whatever do_sample says, as vLLM's OpenAI routes do.
	SamplingDefaults
	// NoDefaults takes only the end (EOS) tokens from the checkpoint.
	NoDefaults
)

// maxDefaultBadTokens limits the checkpoint's bad words, so that half of the limit is left for a request's
// own.
const maxDefaultBadTokens = op.MaxBadWordTokens / 2

// defaults is a checkpoint's generation_config.json, fitted to the engine.
type defaults struct {
	checkpoint.Generation
	// firstMask is for the first output token and laterMask for the others. They are nil if BadWords has
	// all the bans.
	firstMask, laterMask op.Mask
}

// newDefaults drops the tokens that lie outside the vocabulary, and logs the keys that aloft cannot obey.
func newDefaults(g checkpoint.Generation, vocab int, hasText bool, log *slog.Logger) defaults {
	outside := func(token int32) bool { return token < 0 || int(token) >= vocab }
	ignore := func(key string) { g.Ignored = append(g.Ignored, key) }

	maps.DeleteFunc(g.Biases, func(token int32, _ float64) bool { return outside(token) })
	if len(g.Biases) > op.MaxBiases {
		g.Biases = nil
		ignore("sequence_bias")
	}
	g.Stop = slices.DeleteFunc(g.Stop, func(stop string) bool { return stop == "" })
	if len(g.Stop) > 0 && !hasText {
		g.Stop = nil
		ignore("stop_strings")
	}

	words := slices.AppendSeq(g.BadWords, slices.Chunk(g.Suppressed, 1))
	words = slices.DeleteFunc(words, func(word []int32) bool { return len(word) == 0 || slices.ContainsFunc(word, outside) })
	fit := func() bool { return len(slices.Concat(words...)) <= maxDefaultBadTokens }
	var always []int32
	if !fit() { // a mask has room for any number of single tokens, but rules out beam search
		words = slices.DeleteFunc(words, func(word []int32) bool {
			if len(word) == 1 {
				always = append(always, word[0])
			}
			return len(word) == 1
		})
	}
	if g.BadWords = words; !fit() {
		g.BadWords = nil
		ignore("bad_words_ids")
	}
	if len(g.Ignored) > 0 {
		log.Warn(fmt.Sprintf("these generation settings of the checkpoint are not obeyed: %.400s", strings.Join(g.Ignored, ", ")))
	}
	return defaults{g, maskWithout(slices.Concat(always, slices.DeleteFunc(g.SuppressedFirst, outside)), vocab), maskWithout(always, vocab)}
}

func maskWithout(tokens []int32, vocab int) op.Mask {
	if len(tokens) == 0 {
		return nil
	}
	mask := make(op.Mask, (vocab+31)/32)
	for token := range vocab {
		mask[token/32] |= 1 << (token % 32)
	}
	for _, token := range tokens {
		mask[token/32] &^= 1 << (token % 32)
	}
	return mask
}

// defaultsFor returns the defaults that a request has asked for.
func (e *Engine) defaultsFor(r *Request) (d defaults) {
	if r.Defaults != NoDefaults {
		d = e.defaults
	}
	d.Sample = d.Sample || r.Defaults == SamplingDefaults
	return d
}

// withDefaults fills in the settings that are nil. The checkpoint's biases and bad words join the request's.
func withDefaults(s generation.Sampling, defaults checkpoint.Generation) generation.Sampling {
	temperature := 0.0
	if filters := valueOr(s.TopK, 0) > 0 || valueOr(s.TopP, 1) < 1 || valueOr(s.MinP, 0) > 0; filters {
		temperature = cmp.Or(valueOr(defaults.Temperature, 0), 1) // a filter would do nothing to a greedy choice
	} else if defaults.Sample {
		temperature = valueOr(defaults.Temperature, 1)
	}
	s.Temperature, s.Seed = orDefault(s.Temperature, temperature), orDefault(s.Seed, rand.Uint64())
	s.TopK, s.TopP, s.MinP = orDefault(s.TopK, defaults.TopK), orDefault(s.TopP, defaults.TopP), orDefault(s.MinP, defaults.MinP)
	s.RepetitionPenalty = orDefault(s.RepetitionPenalty, defaults.RepetitionPenalty)
	s.NoRepeatNGramSize = orDefault(s.NoRepeatNGramSize, defaults.NoRepeatNGram)
	if len(defaults.Biases) > 0 {
		biases := maps.Clone(defaults.Biases)
		maps.Copy(biases, s.LogitBias)
		s.LogitBias = biases
	}
	s.BadWordIDs = slices.Concat(s.BadWordIDs, defaults.BadWords)
	return s
}

// orDefault returns a copy of a setting, since the caller may change its own while the request runs. For a nil
// one it returns the checkpoint's, where 0 means that there is none.
func orDefault[T int | uint64 | float64](given *T, fallback T) *T {
	switch {
	case given != nil:
		return new(*given)
	case fallback != 0:
		return &fallback
	}
	return nil
}

// apply adds the checkpoint's length limits, stop strings and token masks to a request and to its
// executor.Request.
func (d *defaults) apply(r *Request, request *executor.Request, check func(executor.Request) error) error {
	if r.MaxTokens == 0 && !r.ScoreOnly && d.MaxTokens > 0 {
		limited := *request
		// The executor refuses a limit that the KV cache cannot hold, so such a default is dropped. A request
		// without a limit ends when it has filled the available room.
		if limited.MaxTokens = max(d.MaxTokens, r.MinTokens); check(limited) == nil {
			*request = limited
		}
	}
	if r.MinTokens == 0 { // as in transformers, it holds off the end tokens and not the stop strings
		request.MinTokens = max(min(cmp.Or(d.MinTokens, d.MinLength-len(r.Prompt)), request.OutputLimit()), 0)
	}
	if len(d.Stop) > 0 && !r.IgnoreEOS && r.Width <= 1 {
		r.Stop, r.NoText = slices.Concat(r.Stop, d.Stop), false
	}
	if d.firstMask == nil || r.ScoreOnly {
		return nil
	}
	if r.Width > 1 {
		return invalid.Field("beam_width", "is %d, and beam search cannot obey the suppressed tokens of the model's generation_config.json", r.Width)
	}
	request.Guide = suppressing{request.Guide, d.firstMask, d.laterMask}
	return nil
}

// suppressing removes the checkpoint's suppressed tokens from the masks of a request's guide, which may be
// nil.
type suppressing struct {
	executor.Guide
	now, later op.Mask
}

func (s suppressing) Complete() bool { return s.Guide != nil && s.Guide.Complete() }

func (s suppressing) Next(ctx context.Context, token int32) (_ executor.Guide, err error) {
	next := suppressing{nil, s.later, s.later}
	if s.Guide != nil {
		next.Guide, err = s.Guide.Next(ctx, token)
	}
	return next, err
}

func (s suppressing) Mask() op.Mask {
	if s.Guide == nil {
		return s.now
	}
	mask := s.Guide.Mask()
	if s.now == nil {
		return mask
	}
	both := slices.Clone(mask[:min(len(mask), len(s.now))])
	for i := range both {
		both[i] &= s.now[i]
	}
	return both
}
