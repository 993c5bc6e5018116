package op_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

// someWeights may be all zero, all of one sign, constant, tiny or dominated by one outlier.
var someWeights = rapid.SliceOfN(rapid.Float32Range(-1000, 1000), 1, 128)

// misses returns how far each weight lies from what its code stands for.
func misses(format op.Format, weights []float32) (misses []float64, codes []uint8) {
	codes = make([]uint8, len(weights))
	group := format.QuantizeGroup(codes, weights)
	for i, code := range codes {
		misses = append(misses, math.Abs(float64(group.Value(code)-weights[i])))
	}
	return misses, codes
}

func rootMeanSquare(numbers []float64) float64 {
	sum := 0.0
	for _, x := range numbers {
		sum += x * x
	}
	return math.Sqrt(sum / float64(len(numbers)))
}

// halfStep bounds the error without clipping. It allows for the scale's rounding to float16, which
// is absolute among the subnormals.
func halfStep(weights []float32, steps float64) float64 {
	span := float64(max(slices.Max(weights), 0) - min(slices.Min(weights), 0))
	return span/steps/2 + span*0x1p-10 + steps*0x1p-25
}

func TestInt8MissesByHalfAStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := someWeights.Draw(t, "weights")
		if got, _ := misses(op.FormatInt8, weights); !(slices.Max(got) <= halfStep(weights, 255)) {
			t.Fatalf("a weight misses by %g, over %g", slices.Max(got), halfStep(weights, 255))
		}
	})
}

func TestInt4ClipsOnlyToGain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := append(someWeights.Draw(t, "weights"), 0)
		got, codes := misses(op.FormatInt4, weights)
		if !(rootMeanSquare(got) <= halfStep(weights, 15)) || slices.Max(codes) > 15 || got[len(got)-1] != 0 {
			t.Fatalf("codes %v miss by %v; want four bits, an exact zero and a mean within %g", codes, got, halfStep(weights, 15))
		}
	})
}

// Without the search over clips, the error of INT4 would be 0.091.
func TestErrorOnNormalWeights(t *testing.T) {
	for format, limit := range map[op.Format]float64{op.FormatInt8: 0.0056, op.FormatInt4: 0.088} {
		random := rand.New(rand.NewPCG(1, 2))
		var all []float64
		weights := make([]float32, op.DefaultGroupSize)
		for range 1000 {
			for i := range weights {
				weights[i] = float32(random.NormFloat64())
			}
			got, _ := misses(format, weights)
			all = append(all, got...)
		}
		if got := rootMeanSquare(all); !(got <= limit) {
			t.Errorf("%v misses by %.4f of the deviation, over %g", format, got, limit)
		}
	}
}

func TestFP8KeepsFourBits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		row := someWeights.Draw(t, "row")
		scale := op.FP8Scale(row)
		for _, x := range row {
			limit := max(math.Abs(float64(x))*0x1p-4, float64(scale)*0x1p-10) * (1 + 1e-5)
			if got := op.FP8.Round(x/scale) * scale; !(math.Abs(float64(got-x)) <= limit) {
				t.Fatalf("%g becomes %g with the scale %g", x, got, scale)
			}
		}
	})
}
