package sample

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// cutoff returns the highest logit such that the weights of the tokens at or above it sum to at least need,
// which lies between 1 and their total. If weights is nil, every token has weight 1.
//
// It is a radix select: it finds the logit's bits from the top down, with a histogram for each digit. That
// takes three passes, whatever the logits are.
func cutoff(logits []float32, weights []uint64, need uint64) float32 {
	const digitBits = 11
	var found uint64 // the digits so far
	for shift := 2 * digitBits; shift >= 0; shift -= digitBits {
		var histogram [1 << digitBits]uint64
		found <<= digitBits
		for token, logit := range logits {
			digit := uint64(orderedBits(logit))>>(shift&31) - found
			switch {
			case digit >= uint64(len(histogram)):
			case weights == nil:
				histogram[digit]++
			default:
				histogram[digit] += weights[token]
			}
		}
		digit := len(histogram) - 1
		for histogram[digit] < need {
			need -= histogram[digit]
			digit--
		}
		found += uint64(digit)
	}
	return fromOrderedBits(uint32(found))
}

const signBit = 1 << 31

// orderedBits maps floats to integers in the same order.
func orderedBits(x float32) uint32 {
	bits := math.Float32bits(x)
	return bits ^ (uint32(int32(bits)>>31) | signBit)
}

func fromOrderedBits(bits uint32) float32 {
	return math.Float32frombits(bits ^ (uint32(int32(^bits)>>31) | signBit))
}

// appendTop appends to an empty top the n highest scores that are not banned, in the order of
// op.Score.Top.
func appendTop(top []op.Candidate, scores []float32, n int) []op.Candidate {
	n = min(n, len(scores))
	lowest := cutoff(scores, nil, uint64(n))
	for token, score := range scores {
		if score > lowest {
			top = append(top, op.Candidate{Token: int32(token), LogProb: score})
		}
	}
	slices.SortStableFunc(top, func(a, b op.Candidate) int { return cmp.Compare(b.LogProb, a.LogProb) })
	for token := 0; len(top) < n && lowest != banned; token++ {
		if scores[token] == lowest {
			top = append(top, op.Candidate{Token: int32(token), LogProb: lowest})
		}
	}
	return top
}
