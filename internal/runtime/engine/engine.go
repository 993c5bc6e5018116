// Package engine opens a model on a device and serves whole requests: it joins the files, the
// tokenizer, a back end and the executor. All work on text runs on the caller's goroutine.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/grammar"
)

// Engine is a loaded model. Its methods may be called from any goroutine, and their requests run together by
// continuous batching. Statistics and health checks come from the embedded executor.
type Engine struct {
	*executor.Executor
	Text
	Info     Info
	Adapters Adapters

	defaults     defaults
	maxBeamWidth int        // or 0
	job          *world.Job // or nil
	world        *world.World
	backends     []op.Backend
	firstGPU     int // the ordinal of backends[0], if it is a GPU
	runner       op.Runner
	draftModel   *Engine // or nil
	// grammars returns the grammar compiler. The first guided request builds it, which indexes the
	// vocabulary.
	grammars func() *grammar.Compiler
	// detach returns the model's memory to the process's budget. It is nil in a draft model, whose memory is
	// counted with the target model's.
	detach    func()
	closeOnce sync.Once
	closeErr  error
}

// Info is the configuration that Open chose.
type Info struct {
	Family       string `json:"family"`
	Vocab        int    `json:"vocab_size"`
	Device       string `json:"device"`
	DType        string `json:"dtype"`
	KVCacheDType string `json:"kv_cache_dtype"`
	Quantization string `json:"quantization"`
	MaxBatchSize int    `json:"max_batch_size"`
	MaxNumTokens int    `json:"max_num_tokens"`
	MaxSeqLen    int    `json:"max_seq_len"`
	MaxQueueSize int    `json:"max_queue_size"`
	world.Layout
	Plan
	TokensPerBlock int       `json:"-"`
	Hardware       op.Device `json:"-"`
	// Ceilings is zero without Options.Profile.
	Ceilings op.Ceilings `json:"-"`
}

// Open loads a model: a Hugging Face folder, a name on the hub, an engine, a TensorRT-LLM checkpoint, or
// a bare config.json, which gets random weights. The context governs only the loading.
func Open(ctx context.Context, name string, o Options) (*Engine, error) {
	return openFrom(ctx, &o, func() (*source, error) { return fetchSource(ctx, name, o) })
}

// OpenImage is Open for an engine in memory. The image may be freed once it returns.
func OpenImage(ctx context.Context, image Image, o Options) (*Engine, error) {
	return openFrom(ctx, &o, image.source)
}

func openFrom(ctx context.Context, o *Options, find func() (*source, error)) (_ *Engine, err error) {
	if err := o.normalize(); err != nil {
		return nil, err
	}
	e := &Engine{}
	if e.job, err = world.Join(); err != nil {
		return nil, err
	}
	s, err := find()
	if err == nil {
		defer s.close()
		err = e.load(ctx, s, o)
	}
	if err != nil {
		return nil, errors.Join(err, e.close(err))
	}
	if e.Executor == nil {
		return nil, cmp.Or(e.Close(), ErrFollowed)
	}
	e.attach(o)
	return e, nil
}

// load starts the model. In a follower process it runs that process's rank until rank 0 closes the model.
func (e *Engine) load(ctx context.Context, s *source, o *Options) error {
	layout, err := s.layout(o, e.job)
	if err != nil {
		return err
	}
	if e.world, err = world.New(layout, e.job); err != nil {
		return err
	}
	ranks := e.world.Ranks()
	if err := s.load(ranks); err != nil {
		return err
	}
	if err := s.settleQuantization(o); err != nil {
		return err
	}
	if s.built != nil {
		header, limits := s.ranks[ranks[0].Index].Header, s.built.Limits
		if err := o.repair(s.built, header); err != nil {
			return err
		}
		s.architecture.DType, e.maxBeamWidth = cmp.Or(dtypes[header.DType], s.architecture.DType), limits.MaxBeamWidth
		s.maxSeqLen = cmp.Or(limits.MaxSeqLen, s.maxSeqLen)
	}
	if err := cmp.Or(s.fitContext(o), s.architecture.CheckLayout(layout)); err != nil {
		return err
	}
	if e.Text, err = loadText(s.files, o.Tokenizer); err != nil {
		return err
	}
	program, err := e.assignRanks(ctx, s, o)
	if err != nil {
		return err
	}
	if ranks[0].Index > 0 {
		return e.world.Follow(ctx)
	}
	return e.start(ctx, s, program, o)
}

