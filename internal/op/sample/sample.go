// Package sample turns logits into an [op.Score]. It is the definition of [op.Sampling] and
// [op.Report] that every back end is held to, and the CPU's implementation of them.
package sample

import (
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// banned is the logit of a token that cannot be chosen.
var banned = float32(math.Inf(-1))

// Sampler holds scratch memory, so that it allocates nothing once it has seen a vocabulary.
// The zero value is ready for use by one goroutine at a time.
type Sampler struct {
	adjusted []float32
	weights  []uint64
	uses     []int32 // by token; all zero between calls
}

// Score fills out with what s.Report asks for about the position after history, which holds the sequence up
// to and including the token that produced logits. The token that follows is next. If next is op.NoToken,
// that token is sampled here, within mask.
//
// Score leaves logits unchanged and reuses the memory of out.Top. If no token can be chosen, out.Token is
// op.NoToken and nothing but the logits is reported.
func (sm *Sampler) Score(logits []float32, history []int32, promptLen int32, s *op.Sampling, mask op.Mask, next int32, out *op.Score) {
	*out = op.Score{Token: op.NoToken, Top: out.Top[:0]}
	if s.Report.Logits {
		out.Logits = slices.Clone(logits)
	}
	best := argmax(logits)
	if best == op.NoToken {
		return
	}
	seq := sequence{history, int(promptLen), mask}
	sampled := next == op.NoToken
	if sampled {
		if next = sm.choose(logits, best, seq, s); next == op.NoToken {
			return
		}
	}
	out.Token = next
	if !s.Report.LogProb && s.Report.Top == 0 {
		return
	}

	own := newLogSoftmax(logits, logits[best])
	if s.Report.LogProb {
		out.LogProb = own.of(logits[next])
	}
	switch {
	case s.Report.Top == 0:
	case sampled && s.Report.Beam:
		sm.adjusted = resized(sm.adjusted, len(logits))
		for token, logit := range logits {
			sm.adjusted[token] = own.of(logit)
		}
		sm.adjust(sm.adjusted, seq, s)
		out.Top = appendTop(out.Top, sm.adjusted, int(s.Report.Top))
	default:
		out.Top = appendTop(out.Top, logits, int(s.Report.Top))
		for i := range out.Top {
			out.Top[i].LogProb = own.of(out.Top[i].LogProb)
		}
	}
}

// Distribution returns each token's chance of being chosen by Score, or nil if none can be.
func (sm *Sampler) Distribution(logits []float32, history []int32, promptLen int32, s *op.Sampling, mask op.Mask) []float64 {
	seq := sequence{history, int(promptLen), mask}
	best := argmax(logits)
	if best != op.NoToken {
		logits, best = sm.adjustedCopy(logits, best, seq, s)
	}
	if best == op.NoToken {
		return nil
	}
	chances := make([]float64, len(logits))
	if s.Temperature == 0 {
		chances[best] = 1
		return chances
	}
	weights, total := sm.weigh(logits, logits[best], seq, s)
	for token, weight := range weights {
		chances[token] = float64(weight) / float64(total)
	}
	return chances
}

func (sm *Sampler) choose(logits []float32, best int32, seq sequence, s *op.Sampling) int32 {
	logits, best = sm.adjustedCopy(logits, best, seq, s)
	if best == op.NoToken || s.Temperature == 0 {
		return best
	}
	weights, total := sm.weigh(logits, logits[best], seq, s)
	return draw(weights, total, s.Key.Uniform(int32(len(seq.tokens))))
}

// sequence is the tokens before the one being scored, and the mask on that one.
type sequence struct {
	tokens    []int32
	promptLen int
	mask      op.Mask
}

func (seq sequence) output() []int32 { return seq.tokens[min(seq.promptLen, len(seq.tokens)):] }

// argmax returns the lowest token with the highest logit, or op.NoToken if the logits define no
// distribution.
func argmax(logits []float32) int32 {
	best, highest := int32(op.NoToken), banned
	for token, logit := range logits {
		if logit <= highest {
			continue
		}
		if math.IsNaN(float64(logit)) || logit > math.MaxFloat32 {
			return op.NoToken
		}
		best, highest = int32(token), logit
	}
	return best
}

// resized returns n elements, with whatever they held before, and new ones zero.
func resized[T any](scratch []T, n int) []T { return slices.Grow(scratch[:0], n)[:n] }
