package eval

import (
	"math"
	"slices"
	"sync"

	"github.com/aloft/aloft/internal/runtime/executor"
)

// totals are sums over the scored tokens. Losses and divergences are in nats.
type totals struct {
	tokens, agreements              int
	loss, referenceLoss, divergence float64
}

func (t *totals) addModel(predicted executor.Scores) {
	t.tokens += len(predicted.LogProbs)
	t.loss += loss(predicted)
}

func (t *totals) addReference(predicted, expected executor.Scores) {
	t.referenceLoss += loss(expected)

	// When the model runs on a GPU, these exponentials are most of the work, so they use every core.
	divergences, agreed := make([]float64, len(expected.LogProbs)), make([]bool, len(expected.LogProbs))
	var rows sync.WaitGroup
	for i := range divergences {
		rows.Go(func() { divergences[i], agreed[i] = compare(predicted.Logits[i], expected.Logits[i]) })
	}
	rows.Wait()
	for i, divergence := range divergences {
		t.divergence += divergence
		if agreed[i] {
			t.agreements++
		}
	}
}

// report fills in the measures of r.
func (t *totals) report(r Report) Report {
	mean := func(sum float64) float64 { return sum / float64(t.tokens) }
	r.Tokens, r.Perplexity = t.tokens, math.Exp(mean(t.loss))
	if r.Comparison != nil {
		r.Comparison = &Comparison{
			Reference:           r.Reference,
			ReferencePerplexity: math.Exp(mean(t.referenceLoss)),
			KLDivergence:        mean(t.divergence),
			Top1Agreement:       mean(float64(t.agreements)),
		}
	}
	return r
}

func loss(scores executor.Scores) (nats float64) {
	for _, logProb := range scores.LogProbs {
		nats -= float64(logProb)
	}
	return nats
}

// compare returns KL(reference ‖ model) for two rows of logits, and whether they rank the same token first.
func compare(model, reference []float32) (divergence float64, agreed bool) {
	modelTop, referenceTop := slices.Max(model), slices.Max(reference)
	var modelSum, referenceSum, gap float64
	for i := range reference {
		m, r := float64(model[i])-float64(modelTop), float64(reference[i])-float64(referenceTop)
		modelSum += math.Exp(m)
		if weight := math.Exp(r); weight > 0 { // 0 × log 0 counts as 0
			referenceSum += weight
			gap += weight * (r - m)
		}
	}
	divergence = gap/referenceSum + math.Log(modelSum/referenceSum)
	return max(divergence, 0), slices.Index(model, modelTop) == slices.Index(reference, referenceTop)
}
