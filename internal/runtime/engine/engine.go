// Package engine loads a model as package resolve has planned it, and serves whole requests: it joins the
// tokenizer, the back ends and the executor. All work on text runs on the caller's goroutine.
package engine

import (
	"errors"
	"sync"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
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

	devices
	defaults     defaults
	maxBeamWidth int           // or 0
	files        source.Source // nil once nothing reads them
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

// Info is the configuration that the model runs with.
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
	resolve.Memory
	TokensPerBlock int       `json:"-"`
	Hardware       op.Device `json:"-"`
	// Ceilings is zero without Options.Profile.
	Ceilings op.Ceilings `json:"-"`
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
		e.closeFiles()
		if e.draftModel != nil {
			e.closeErr = errors.Join(e.closeErr, e.draftModel.Close())
		}
		e.closeErr = errors.Join(e.closeErr, e.closeDevices())
		if e.detach != nil {
			e.detach()
		}
		if e.job != nil {
			e.closeErr = errors.Join(e.closeErr, e.job.Leave(cause))
		}
	})
	return e.closeErr
}
