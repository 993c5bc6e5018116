package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

var (
	nan = float32(math.NaN())
	inf = float32(math.Inf(1))
)

func TestPointwiseKernelsMatchPlainGo(t *testing.T) {
	kernels := map[string]func(v *Vector, x, y []float32){
		"add":     func(v *Vector, x, y []float32) { v.Add(x, x, y) },
		"mul":     func(v *Vector, x, y []float32) { v.Mul(x, y, x) },
		"affine":  func(v *Vector, x, y []float32) { v.Affine(x, y, 1.5, -2) },
		"clamp":   func(v *Vector, x, _ []float32) { v.Clamp(x, x, -1, 2) },
		"sum":     func(v *Vector, x, y []float32) { x[0] = v.Sum(y) },
		"squares": func(v *Vector, x, y []float32) { x[0] = v.SumSquares(y) },
		"sigmoid": func(v *Vector, x, _ []float32) { v.Sigmoid(x, x, 1, 0) },
		"cubic":   func(v *Vector, x, y []float32) { v.Sigmoid(x, y, 1.6, 0.07) },
	}
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for name, kernel := range kernels {
			for n := 1; n < 80; n++ {
				want, y := normal(random, n, 3), fenced(t, normal(random, n, 1))
				want[n/2] = []float32{0, nan, 1e4, -1e4, 70, -70, 1e-30}[n%7]
				got := fenced(t, want)
				kernel(set.Vector, got, y)
				kernel(plainVector(), want, y)
				checkClose(t, name, got, want, 2e-6, 1e-6)
			}
		}
	})
}

func TestSoftmaxMatchesPlainGo(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		state, plain := NewSoftmax(), NewSoftmax()
		wantAcc := normal(random, 24, 1)
		acc := fenced(t, wantAcc)
		for span := range 12 {
			want := normal(random, 8*(span+1), float32(3*span))
			want[span] = -inf
			scores := fenced(t, want)
			set.Softmax(&state, scores, acc)
			softmax(&plain, want, wantAcc)
			checkClose(t, "weights", scores, want, 1e-27, 1e-6)
			checkClose(t, "mix", acc, wantAcc, 1e-27, 1e-5)
			checkClose(t, "state", []float32{state.Highest, state.Total()}, []float32{plain.Highest, plain.Total()}, 0, 1e-6)
		}
	})
}

// A query's bits must not depend on how many masked positions its query tile makes it visit.
func TestSoftmaxIgnoresMaskedScores(t *testing.T) {
	for _, set := range Sets() {
		for _, before := range []Softmax{NewSoftmax(), {Sums: [8]float32{1, 0.3}, Highest: -7}} {
			state, scores, acc := before, slices.Repeat([]float32{-inf}, 16), slices.Repeat([]float32{0.3}, 8)
			set.Softmax(&state, scores, acc)
			checkEqual(t, set.Name+" state", []Softmax{state}, []Softmax{before})
			checkEqual(t, set.Name+" weights", scores, make([]float32, 16))
			checkEqual(t, set.Name+" mix", acc, slices.Repeat([]float32{0.3}, 8))
		}
	}
}

func TestConversionsMatchPlainGo(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		numbers := fenced(t, normal(random, 256*Line, 1))
		for i := range len(numbers) / 2 {
			numbers[i] = math.Float32frombits(random.Uint32() &^ (0xfff << (i % 2 * 3))) // many are ties
		}
		copy(numbers, []float32{nan, math.Float32frombits(math.MaxUint32), inf, -inf, math.MaxFloat32, 65520, 3e-8})
		for _, dtype := range []op.DType{op.F32, op.F16, op.BF16, op.FP8} {
			const stride = Line + 5
			narrow := fenced(t, make([]byte, len(numbers)*dtype.Size()))
			wide := fenced(t, make([]float32, len(numbers)/Line*stride-5))
			set.Narrow[dtype](narrow, numbers)
			set.Widen[dtype](wide, stride, narrow, 0)
			want := make([]float32, len(wide))
			for i, x := range numbers {
				want[i/Line*stride+i%Line] = dtype.Round(x)
			}
			checkClose(t, dtype.String(), wide, want, 0, 0)
		}
	})
}

func TestActivationCodesMatchPlainGo(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for _, input := range []Input{InputInt8, InputInt16, InputRuns} {
			p := &GEMM{Shifts: byteShifts, Input: input}
			for _, group := range []int{32, 64} {
				x := fenced(t, normal(random, 5*group, 10))
				clear(x[:group])
				want := make([]byte, p.InputBytes(len(x), group))
				got := fenced(t, want)
				set.Prepare(p, got, x, group)
				plainVector().Prepare(p, want, x, group)
				checkEqual(t, fmt.Sprintf("form %d in groups of %d", p.Input, group), got, want)

				x[len(x)-9] = nan
				set.Prepare(p, got, x, group)
				checkClose(t, "scale of a NaN", View[float32](got[len(got)-trailerBytes:]), []float32{nan}, 0, 0)
			}
		}
	})
}

func TestTransposeMatchesPlainGo(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		const cells, stride = 24, 128
		src, want := View[byte](fenced(t, normal(random, 8*cells, 1))), make([]byte, (cells-1)*stride+32)
		got := fenced(t, want)
		set.Transpose(got, stride, src)
		transpose(want, stride, src)
		checkEqual(t, "cells", got, want)
	})
}

func TestWeightCodesMatchTheDefinition(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for trial := range 200 {
			format, p, inputs := op.FormatInt8, set.Int8Dot, 32<<(trial%3)
			if trial%2 == 0 {
				format, p = op.FormatInt4, set.Int4Dot
			}
			weights := fenced(t, normal(random, 8*inputs, 0.02))
			for i := 0; i < len(weights); i += 8 { // rows of zeros, of one sign, tiny and huge
				weights[i], weights[i+1], weights[i+2] = 0, weights[i+1]+1, weights[i+2]-1
				weights[i+3], weights[i+4] = weights[i+3]*1e-6, weights[i+4]*1e5
			}
			want := WeightGroup{Weights: weights, Top: float32(int(1)<<format.Bits() - 1), Clips: format.Clips()}
			got := want
			set.FitGroup(&got)
			fitGroup(&want)
			checkEqual(t, "scales", got.Scales[:], want.Scales[:])
			checkEqual(t, "zeros", got.Zeros[:], want.Zeros[:])

			wantCells := make([]byte, inputs/len(p.Shifts)*64-32)
			cells := fenced(t, wantCells)
			set.EncodeGroup(cells, 64, &got, p.Shifts)
			encodeGroup(wantCells, 64, &want, p.Shifts)
			checkEqual(t, "cells", cells, wantCells)

			weights[random.IntN(inputs)*8+5] = nan
			set.FitGroup(&got)
			checkClose(t, "scale of a NaN", got.Scales[5:], []float32{nan}, 0, 0)
		}
	})
}
