package eval

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestCompareFollowsTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// draw returns a distribution, and its logits under a shift that must not matter.
	draw := func(size int) (probabilities []float64, logits []float32, best int) {
		total, shift := 0.0, 200*random.Float64()-100
		probabilities = make([]float64, size)
		for i := range probabilities {
			probabilities[i] = math.Exp(3 * random.NormFloat64())
			total += probabilities[i]
			logits = append(logits, float32(math.Log(probabilities[i])+shift))
			if probabilities[i] > probabilities[best] {
				best = i
			}
		}
		for i := range probabilities {
			probabilities[i] /= total
		}
		return probabilities, logits, best
	}
	for range 200 {
		size := 1 + random.IntN(12)
		p, reference, referenceBest := draw(size)
		q, model, modelBest := draw(size)
		want := 0.0
		for i := range p {
			want += p[i] * math.Log(p[i]/q[i])
		}
		if got, agreed := compare(model, reference); !(math.Abs(got-want) < 1e-4) || agreed != (modelBest == referenceBest) {
			t.Fatalf("compare(%v, %v) = %v, %v; want a divergence of %v", model, reference, got, agreed, want)
		}
	}
}

func TestCompareSkipsWhatTheReferenceRulesOut(t *testing.T) {
	never := float32(math.Inf(-1))
	if got, _ := compare([]float32{0, 0, never}, []float32{5, never, never}); !(math.Abs(got-math.Ln2) < 1e-12) {
		t.Errorf("got %v, want ln 2", got)
	}
}
