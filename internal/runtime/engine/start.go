package engine

import (
	"context"
	"sync"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/resolve"
)

// start carries out a plan on the engine's devices: it compiles the ranks and starts the loop. It decides nothing.
func (e *Engine) start(ctx context.Context, plan *resolve.Plan) (err error) {
	o, about, config, first := plan.Options, plan.Source.About(), plan.Config, plan.Programs[0]
	config.Progress = func(done, total int64) { o.Report("weights", done, total) }
	plan.LogRemarks(ctx)

	if e.Text, err = loadText(about, o.Tokenizer, o.ChatTemplate); err != nil {
		return err
	}
	e.keepEndTokensBelow(first.Vocab())
	if !o.NoSamplingDefaults {
		e.defaults = newDefaults(about.Generation, first.Vocab(), e.Tokenizer != nil, o.Log)
	}
	e.grammars, e.maxBeamWidth = sync.OnceValue(e.newGrammarCompiler), about.Fixed.MaxBeamWidth
	if err := e.Adapters.open(plan); err != nil {
		return err
	}
	for _, rank := range e.world.Ranks() {
		if err := e.assign(ctx, rank.Index, plan.Programs[rank.Index], o); err != nil {
			return err
		}
	}
	e.Info = Info{
		Family: plan.Architecture.Family, Vocab: first.Vocab(), Device: o.Device, Hardware: e.backendOf(0).Device(),
		DType: config.DType.String(), KVCacheDType: config.KVDType.String(), Quantization: plan.Quantization(),
		MaxBatchSize: config.Slots, MaxNumTokens: config.MaxTokens, MaxSeqLen: config.MaxSeqLen, MaxQueueSize: o.MaxQueueSize,
		Layout: o.Layout, Memory: plan.Memory, TokensPerBlock: config.BlockSize,
	}
	if o.Profile { // measure before the weights and the KV cache take the memory
		if e.Info.Ceilings, err = e.backendOf(0).Ceilings(config); err != nil {
			return err
		}
	}
	if plan.Draft != nil {
		if err := e.startDraftModel(ctx, plan.Draft); err != nil {
			return invalid.DraftModel.Wrap(err)
		}
	}

	runner, err := e.world.Start(ctx, config)
	if err != nil {
		return err
	}
	e.runner = runner
	e.Executor, err = executor.New(runner, executor.Config{
		Runner: config, Groups: first.Groups, Vocab: first.Vocab(),
		Policy: plan.Policy, NoReuse: o.KVCache.NoReuse, MaxQueue: o.MaxQueueSize, OnStep: o.OnStep,
		Speculation: e.speculation(plan),
	})
	if err == nil {
		context.AfterFunc(e.world.Context(), func() { e.Fail(context.Cause(e.world.Context())) })
	}
	return err
}

// assign gives a rank of this process its program. The scales of an FP8 KV cache are no part of the plan, since
// they take a pass over the weights.
func (e *Engine) assign(ctx context.Context, rank int, program *op.Model, o Options) error {
	if o.KVCacheDType == op.FP8.String() {
		if err := model.ScaleKVCache(ctx, program); err != nil {
			return invalid.KVCacheDType.Errorf("fp8: %w", err)
		}
	}
	e.world.Assign(rank, program, e.backendOf(rank))
	return nil
}
