package resolve

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/source"
)

// Speculation configures speculative decoding: the sources of draft tokens, besides those that requests
// bring.
type Speculation struct {
	// Lookup turns on prompt lookup, which drafts from n-grams of a request's own text.
	Lookup bool
	// Model names a smaller draft model with the same tokenizer, as engine.Open would take it.
	Model string
	// MaxDraftLen limits the drafts that a sequence has in one step.
	MaxDraftLen int
}

const (
	maxDraftLen = 256
	// maxDraftBatch limits the draft model's batch size. It is plenty, since large batches do not speculate.
	maxDraftBatch = 256
)

// planDraft plans the draft model as a separate engine, all of whose ranks are on rank 0's device. It is
// unsharded, and has the target's limits, unless its files say otherwise.
func (p *Plan) planDraft(files source.Source, target Hardware) (*Plan, error) {
	o, fixed := p.Options, files.About().Fixed
	m, err := settle(files, Options{
		Threads: o.Threads, DType: o.DType, KVCacheDType: o.KVCacheDType, Quantization: o.Quantization,
		MaxBatchSize: cmp.Or(fixed.MaxBatchSize, min(p.Config.Slots, maxDraftBatch)),
		MaxNumTokens: cmp.Or(fixed.MaxNumTokens, p.Config.MaxTokens),
		KVCache: KVCacheOptions{
			Fraction: o.KVCache.Fraction, Tokens: o.KVCache.Tokens, MemoryLimit: o.KVCache.MemoryLimit, GPUUtilization: o.KVCache.GPUUtilization,
			// Each round of drafting recomputes the sequence's last block, so the blocks are small.
			TokensPerBlock: op.MinBlockSize,
		},
		Progress: o.Progress,
	}, 0, p.Config.MaxSeqLen)
	if err != nil {
		return nil, err
	}
	hardware, rank := Hardware{Kind: target.Kind}, target.Ranks[0]
	for rank.Index = range m.Options.Layout.Size() {
		hardware.Ranks = append(hardware.Ranks, rank)
	}
	return m.plan(hardware)
}
