package sample

import (
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// weigh returns the tokens' weights after the temperature and the filters, and their total.
func (sm *Sampler) weigh(logits []float32, highest float32, seq sequence, s *op.Sampling) (weights []uint64, total uint64) {
	lowest := banned
	if s.TopK > 0 && int(s.TopK) < len(logits) {
		lowest = cutoff(logits, nil, uint64(s.TopK))
	}
	sm.weights = resized(sm.weights, len(logits))
	weights = sm.weights
	clear(weights)
	scale := newScale(highest, s.Temperature)
	for token, logit := range logits {
		if logit >= lowest {
			weights[token] = scale.weight(logit)
			total += weights[token]
		}
	}

	fraction := topP(seq, s)
	if fraction >= 1 && s.MinP == 0 {
		return weights, total
	}
	if fraction < 1 {
		need := uint64(math.Ceil(fraction * float64(total)))
		lowest = cutoff(logits, weights, min(max(need, 1), total))
	}
	lightest := uint64(math.Ceil(float64(s.MinP) * fullWeight))
	for token, weight := range weights {
		if logits[token] < lowest || weight < lightest {
			weights[token] = 0
			total -= weight
		}
	}
	return weights, total
}

// topP returns the fraction of the weight to keep, after any decay. A TopP that is off does not decay.
func topP(seq sequence, s *op.Sampling) float64 {
	if s.TopP == 0 {
		return 1
	}
	if s.Decay.Factor == 0 {
		return float64(s.TopP)
	}
	sinceReset := 0
	for _, token := range slices.Backward(seq.output()) {
		if token == s.Decay.ResetToken {
			break
		}
		sinceReset++
	}
	return max(float64(s.TopP)*math.Pow(float64(s.Decay.Factor), float64(sinceReset)), float64(s.Decay.Floor))
}

// draw returns the first token at which the running sum of weights exceeds uniform × total.
func draw(weights []uint64, total uint64, uniform float32) int32 {
	remaining := uint64(float64(uniform) * float64(total))
	token := 0
	for weights[token] <= remaining {
		remaining -= weights[token]
		token++
	}
	return int32(token)
}
