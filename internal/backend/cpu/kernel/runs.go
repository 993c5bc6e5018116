package kernel

import (
	"math"
	"unsafe"
)

// run is 8 activations in the format InputRuns, which lets a processor without dot-product instructions
// multiply bytes by bytes. The instruction for that, VPMADDUBSW, saturates at 16 bits.
//
// A run has two sides, one for each 16-bit sum in a lane: inputs 0, 1, 4 and 5, and inputs 2, 3, 6 and 7.
// Each side has its own integer scale, its step, chosen so that neither its positive nor its negative codes
// add up to more than 128. Its dot product with 8-bit weights therefore fits 16 bits. The instruction that
// widens those sums to 32 bits multiplies them by their steps at no cost.
type run struct {
	codes [runInputs]int8
	steps [2]int16 // of each side, in units of the group's scale
}

const (
	runInputs = Unroll
	runBytes  = int(unsafe.Sizeof(run{}))
	// sideTop leaves room below 128 for four codes that all round away from zero.
	sideTop = 126
	// stepTop keeps the sum of a group's 16 sides within 32 bits.
	stepTop = 2048
)

func sideOf(input int) int { return input / 2 % 2 }

func quantizeRuns(dst []byte, src []float32, group int) {
	for count := group / runInputs; len(src) > 0; dst, src = dst[count*runBytes+trailerBytes:], src[group:] {
		var reaches [MaxGroup / runInputs][2]float32
		largest := float32(leastMagnitude)
		for i := range count {
			reaches[i] = reachOfSides(src[i*runInputs:])
			largest = max(largest, reaches[i][0], reaches[i][1])
		}
		perStep, negSum := stepTop/largest, int32(0)
		for i := range count {
			r := &View[run](dst)[i]
			for input, x := range src[i*runInputs:][:runInputs] {
				// The step is rounded up, so that rounding errors cannot carry a side past its top.
				step := float32(math.Floor(float64(reaches[i][sideOf(input)]*perStep))) + 1
				code := math.RoundToEven(float64(x * (perStep * sideTop / step)))
				r.codes[input], r.steps[sideOf(input)] = int8(code), int16(step)
				negSum -= int32(code) * int32(step)
			}
		}
		View[groupTrailer](dst[count*runBytes:])[0] = groupTrailer{scale: largest / (stepTop * sideTop), negSum: float32(negSum)}
	}
}

// reachOfSides is, for each side of a run, the sum of its positive or of its negative inputs, whichever
// is further from zero. It adds in the order of the vector kernel.
func reachOfSides(x []float32) (reach [2]float32) {
	total := func(first int, part func(float32) float32) float32 {
		return (part(x[first]) + part(x[first+4])) + (part(x[first+1]) + part(x[first+5]))
	}
	for side := range reach {
		positive := total(2*side, func(x float32) float32 { return max(x, 0) })
		negative := total(2*side, func(x float32) float32 { return max(-x, 0) })
		reach[side] = max(positive, negative)
	}
	return reach
}

func dotRuns(runs []run, weights []int32) float32 {
	var dot int32
	for input, weight := range weights {
		r := &runs[input/runInputs]
		dot += int32(r.codes[input%runInputs]) * int32(r.steps[sideOf(input)]) * weight
	}
	return float32(dot)
}