// start plans the ranks' memory, compiles them and starts the loop. program is rank 0's.
func (e *Engine) start(ctx context.Context, s *source, program *op.Program, o *Options) error {
	config := devices[o.Device].config(s, o)
	if err := e.Adapters.open(o, s, &config); err != nil {
		return err
	}
	needs, err := e.world.Needs(config)
	if err != nil {
		return err
	}
	if o.Speculation.Model != "" {
		if err := e.openDraftModel(ctx, o, config, needs[0].Footprint); err != nil {
			return fmt.Errorf("--draft-model: %w", err)
		}
		if needs, err = e.world.Needs(config); err != nil { // the draft model has reduced the free memory
			return err
		}
	}
	if ranks := e.world.Size(); o.Device == "cuda" && len(needs) < ranks {
		o.Log.Warn(fmt.Sprintf("ranks share cards (%d on %d), which is for trying a layout and not for speed", ranks, len(needs)))
	}
	plan, err := planMemory(needs, program.Groups, &config, o)
	if err != nil {
		return err
	}
	e.keepEndTokensBelow(program.Vocab())
	if !o.NoSamplingDefaults {
		e.defaults = newDefaults(s.files.Generation, program.Vocab(), e.Tokenizer != nil, o.Log)
	}
	e.grammars = sync.OnceValue(e.newGrammarCompiler)
	e.Info = Info{
		Family: s.architecture.Family, Vocab: program.Vocab(), Device: o.Device, Hardware: e.backends[0].Device(),
		DType: config.DType.String(), KVCacheDType: config.KVDType.String(), Quantization: s.quantization(o),
		MaxBatchSize: config.Slots, MaxNumTokens: config.MaxTokens, MaxSeqLen: config.MaxSeqLen, MaxQueueSize: o.MaxQueueSize,
		Layout: e.world.Layout, Plan: plan, TokensPerBlock: config.BlockSize,
	}
	if o.Profile { // measure before the weights and the KV cache take the memory
		if e.Info.Ceilings, err = e.backends[0].Ceilings(config); err != nil {
			return err
		}
	}

	runner, err := e.world.Start(ctx, config)
	if err != nil {
		return err
	}
	e.runner = runner
	e.Executor, err = executor.New(runner, executor.Config{
		Runner: config, Groups: program.Groups, Vocab: program.Vocab(),
		Policy: devices[o.Device].policy(o), NoReuse: o.KVCache.NoReuse, MaxQueue: o.MaxQueueSize, OnStep: o.OnStep,
		Speculation: e.speculation(o),
	})
	if err == nil {
		context.AfterFunc(e.world.Context(), func() { e.Fail(context.Cause(e.world.Context())) })
	}
	return err
}

// DeviceStats is what the back end has measured since Open.
func (e *Engine) DeviceStats() op.Stats { return e.runner.Stats() }

// Close fails the open requests with executor.ErrClosed and frees the device.
func (e *Engine) Close() error { return e.close(nil) }

// close is Close that also tells the job's other processes whether this one has failed.
func (e *Engine) close(cause error) error {
	e.closeOnce.Do(func() {
		if e.Executor != nil {
			e.Executor.Close()
		}
		if e.runner != nil {
			e.closeErr = e.runner.Close()
		}
		e.Adapters.close()
		if e.draftModel != nil {
			e.closeErr = errors.Join(e.closeErr, e.draftModel.Close())
		}
		for _, backend := range e.backends {
			e.closeErr = errors.Join(e.closeErr, backend.Close())
		}
		if e.detach != nil {
			e.detach()
		}
		if e.job != nil {
			e.closeErr = errors.Join(e.closeErr, e.job.Leave(cause))
		}
	})
	return e.closeErr
}
