// Package engine opens a model on a device and serves whole requests: it joins the files, the
// tokenizer, a back end and the executor. All work on text runs on the caller's goroutine.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft/aloft/internal/checkpoint"
	"github.com/aloft/aloft/internal/executor"
	"github.com/aloft/aloft/internal/hub"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
)

// Engine is a loaded model. Its methods may be called from any goroutine, and their requests share
// steps. The statistics and the health of the loop are the executor's.
type Engine struct {
	*executor.Executor
	Text
	Info Info

	defaults  checkpoint.Generation
	backend   op.Backend
	runner    op.Runner
	closeOnce sync.Once
	closeErr  error
}

// Info is what Open settled on.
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
	Plan
	Hardware op.Device `json:"-"`
	// Ceilings is zero without Options.Profile.
	Ceilings op.Ceilings `json:"-"`
}

// Fetch returns the path of a model, which it downloads if name is one on the hub. It reads the
// options Revision and Progress.
func Fetch(ctx context.Context, name string, o Options) (path string, err error) {
	return hub.Resolve(ctx, name, hub.Options{
		Revision: o.Revision,
		Progress: func(p hub.Progress) { o.report(p.File, p.Done, p.Total) },
		Check: func(dir string) error {
			config, err := os.ReadFile(filepath.Join(dir, "config.json"))
			if err == nil {
				_, err = model.Parse(config)
			}
			return err
		},
	})
}

// Open loads a model: a Hugging Face folder, a name on the hub, or a bare config.json, which gets
// random weights. The context governs only the loading.
func Open(ctx context.Context, name string, o Options) (*Engine, error) {
	if err := o.normalize(); err != nil {
		return nil, err
	}
	path, err := Fetch(ctx, name, o)
	if err != nil {
		return nil, err
	}
	files, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	architecture, err := model.Parse(files.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if o.MaxSeqLen > architecture.MaxSeqLen {
		return nil, fmt.Errorf("--max-seq-len is %d, and the model's context is only %d", o.MaxSeqLen, architecture.MaxSeqLen)
	}

	e := &Engine{defaults: files.Generation}
	if o.NoSamplingDefaults {
		e.defaults = checkpoint.Generation{}
	}
	if e.Text, err = loadText(files, o.Tokenizer); err != nil {
		return nil, err
	}
	if e.backend, err = openDevice(&o); err != nil {
		return nil, err
	}
	if err := e.start(ctx, files, architecture, &o); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// start records the model, plans its memory, compiles it and starts the loop.
func (e *Engine) start(ctx context.Context, files *checkpoint.Checkpoint, architecture *model.Config, o *Options) error {
	device := devices[o.Device]
	program, err := model.Record(architecture, files, device.weightFormats(o))
	if err != nil {
		return err
	}
	dtype := device.dtype(o, architecture.DType)
	config := op.Config{
		DType:         dtype,
		KVDType:       cmp.Or(kvDTypes[o.KVCacheDType], dtype),
		Slots:         cmp.Or(o.MaxBatchSize, device.maxBatchSize),
		MaxTokens:     cmp.Or(o.MaxNumTokens, device.maxNumTokens),
		MaxSeqLen:     cmp.Or(o.MaxSeqLen, architecture.MaxSeqLen),
		BlockSize:     cmp.Or(o.KVCache.TokensPerBlock, device.tokensPerBlock),
		Deterministic: o.Deterministic,
		Profile:       o.Profile,
		Progress:      func(done, total int64) { o.report("weights", done, total) },
	}
	plan, err := e.planMemory(program, &config, o)
	if err != nil {
		return err
	}
	e.Info = Info{
		Family: architecture.Family, Vocab: program.Vocab(), Device: o.Device, Hardware: e.backend.Device(),
		DType: config.DType.String(), KVCacheDType: config.KVDType.String(), Quantization: o.Quantization,
		MaxBatchSize: config.Slots, MaxNumTokens: config.MaxTokens, MaxSeqLen: config.MaxSeqLen, MaxQueueSize: o.MaxQueueSize,
		Plan: plan,
	}
	if o.Profile { // now, while there is memory to measure with
		if e.Info.Ceilings, err = e.backend.Ceilings(config); err != nil {
			return err
		}
	}

	runner, err := e.backend.Compile(ctx, program, config)
	if err != nil {
		return err
	}
	e.runner = runner
	e.Executor, err = executor.New(runner, executor.Config{
		Runner: config, Groups: program.Groups, Vocab: program.Vocab(),
		Policy: o.Policy, NoReuse: o.KVCache.NoReuse, MaxQueue: o.MaxQueueSize, OnStep: o.OnStep,
	})
	return err
}

// planMemory completes config and logs the plan. A context that was not asked for by length is
// lowered to what the cache can hold.
func (e *Engine) planMemory(program *op.Program, config *op.Config, o *Options) (Plan, error) {
	footprint, err := e.backend.Footprint(program, *config)
	if err != nil {
		return Plan{}, err
	}
	wanted := config.MaxSeqLen
	p := planner{o.KVCache, devices[o.Device], e.backend.Device().FreeBytes, program.Groups, footprint}
	plan, err := p.plan(config)
	if err != nil {
		return Plan{}, err
	}
	o.Log.Info("memory plan: " + plan.String())
	if config.MaxSeqLen < o.MaxSeqLen {
		return Plan{}, fmt.Errorf("--max-seq-len is %d, and the KV cache holds only %d tokens", o.MaxSeqLen, plan.KVTokens)
	}
	if config.MaxSeqLen < wanted {
		o.Log.Warn(fmt.Sprintf("the context is lowered from %d to %d tokens, which is all that the KV cache holds", wanted, config.MaxSeqLen))
	}
	return plan, nil
}

// DeviceStats is what the back end has measured since Open.
func (e *Engine) DeviceStats() op.Stats { return e.runner.Stats() }

// Close fails the open requests with executor.ErrClosed and frees the device.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		if e.Executor != nil {
			e.Executor.Close()
		}
		if e.runner != nil {
			e.closeErr = e.runner.Close()
		}
		e.closeErr = errors.Join(e.closeErr, e.backend.Close())
	})
	return e.closeErr
}
