package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// Speculation configures speculative decoding: the sources of draft tokens, besides those that requests
// bring.
type Speculation struct {
	// Lookup turns on prompt lookup, which drafts from n-grams of a request's own text.
	Lookup bool
	// Model names a smaller draft model with the same tokenizer, as Open would take it.
	Model string
	// MaxDraftLen limits the drafts that a sequence has in one step.
	MaxDraftLen int
}

const (
	maxDraftLen = 256
	// draftCacheFraction is the draft model's fraction of the memory for KV caches.
	draftCacheFraction = 0.125
	// maxDraftBatch limits the draft model's batch size. It is plenty, since large batches do not speculate.
	maxDraftBatch = 256
	// maxModelCost caps the draft model's estimated cost relative to the target's, so that even one that is
	// too large to give a speed-up gets tried.
	maxModelCost = 0.375
)

// openDraftModel loads the draft model as a separate, unsharded engine on rank 0's device. It runs before the
// target's memory is planned, and leaves room for the target's weights and scratch.
func (e *Engine) openDraftModel(ctx context.Context, o *Options, target op.Config, needs op.Footprint) error {
	own := Options{
		Device: o.Device, Threads: o.Threads, DType: o.DType, KVCacheDType: o.KVCacheDType, Quantization: o.Quantization,
		MaxBatchSize: min(target.Slots, maxDraftBatch), MaxNumTokens: target.MaxTokens,
		KVCache: KVCacheOptions{
			Fraction: o.KVCache.Fraction, Tokens: o.KVCache.Tokens, MemoryLimit: o.KVCache.MemoryLimit,
			draftFraction: draftCacheFraction, targetBytes: needs.WeightBytes + needs.ScratchBytes,
			// Each round of drafting recomputes the sequence's last block, so the blocks are small.
			TokensPerBlock: op.MinBlockSize,
		},
		Progress: o.Progress,
	}
	if o.Device == "cuda" {
		own.DeviceIDs = []int{e.firstGPU}
	}
	if err := own.normalize(); err != nil {
		return err
	}
	s, err := fetchSource(ctx, o.Speculation.Model, own)
	if err != nil {
		return err
	}
	defer s.close()
	if s.maxSeqLen = target.MaxSeqLen; s.built != nil {
		own.MaxBatchSize, own.MaxNumTokens = 0, 0 // a built engine keeps its own limits
	}
	e.draftModel = &Engine{}
	if err := e.draftModel.load(ctx, s, &own); err != nil {
		return err
	}
	if err := sameTokens(e.Tokenizer, e.draftModel.Tokenizer); err != nil {
		return err
	}

	info := e.draftModel.Info
	o.Log.Info(fmt.Sprintf("the draft model has %v, and drafts up to position %d", info.Plan, info.MaxSeqLen))
	o.KVCache.draftBytes = info.WeightBytes + info.ScratchBytes + info.KVBytes
	return nil
}

// sameTokens checks that the two vocabularies agree. Either may have extra tokens at its end, and a model may
// have no tokenizer.
func sameTokens(target, draft *tokenizer.Tokenizer) error {
	if target == nil || draft == nil {
		return nil
	}
	for id := range int32(min(target.Size(), draft.Size())) {
		theirs, ours := draft.TokenBytes(id), target.TokenBytes(id)
		if bothSpecial := draft.IsSpecial(id) && target.IsSpecial(id); !bothSpecial && !bytes.Equal(theirs, ours) {
			return fmt.Errorf("its token %d is %.40q and the model's is %.40q, and both need the same tokenizer", id, theirs, ours)
		}
	}
	return nil
}

// speculation gives the executor its sources of drafts and their costs. A step at a small batch size is
// memory bound, so a model's cost is in proportion to the size of its weights.
func (e *Engine) speculation(o *Options) executor.Speculation {
	s := executor.Speculation{Lookup: o.Speculation.Lookup, MaxDraftLen: o.Speculation.MaxDraftLen, Ridge: devices[o.Device].ridge}
	if e.draftModel != nil {
		s.Model = e.draftModel.Executor
		s.ModelCost = min(float64(e.draftModel.Info.WeightBytes)/float64(cmp.Or(e.Info.WeightBytes, 1)), maxModelCost)
	}
	return s
}
