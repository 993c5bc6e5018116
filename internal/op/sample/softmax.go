package sample

import "math"

// Weights are fixed-point numbers, so their sums are exact in any order.
const (
	weightBits = 40 // which leaves room to sum 2^23 tokens
	// fullWeight is the weight of the highest logit.
	fullWeight = 1 << weightBits
)

// A weight halves every stepsPerHalving steps. A table covers the whole steps and a cubic the rest,
// which is exact to 11 digits and several times faster than math.Exp.
const (
	stepsPerHalving = 256
	step            = math.Ln2 / stepsPerHalving
)

var stepWeights = func() (weights [stepsPerHalving]float64) {
	for i := range weights {
		weights[i] = fullWeight * math.Exp2(-float64(i)/stepsPerHalving)
	}
	return weights
}()

// scale turns a logit into fullWeight × exp((logit - highest) / temperature).
type scale struct{ highest, stepsPerLogit float64 }

func newScale(highest, temperature float32) scale {
	return scale{float64(highest), 1 / (step * float64(temperature))}
}

func (s scale) weight(logit float32) uint64 {
	steps := (s.highest - float64(logit)) * s.stepsPerLogit
	if steps > weightBits*stepsPerHalving {
		return 0
	}
	whole := int(steps)
	x := (steps - float64(whole)) * step
	return uint64(int64(stepWeights[uint(whole)%stepsPerHalving]*(1-x*(1-x*(0.5-x*(1./6)))))) >> (uint(whole) / stepsPerHalving)
}

// logSoftmax turns logits into log-probabilities.
type logSoftmax struct{ highest, logTotal float64 }

func newLogSoftmax(logits []float32, highest float32) logSoftmax {
	var total uint64
	scale := newScale(highest, 1)
	for _, logit := range logits {
		total += scale.weight(logit)
	}
	return logSoftmax{float64(highest), math.Log(float64(total) / fullWeight)}
}

func (l logSoftmax) of(logit float32) float32 {
	return float32(float64(logit) - l.highest - l.logTotal)
}
