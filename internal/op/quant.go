package op

import (
	"math"
	"slices"
)

// FP8Scale returns the scale that maps the largest magnitude in row to MaxFP8.
func FP8Scale(row []float32) float32 {
	largest := float32(1e-12)
	for _, x := range row {
		largest = max(largest, x, -x)
	}
	return largest / MaxFP8
}

// Group is the scale and zero point of one integer group: a code c stands for (c - Zero) * Scale.
type Group struct {
	Scale float32 // a float16 number
	Zero  uint8
}

// Value returns the weight that code stands for.
func (g Group) Value(code uint8) float32 { return float32(int(code)-int(g.Zero)) * g.Scale }

// Code returns the code from 0 to top that is nearest to x.
func (g Group) Code(x, top float32) uint8 {
	code := float32(math.RoundToEven(float64(x*(1/g.Scale)))) + float32(g.Zero)
	return uint8(min(max(code, 0), top))
}

// Clips lists the fractions of a group's range that QuantizeGroup tries. Clipping the outliers gives the
// other weights a finer step, which pays with 16 levels and not with 256.
func (f Format) Clips() []float32 {
	if f.Code == INT4 {
		return []float32{1, 0.96, 0.92, 0.88, 0.84, 0.8}
	}
	return []float32{1}
}

// QuantizeGroup writes the codes of one group of weights, with the first of Clips that has the
// least squared error.
func (f Format) QuantizeGroup(codes []uint8, weights []float32) Group {
	const smallestScale = 0x1p-24 // of float16
	top := float32(int(1)<<f.Bits() - 1)
	low, high := min(slices.Min(weights), 0), max(slices.Max(weights), 0)

	var best Group
	leastError := float32(math.Inf(1))
	for i, clip := range f.Clips() {
		group := Group{Scale: max(F16.Round((high-low)*clip/top), smallestScale)}
		group.Zero = group.Code(-low*clip, top)
		var squaredError float32
		for _, x := range weights {
			miss := group.Value(group.Code(x, top)) - x
			squaredError += float32(miss * miss)
		}
		if i == 0 || squaredError < leastError {
			best, leastError = group, squaredError
		}
	}
	for i, x := range weights {
		codes[i] = best.Code(x, top)
	}
	return best
}
