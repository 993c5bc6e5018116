package kernel

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

func plainVector() *Vector {
	v := &Vector{
		Add: add, Mul: mul, Affine: affine, Clamp: clamp,
		Sum: sum, SumSquares: sumSquares,
		Sigmoid: sigmoid, Softmax: softmax,
		QuantizeInt8: quantize[int8], QuantizeInt16: quantize[int16], QuantizeRuns: quantizeRuns,
		Transpose: transpose, FitGroup: fitGroup, EncodeGroup: encodeGroup,
	}
	for _, dtype := range []op.DType{op.F32, op.F16, op.BF16, op.FP8} {
		v.Narrow[dtype] = dtype.Encode
		v.Widen[dtype] = func(dst []float32, stride int, src []byte, _ uintptr) {
			lineBytes := Line * dtype.Size()
			for line := range len(src) / lineBytes {
				dtype.Decode(dst[line*stride:][:Line], src[line*lineBytes:])
			}
		}
	}
	v.Narrow[op.F32] = func(dst []byte, src []float32) { copy(dst, View[byte](src)) }
	return v
}

func add(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func mul(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] * b[i]
	}
}

func clamp(dst, x []float32, low, high float32) {
	for i := range dst {
		dst[i] = min(max(x[i], low), high)
	}
}

func affine(dst, x []float32, scale, shift float32) {
	for i := range dst {
		dst[i] = x[i]*scale + shift
	}
}

func sum(x []float32) float32 {
	var total float64
	for _, value := range x {
		total += float64(value)
	}
	return float32(total)
}

func sumSquares(x []float32) float32 {
	var total float64
	for _, value := range x {
		total += float64(value) * float64(value)
	}
	return float32(total)
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

func sigmoid(dst, x []float32, linear, cubic float32) {
	for i, value := range x[:len(dst)] {
		dst[i] = 1 / (1 + exp(-value*(linear+cubic*value*value)))
	}
}

// NewSoftmax returns the state of a row that has seen no score.
func NewSoftmax() Softmax { return Softmax{Highest: -math.MaxFloat32} }

// Total is the sum of the row's weights.
func (s *Softmax) Total() float32 { return sum(s.Sums[:]) }

func softmax(state *Softmax, scores, acc []float32) {
	highest := state.Highest
	for _, score := range scores {
		highest = max(highest, score)
	}
	shrink := exp(state.Highest - highest)
	state.Highest = highest
	affine(state.Sums[:], state.Sums[:], shrink, 0)
	affine(acc, acc, shrink, 0)
	for i, score := range scores {
		scores[i] = exp(score - highest)
		state.Sums[i%len(state.Sums)] += scores[i]
	}
}

// leastMagnitude keeps the scale of a group of zeros, and its inverse, finite.
const leastMagnitude = 1e-20

func quantize[T int8 | int16](dst []byte, src []float32, group int) {
	size := len(View[byte]([]T{0}))
	top := float32(int(1)<<(8*size-1) - 1)
	for ; len(src) > 0; dst, src = dst[group*size+trailerBytes:], src[group:] {
		largest := float32(leastMagnitude)
		for _, x := range src[:group] {
			largest = max(largest, x, -x)
		}
		codes, inverse := View[T](dst), top/largest
		var halves [2]int32
		for i, x := range src[:group] {
			codes[i] = T(math.RoundToEven(float64(x * inverse)))
			halves[i/2%2] += int32(codes[i])
		}
		trailer := groupTrailer{scale: largest / top, negSum: float32(-halves[0] - halves[1])}
		if size == 1 {
			trailer.centring = [2]int16{int16(-8 * halves[0]), int16(-8 * halves[1])}
		}
		View[groupTrailer](dst[group*size:])[0] = trailer
	}
}

func transpose(dst []byte, stride int, src []byte) {
	to, from := View[uint32](dst), View[uint32](src)
	cells := len(from) / 8
	for cell := range cells {
		for row := range 8 {
			to[cell*stride/4+row] = from[row*cells+cell]
		}
	}
}

func fitGroup(g *WeightGroup) {
	format := op.FormatInt8
	if g.Top < math.MaxUint8 {
		format = op.FormatInt4
	}
	inputs := len(g.Weights) / 8
	weights, codes := make([]float32, inputs), make([]uint8, inputs)
	for row := range 8 {
		for input := range weights {
			weights[input] = g.Weights[8*input+row]
		}
		group := format.QuantizeGroup(codes, weights)
		g.Scales[row], g.Zeros[row] = group.Scale, float32(group.Zero)
	}
}

func encodeGroup(dst []byte, stride int, g *WeightGroup, shifts []uint32) {
	for row := range 8 {
		group := op.Group{Scale: g.Scales[row], Zero: uint8(g.Zeros[row])}
		for line := range len(g.Weights) / 8 / len(shifts) {
			var cell uint32
			for i, shift := range shifts {
				cell |= uint32(group.Code(g.Weights[8*(line*len(shifts)+i)+row], g.Top)) << shift
			}
			View[uint32](dst[line*stride:])[row] = cell
		}
	}
}
