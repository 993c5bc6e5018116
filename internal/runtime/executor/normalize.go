package executor

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

const (
	// Below minTemperature sampling is greedy in all but ties, and dividing by it can overflow.
	minTemperature = 1e-4
	// minTopP keeps a tiny top_p from rounding to the float32 0 that means off.
	minTopP = 1e-9
)

// sequences is how many slots the request takes.
func (r *Request) sequences() int {
	if r.Beam.Width > 1 {
		return r.Beam.Width
	}
	return max(r.N, 1)
}

// contextRoom is MaxTokens, lowered to fit the context length.
func (e *Executor) contextRoom(r *Request) int {
	return min(r.MaxTokens, e.config.Runner.MaxSeqLen-len(r.Prompt))
}

// outputRoom is MaxTokens, lowered to fit the context length and the KV cache.
func (e *Executor) outputRoom(r *Request) int {
	return sort.Search(e.contextRoom(r), func(tokens int) bool {
		return !e.scheduler.Fits(len(r.Prompt), tokens+1, r.sequences())
	})
}

// spec converts a checked request for the scheduler and the back end. Of its slices, only the prompt is not
// copied.
func (e *Executor) spec(r *Request) sched.Spec {
	spec := sched.Spec{
		Prompt:      r.Prompt,
		MaxTokens:   e.outputRoom(r),
		ScorePrompt: r.Report.PromptLogProbs || r.Report.PromptLogits,
		Priority:    r.Priority,
		Salt:        r.CacheSalt,
		Adapter:     r.Adapter,
		Retention:   slices.Clone(r.Retention),
	}
	settings := adjustments(r, spec.MaxTokens)
	settings.Report = op.Report{
		LogProb: r.Report.LogProbs || r.Report.PromptLogProbs || r.Report.TopLogProbs > 0,
		Logits:  r.Report.Logits || r.Report.PromptLogits,
		Top:     int32(min(r.Report.TopLogProbs, e.config.Vocab)),
	}
	if r.Beam.Width > 1 {
		// Each beam must offer Width candidates that do not end it.
		candidates := r.Beam.Width + len(r.EndTokens) + len(r.StopWords)
		settings.Report.Beam = true
		settings.Report.Top = max(settings.Report.Top, int32(min(candidates, op.MaxTop, e.config.Vocab)))
	} else {
		setFilters(&settings, &r.Sampling, e.config.Vocab)
	}
	for i := range r.sequences() {
		if settings.Temperature > 0 {
			settings.Key = op.NewRandomKey(r.Sampling.Seed, r.firstIndex+i)
		}
		spec.Samplings = append(spec.Samplings, settings)
	}
	return spec
}

// adjustments returns the settings that change logits. Those without effect stay zero, so that the
// back end can skip their work.
func adjustments(r *Request, maxTokens int) op.Sampling {
	s := &r.Sampling
	settings := op.Sampling{
		PresencePenalty:  float32(s.PresencePenalty),
		FrequencyPenalty: float32(s.FrequencyPenalty),
		BadWords:         cloneWords(s.BadWords),
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		if value := float32(s.LogitBias[token]); value != 0 {
			settings.Biases = append(settings.Biases, op.Bias{Token: token, Value: value})
		}
	}
	if penalty := float32(s.RepetitionPenalty); penalty != 1 {
		settings.RepetitionPenalty = penalty
	}
	if r.MinTokens > 0 && len(r.EndTokens) > 0 {
		settings.MinTokens, settings.EndTokens = int32(min(r.MinTokens, maxTokens)), slices.Clone(r.EndTokens)
	}
	if s.NoRepeatNGram < len(r.Prompt)+maxTokens {
		settings.NoRepeatNGram = int32(s.NoRepeatNGram)
	}
	return settings
}

// setFilters sets the temperature and the filters that have an effect. Greedy sampling gets none.
func setFilters(settings *op.Sampling, s *Sampling, vocab int) {
	if s.Temperature < minTemperature || s.TopK == 1 {
		return
	}
	settings.Temperature, settings.MinP = float32(s.Temperature), float32(s.MinP)
	if s.TopK < vocab {
		settings.TopK = int32(s.TopK)
	}
	topP := float32(max(cmp.Or(s.TopP, 1), minTopP))
	decay := op.TopPDecay{Factor: float32(max(cmp.Or(s.TopPDecay, 1), minTopP)), Floor: float32(max(s.TopPMin, minTopP)), ResetToken: op.NoToken}
	if s.TopPResetID != nil {
		decay.ResetToken = *s.TopPResetID
	}
	if decay.Factor < 1 && decay.Floor < topP {
		settings.TopP, settings.Decay = topP, decay
	} else if topP < 1 {
		settings.TopP = topP
	}
}

func cloneWords(words [][]int32) [][]int32 {
	var clone [][]int32
	for _, word := range words {
		clone = append(clone, slices.Clone(word))
	}
	return clone
}
