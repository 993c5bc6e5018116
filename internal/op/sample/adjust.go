package sample

import (
	"math"
	"math/bits"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// adjustedCopy returns the logits after the biases, penalties and bans, and their argmax.
func (sm *Sampler) adjustedCopy(logits []float32, best int32, seq sequence, s *op.Sampling) ([]float32, int32) {
	if !s.Adjusts() && len(seq.mask) == 0 {
		return logits, best
	}
	sm.adjusted = append(sm.adjusted[:0], logits...)
	sm.adjust(sm.adjusted, seq, s)
	return sm.adjusted, argmax(sm.adjusted)
}

// adjust applies the biases, penalties and bans in place.
func (sm *Sampler) adjust(logits []float32, seq sequence, s *op.Sampling) {
	for _, bias := range s.Biases {
		logits[bias.Token] = belowInfinity(logits[bias.Token] + bias.Value)
	}
	if s.RepetitionPenalty != 0 {
		sm.eachDistinct(seq.tokens, len(logits), func(token, _ int32) {
			if logits[token] > 0 {
				logits[token] = belowInfinity(logits[token] / s.RepetitionPenalty)
			} else {
				logits[token] *= s.RepetitionPenalty
			}
		})
	}
	if s.PresencePenalty != 0 || s.FrequencyPenalty != 0 {
		sm.eachDistinct(seq.output(), len(logits), func(token, uses int32) {
			// The conversion stops the compiler from fusing, which would change the bits on some CPUs.
			penalty := s.PresencePenalty + float32(float32(uses)*s.FrequencyPenalty)
			logits[token] = belowInfinity(logits[token] - penalty)
		})
	}
	ban(logits, seq, s)
}

// belowInfinity clamps a logit that an extreme setting has overflowed, since argmax treats +Inf as a failure.
func belowInfinity(logit float32) float32 { return min(logit, math.MaxFloat32) }

// eachDistinct visits every token once, with the number of times that it occurs.
func (sm *Sampler) eachDistinct(tokens []int32, vocab int, visit func(token, uses int32)) {
	sm.uses = resized(sm.uses, vocab)
	for _, token := range tokens {
		sm.uses[token]++
	}
	for _, token := range tokens {
		if uses := sm.uses[token]; uses > 0 {
			sm.uses[token] = 0
			visit(token, uses)
		}
	}
}

func ban(logits []float32, seq sequence, s *op.Sampling) {
	if len(seq.output()) < int(s.MinTokens) {
		for _, token := range s.EndTokens {
			logits[token] = banned
		}
	}
	for _, word := range s.BadWords {
		banLast(logits, seq.tokens, word)
	}
	if n := int(s.NoRepeatNGram); n > 0 {
		for end := n; end <= len(seq.tokens); end++ {
			banLast(logits, seq.tokens, seq.tokens[end-n:end])
		}
	}
	if len(seq.mask) > 0 {
		banOutside(logits, seq.mask)
	}
}

func banOutside(logits []float32, mask op.Mask) {
	for first := 0; first < len(logits); first += 32 {
		run, outside := logits[first:min(first+32, len(logits))], ^uint32(0)
		if first/32 < len(mask) {
			outside = ^mask[first/32]
		}
		for ; bits.TrailingZeros32(outside) < len(run); outside &= outside - 1 {
			run[bits.TrailingZeros32(outside)] = banned
		}
	}
}

// banLast bans the last token of word if tokens end with the rest of it.
func banLast(logits []float32, tokens, word []int32) {
	rest, last := word[:len(word)-1], word[len(word)-1]
	if len(rest) <= len(tokens) && slices.Equal(tokens[len(tokens)-len(rest):], rest) {
		logits[last] = banned
	}
}
