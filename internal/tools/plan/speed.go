package plan

import (
	"cmp"
	"sort"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/resolve"
)

// Speed is the prediction for one replica. Its JSON fields have the same names as those of aloft bench.
type Speed struct {
	// TTFT and TPOT are for a request that runs alone.
	FirstTokenMS float64 `json:"ttft_ms"`
	TokenMS      float64 `json:"tpot_ms"`
	// The rest are for Batch requests at once.
	Batch            int     `json:"step_batch"`
	StepMS           float64 `json:"step_ms"`
	OutputTokensPerS float64 `json:"output_tokens_per_s"`
}

// predict assumes that the whole batch is prefilled first, and then decoded.
func predict(r *resolve.Plan, roof roofline, load Load) Speed {
	p := pipeline{roof, r.Programs}
	batch := largestBatch(r, load)
	prefillSeconds, stepSeconds := p.prefill(load, batch), p.decode(load, batch)
	return Speed{
		FirstTokenMS: 1e3 * p.prefill(load, 1), TokenMS: 1e3 * p.decode(load, 1),
		Batch: batch, StepMS: 1e3 * stepSeconds,
		OutputTokensPerS: float64(batch*load.OutputLen) / (prefillSeconds + float64(load.OutputLen-1)*stepSeconds),
	}
}

// largestBatch is how many requests can run to their end together.
func largestBatch(r *resolve.Plan, load Load) int {
	batch := min(cmp.Or(load.Concurrency, r.Config.Slots), r.Config.Slots, r.Config.MaxTokens)
	for i, group := range r.Programs[0].Groups {
		batch = sort.Search(batch, func(fitting int) bool {
			return kv.BlocksFor(r.Config, group, fitting+1, load.InputLen+load.OutputLen) > kv.Capacity(group, r.Config.Blocks[i], !r.Options.KVCache.NoReuse)
		})
	}
	return batch
}

// pipeline estimates the time of steps, each of which is split into one micro-batch for each pipeline stage.
type pipeline struct {
	roofline
	stages []*op.Model
}

// microBatches returns the number of micro-batches in a step, and the time of one through all stages and in
// the slowest.
func (p pipeline) microBatches(s step) (count int, through, slowest float64) {
	count = min(len(p.stages), s.tokens)
	s.tokens, s.scored = ceilDiv(s.tokens, count), ceilDiv(s.scored, count)
	s.rowTokens = min(s.rowTokens, s.tokens)
	for _, stage := range p.stages {
		seconds := p.seconds(stage, s)
		through, slowest = through+seconds, max(slowest, seconds)
	}
	return count, through, slowest
}

// prefill is the time until every request of a batch has its first token. Micro-batches run back to back.
func (p pipeline) prefill(load Load, batch int) float64 {
	steps := ceilDiv(batch*load.InputLen, p.config.MaxTokens)
	count, through, slowest := p.microBatches(step{
		tokens: ceilDiv(batch*load.InputLen, steps), scored: ceilDiv(batch, steps), to: load.InputLen, rowTokens: load.InputLen,
	})
	return through + float64(steps*count-1)*slowest
}

// decode is the TPOT of a batch. A micro-batch waits for its own previous tokens, and for a free stage.
func (p pipeline) decode(load Load, batch int) float64 {
	count, through, slowest := p.microBatches(step{tokens: batch, scored: batch, from: load.InputLen, to: load.InputLen + load.OutputLen, rowTokens: 1})
	return max(through, float64(count)*slowest)
}
