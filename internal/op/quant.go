package op

import (
	"math"
	"slices"
)

// Quantization says how a Weight is stored. The zero value keeps the tensor's own precision.
type Quantization struct {
	Format Format
	// GroupSize is the number of neighbouring inputs that share a scale: 32, 64 or 128, and 0
	// with FormatFP8. A row's last group may be shorter.
	GroupSize int
}

// Format is a storage format for weights.
type Format uint8

const (
	// Unquantized keeps the checkpoint's numbers.
	Unquantized Format = iota
	// FormatFP8 divides each row by FP8Scale(row) and rounds it to FP8. The matmul's activations are
	// quantized in the same way, with a dynamic scale per token.
	FormatFP8
	// FormatInt8 stores 8-bit codes in groups: see QuantizeGroup.
	FormatInt8
	// FormatInt4 stores 4-bit codes in groups: see QuantizeGroup.
	FormatInt4
	// FormatFP8Groups is weight-only FP8, with a scale for each group: activations are not quantized. aloft
	// never quantizes to it, so its parts are always Stored.
	FormatFP8Groups
	// FormatFP8Blocks is stored as FormatFP8Groups is, and lets a back end quantize the activations as
	// FormatFP8 does. It is the block-scaled FP8 of DeepSeek and Qwen3.
	FormatFP8Blocks
)

// GroupSizes are the values of GroupSize that back ends take.
var GroupSizes = []int{32, 64, 128}

// DefaultGroupSize is the GroupSize of the weights that aloft quantizes itself.
const DefaultGroupSize = 64

func (f Format) String() string {
	return [...]string{"none", "fp8", "int8", "int4", "fp8-groups", "fp8-blocks"}[f]
}

// Bits is the width of one code, or 0 for Unquantized.
func (f Format) Bits() int { return [...]int{0, 8, 8, 4, 8, 8}[f] }

// Integer reports whether the codes are integers, which have zero points.
func (f Format) Integer() bool { return f == FormatInt8 || f == FormatInt4 }

// GroupedFP8 reports whether the codes are FP8, with a scale for each group.
func (f Format) GroupedFP8() bool { return f == FormatFP8Groups || f == FormatFP8Blocks }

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
	if f == FormatInt4 {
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
