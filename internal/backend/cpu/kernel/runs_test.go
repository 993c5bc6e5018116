package kernel

import (
	"math"
	"math/rand/v2"
	"testing"
)

// unevenGroup has runs of one sign or of both, and of very different sizes.
func unevenGroup(random *rand.Rand) []float32 {
	x := normal(random, MaxGroup, 1)
	for first := 0; first < len(x); first += runInputs {
		size, sign := math.Exp(4*random.NormFloat64()), random.IntN(3)-1
		for i := first; i < first+runInputs; i++ {
			if x[i] *= float32(size); sign != 0 {
				x[i] = float32(math.Copysign(float64(x[i]), float64(sign)))
			}
		}
	}
	return x
}

func TestRunsStayWithin16BitsAndRoundToTheNearestStep(t *testing.T) {
	p, random := &GEMM{Shifts: byteShifts, Input: InputRuns}, rand.New(rand.NewPCG(1, 2))
	packed := make([]byte, p.InputBytes(MaxGroup, MaxGroup))
	for _, set := range Sets() {
		for range 2000 {
			x := unevenGroup(random)
			set.Prepare(p, packed, x, MaxGroup)
			scale := View[groupTrailer](packed[len(packed)-trailerBytes:])[0].scale
			for i, r := range View[run](packed)[:MaxGroup/runInputs] {
				var positive, negative [2]int
				for input, code := range r.codes {
					side, want := sideOf(input), x[i*runInputs+input]
					positive[side] += math.MaxUint8 * max(int(code), 0)
					negative[side] += math.MaxUint8 * min(int(code), 0)
					step := scale * float32(r.steps[side])
					checkClose(t, set.Name+" input", []float32{step * float32(code)}, []float32{want}, 0.501*float64(step), 0)
				}
				for side, step := range r.steps {
					if positive[side] > math.MaxInt16 || negative[side] < math.MinInt16 {
						t.Fatalf("%s: side %d of %v can sum to %d or %d", set.Name, side, r, negative[side], positive[side])
					}
					if reach := max(positive[side], -negative[side]); step > 100 && reach < 30_000 {
						t.Fatalf("%s: side %d of %v reaches only %d", set.Name, side, r, reach)
					}
				}
			}
		}
	}
}
