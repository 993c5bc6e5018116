package plan

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// Speed is the prediction for one copy of the model. Its fields have the names of aloft bench's.
type Speed struct {
	// These two are for a request that runs alone.
	FirstTokenMS float64 `json:"ttft_ms"`
	TokenMS      float64 `json:"tpot_ms"`
	// The rest are for Batch requests at once.
	Batch            int     `json:"step_batch"`
	StepMS           float64 `json:"step_ms"`
	OutputTokensPerS float64 `json:"output_tokens_per_s"`
}

// predict takes a batch as a wave: all of its prompts, and then all of its output.
func predict(r engine.DryRunResult, roof roofline, load Load) Speed {
	p := pipeline{roof, r.Stages}
	batch := largestBatch(r, load)
	promptSeconds, stepSeconds := p.prompts(load, batch), p.generation(load, batch)
	return Speed{
		FirstTokenMS: 1e3 * p.prompts(load, 1), TokenMS: 1e3 * p.generation(load, 1),
		Batch: batch, StepMS: 1e3 * stepSeconds,
		OutputTokensPerS: float64(batch*load.OutputLen) / (promptSeconds + float64(load.OutputLen-1)*stepSeconds),
	}
}

// largestBatch is how many requests can run to their end together.
func largestBatch(r engine.DryRunResult, load Load) int {
	batch := min(cmp.Or(load.Concurrency, r.Config.Slots), r.Config.Slots, r.Config.MaxTokens)
	for i, group := range r.Stages[0].Groups {
		batch = min(batch, r.Config.Blocks[i]/executor.BlocksPerSequence(r.Config, group, load.InputLen+load.OutputLen))
	}
	return batch
}

// pipeline times steps, which are cut into a piece for each stage.
type pipeline struct {
	roofline
	stages []*op.Program
}

// piece returns the number of a step's pieces, and one's time in all stages and in the slowest.
func (p pipeline) piece(s step) (pieces int, through, slowest float64) {
	pieces = min(len(p.stages), s.tokens)
	s.tokens, s.scored = ceilDiv(s.tokens, pieces), ceilDiv(s.scored, pieces)
	s.rowTokens = min(s.rowTokens, s.tokens)
	for _, stage := range p.stages {
		seconds := p.seconds(stage, s)
		through, slowest = through+seconds, max(slowest, seconds)
	}
	return pieces, through, slowest
}

// prompts is the time until a batch has all of its first tokens. The pieces follow each other closely.
func (p pipeline) prompts(load Load, batch int) float64 {
	steps := ceilDiv(batch*load.InputLen, p.config.MaxTokens)
	pieces, through, slowest := p.piece(step{
		tokens: ceilDiv(batch*load.InputLen, steps), scored: ceilDiv(batch, steps), to: load.InputLen, rowTokens: load.InputLen,
	})
	return through + float64(steps*pieces-1)*slowest
}

// generation is the time between a request's tokens. A piece waits for its own last tokens, and for a free stage.
func (p pipeline) generation(load Load, batch int) float64 {
	pieces, through, slowest := p.piece(step{tokens: batch, scored: batch, from: load.InputLen, to: load.InputLen + load.OutputLen, rowTokens: 1})
	return max(through, float64(pieces)*slowest)
}
