// Package aloft runs large language models on CPUs and NVIDIA GPUs, with no cgo and no build step.
//
// [Open] loads a model. [Model.Generate] streams an answer, and [Model.Complete] returns it whole.
// Call them from as many goroutines as you like: continuous batching runs their requests together, and they
// join and leave the batch at any step. A request waits while others hold the host memory that it needs, and
// one that could never fit is refused. While a model is open, Go's memory limit is set to what the models
// leave of the container's or the machine's memory, unless the program or GOMEMLIMIT has set one.
//
// A request that is at fault gets a [*RequestError], which names its field.
//
// The structs may gain fields, so name the fields that you set.
package aloft

import (
	"context"
	"iter"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
)

var (
	// ErrQueueFull refuses a request while [Options.MaxQueueSize] others wait.
	ErrQueueFull = executor.ErrQueueFull
	// ErrClosed ends the requests that are open when their model is closed, and refuses later ones.
	ErrClosed = executor.ErrClosed
	// ErrFollowed is what [Open] returns under an MPI launcher in every process but the first. There Open
	// runs the process's rank until the first process closes the model. It signals success.
	ErrFollowed = engine.ErrFollowed
)

// Model is a model that is loaded on a device. It is safe for concurrent use.
type Model struct {
	engine *engine.Engine
}

// Open loads a model from a Hugging Face folder or an engine from `aloft build`. A name that is not a
// path, such as "openai-community/gpt2", is downloaded into Hugging Face's cache first. The context
// governs only the loading.
func Open(ctx context.Context, name string, options Options) (*Model, error) {
	e, err := engine.Open(ctx, name, options.internal())
	if err != nil {
		return nil, err
	}
	return &Model{e}, nil
}

// Close ends the open requests with [ErrClosed] and frees the device.
func (m *Model) Close() error { return m.engine.Close() }

// Generate runs a request and yields what is new in each of its sequences as it comes. The last
// Output of a sequence, and no other, has a FinishReason. An error is the last thing yielded.
//
// Leaving the loop, or the end of ctx, cancels the request. A slow loop delays no other request.
func (m *Model) Generate(ctx context.Context, request Request) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		ctx, release := engine.WithAccount(ctx) // the account also covers outputs that are not yet consumed
		defer release()
		stream, err := m.submit(ctx, &request)
		if err != nil {
			yield(Output{}, public(err))
			return
		}
		for output, err := range stream.Outputs() {
			if !yield(newOutput(output), public(err)) {
				return
			}
		}
	}
}

// Complete runs a request to its end. After an error, the result holds what was generated before it.
func (m *Model) Complete(ctx context.Context, request Request) (Result, error) {
	stream, err := m.submit(ctx, &request)
	if err != nil {
		return Result{}, public(err)
	}
	result, err := stream.Wait()
	return newResult(stream.Prompt(), result), public(err)
}

func (m *Model) submit(ctx context.Context, request *Request) (*engine.Stream, error) {
	r, err := request.prompt(ctx, m.engine)
	if err != nil {
		return nil, err
	}
	r.Settings = request.settings()
	return m.engine.Submit(ctx, r)
}

// Encode returns the token ids of text, without the special tokens that a prompt is given.
func (m *Model) Encode(text string) ([]int32, error) { return m.engine.Encode(text, false) }

// Decode returns the text of token ids, special ones included.
func (m *Model) Decode(ids []int32) (string, error) { return m.engine.Decode(ids, false) }

// MaxSeqLen is the most tokens that a prompt and its output can have together.
func (m *Model) MaxSeqLen() int { return m.engine.Info.MaxSeqLen }
