package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/text/grammar"
)

const (
	// Rendering a chat template and tokenizing use up to these multiples of their text's size in memory.
	renderCopies, tokenizeCopies = 4, 16
	// maxTokenBytes is about the length of the longest token. It bounds the text that a number of tokens can
	// cover.
	maxTokenBytes = 128
	// Scratch memory up to freeBytes is not charged to the budget. It is released before many requests could
	// hold that much at once.
	freeBytes = 64 << 10
	// compilingBytes is charged for a guide until its size is known, so that a full budget refuses the guide
	// before it is compiled.
	compilingBytes = 1 << 20
)

// attach registers the loaded model with the process's budget, which gives requests the remaining host
// memory.
func (e *Engine) attach(plan *resolve.Plan) {
	o := plan.Options
	model := budget.Model{MappedBytes: e.Info.HostKVBytes, ReservedBytes: o.LoRA.CacheBytes}
	if e.Tokenizer != nil {
		model.ReservedBytes += grammar.WorkBytes
	}
	if o.Device == resolve.CPU {
		if o.KVCache.MemoryLimit > 0 {
			model.LimitBytes = o.KVCache.MemoryLimit - plan.SiblingBytes
		}
		model.MappedBytes += plan.Memory.DeviceBytes()
		if plan.Draft != nil {
			model.MappedBytes += plan.Draft.Memory.DeviceBytes()
		}
	}
	e.detach = budget.Attach(model)
	_, limit := budget.Process().Usage()
	if o.LoRA.CacheBytes == 0 {
		e.Adapters.MaxBytes = min(e.Adapters.MaxBytes, e.Adapters.firstBytes+limit/4)
	}
	o.Log.Info(fmt.Sprintf("requests may hold %s of host memory", size(limit)))
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// guideCacheBytes keeps the cache of guides in proportion to the budget.
func guideCacheBytes() int {
	_, limit := budget.Process().Usage()
	return int(min(limit/8, grammar.DefaultCacheBytes))
}

// WithAccount returns ctx if it has a memory account already. Otherwise it opens an account in the process's
// budget, whose charges wait for free memory and are held until release is called.
func WithAccount(ctx context.Context) (_ context.Context, release func()) {
	if budget.Of(ctx) != nil {
		return ctx, func() {}
	}
	return budget.Process().OpenWaiting(ctx)
}

// borrow charges the budget for the scratch memory that processing a request's field needs, until refund is
// called.
func borrow(ctx context.Context, field string, bytes int) (refund func(), err error) {
	if bytes <= freeBytes {
		return func() {}, nil
	}
	ctx, release := WithAccount(ctx)
	if err := charge(ctx, field, bytes); err != nil {
		release()
		return nil, err
	}
	return func() {
		budget.Of(ctx).Adjust(-int64(bytes))
		release()
	}, nil
}

// charge calls budget.Charge. If the bytes could never fit, it returns an error that names the request's
// field.
func charge(ctx context.Context, field string, bytes int) error {
	err := budget.Charge(ctx, int64(bytes))
	if tooLarge, ok := errors.AsType[*budget.TooLargeError](err); ok {
		return invalid.Field(field, "cannot be held: %v", tooLarge)
	}
	return err
}

// guideStates counts the sequences of a list of requests that have been charged for each grammar.
type guideStates map[*grammar.Grammar]int

// chargeGuide charges for a grammar once, and for the states of as many of its sequences as can run at a time.
func (e *Engine) chargeGuide(ctx context.Context, r *executor.Request, charged guideStates) error {
	inner := r.Guide
	if narrowed, ok := inner.(suppressing); ok {
		inner = narrowed.Guide
	}
	if limited, ok := inner.(budgeted); ok {
		inner = limited.Guide
	}
	g, ok := inner.(guide)
	if !ok {
		return nil
	}
	compiled, bytes := g.state.Grammar(), 0
	before := charged[compiled]
	if before == 0 {
		bytes = compiled.Bytes()
	}
	charged[compiled] = min(before+max(r.N, 1), e.Info.MaxBatchSize)
	return charge(ctx, g.field, bytes+(charged[compiled]-before)*compiled.StateBytes())
}
