package optest

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

// randomCases read back tensors that the back end drew itself.
func randomCases(options Options) []testCase {
	const width = 128
	cases := []testCase{
		{"random/table", func(tr *trial) {
			tr.expose(tr.embed(op.Embed{Table: weightOf(tr.drawn(op.F32, width, width, 0.5, 2), unquantized), Scale: 1}))
			tr.wantDistribution(width, 0.5, 2)
		}},
		{"random/gain", func(tr *trial) {
			const width = 1024
			ones := tr.embed(op.Embed{Table: weightOf(tr.drawn(op.BF16, width, width, 1, 0), unquantized), Scale: 1})
			out := tr.norm(op.Norm{In: ones, Gain: tr.drawn(op.BF16, 1, width, 1, 0.25), Epsilon: 1e-6})
			tr.expose(out)
			tr.wantDistribution(1, 1, 0.25)
		}},
	}
	for _, format := range options.everyFormat() {
		cases = append(cases, testCase{"random/weight_" + formatName(format), func(tr *trial) {
			w := &op.Weight{Quantization: quantization(format)}
			for range 2 {
				w.Parts = append(w.Parts, op.Part{Matrix: tr.drawn(op.BF16, width/2, width, -0.01, 0.02)})
			}
			tr.expose(tr.linear(op.Linear{In: tr.lookUp(oneHot(width, width)), Weight: w}))
			tr.wantDistribution(width, -0.01, 0.02)
		}})
	}
	return cases
}

// wantDistribution expects the logits after the first tokens to be independent draws.
func (tr *trial) wantDistribution(tokens int, mean, deviation float64) {
	prompt := make([]int32, tokens)
	for i := range prompt {
		prompt[i] = int32(i)
	}
	tr.startWith(prompt, tokens, reportLogits).run(tokens)
	tr.submit("each token once")

	tr.verify = func(scores []op.Score) error {
		var draws []float32 // standardized
		for _, score := range scores {
			for _, x := range score.Logits {
				draws = append(draws, float32((float64(x)-mean)/deviation))
			}
		}
		n, width, sum := float64(len(draws)), tr.model.Vocab(), float32(0)
		if len(draws) != tokens*width {
			return fmt.Errorf("%d logits, want %d", len(draws), tokens*width)
		}
		for _, z := range draws {
			sum += z
		}
		tolerance := 0.02 + 5/math.Sqrt(n) // for quantization, and five standard errors
		gotMean, gotDeviation := sum/float32(n), float32(rootMeanSquare(draws))
		if !near(gotMean, 0, tolerance) || !near(gotDeviation, 1, tolerance) {
			return fmt.Errorf("mean %.3g and deviation %.3g, want %g and %g",
				mean+deviation*float64(gotMean), deviation*float64(gotDeviation), mean, deviation)
		}
		// These lags find repeated neighbours, parts and rows.
		for _, lag := range []int{1, width / 2, min(width, len(draws)/2)} {
			if correlation := dot(draws[lag:], draws) / n; math.Abs(correlation) > tolerance {
				return fmt.Errorf("numbers %d apart have a correlation of %.2g", lag, correlation)
			}
		}
		return nil
	}
}
