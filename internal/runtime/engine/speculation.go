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

// Speculation names the sources of drafts, besides those that requests bring.
type Speculation struct {
	// Lookup drafts from a request's own text.
	Lookup bool
	// Model is a smaller one with the same tokenizer, named as for Open.
	Model string
	// MaxDraftLen limits the drafts that a sequence has in one step.
	MaxDraftLen int
}

const (
	maxDraftLen = 256
	// draftCacheShare is the draft model's share of the memory for KV caches.
	draftCacheShare = 0.125
	// maxDraftBatch is plenty, since large batches do not draft.
	maxDraftBatch = 256
	// maxModelCost lets even a draft model that is too large to pay be tried.
	maxModelCost = 0.375
)

// openDraftModel loads it as an engine of its own, whole, on rank 0's device. It comes before the
// target's memory is planned, and leaves room for the target's weights and scratch.
func (e *Engine) openDraftModel(ctx context.Context, o *Options, target op.Config, needs op.Footprint) error {
	own := Options{
		Device: o.Device, Threads: o.Threads, DType: o.DType, KVCacheDType: o.KVCacheDType, Quantization: o.Quantization,
		MaxBatchSize: min(target.Slots, maxDraftBatch), MaxNumTokens: target.MaxTokens,
		KVCache: KVCacheOptions{
			Fraction: o.KVCache.Fraction, Tokens: o.KVCache.Tokens, MemoryLimit: o.KVCache.MemoryLimit,
			share: draftCacheShare, targetBytes: needs.WeightBytes + needs.ScratchBytes,
			// Each round computes the sequence's last block afresh.
			TokensPerBlock: op.MinBlockSize,
		},
		Progress: o.Progress,
	}
	if o.Device == "cuda" {
		own.DeviceIDs = []int{e.firstCard}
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
		own.MaxBatchSize, own.MaxNumTokens = 0, 0 // its own limits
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

// sameTokens allows either vocabulary more tokens at its end, and a draft model without a tokenizer.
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

// speculation gives the executor its sources and their costs. A step of a small batch takes as long
// as its weights take to read.
func (e *Engine) speculation(o *Options) executor.Speculation {
	s := executor.Speculation{Lookup: o.Speculation.Lookup, MaxDraftLen: o.Speculation.MaxDraftLen, Ridge: devices[o.Device].ridge}
	if e.draftModel != nil {
		s.Model = e.draftModel.Executor
		s.ModelCost = min(float64(e.draftModel.Info.WeightBytes)/float64(cmp.Or(e.Info.WeightBytes, 1)), maxModelCost)
	}
	return s
}
