// Package executor runs the one loop that feeds a runner: it admits requests, submits steps,
// commits their tokens and streams them to their readers. It sees token ids and never text.
package executor

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/aloft/aloft/internal/op"
)

var (
	// ErrQueueFull refuses a request while Config.MaxQueue others wait.
	ErrQueueFull = errors.New("the request queue is full")
	// ErrClosed ends the requests that are open at Close, and refuses later ones.
	ErrClosed = errors.New("the executor is closed")
	// ErrNoToken fails one request and leaves the others running.
	ErrNoToken = errors.New("no token can be chosen: the logits are not finite, or every token is banned")

	errNoLoop = errors.New("the executor's loop is not built yet")
)

// Executor shares one runner among requests. Its methods may be called from any goroutine.
type Executor struct{}

// New starts the loop, which is the runner's only user until Close returns.
func New(_ op.Runner, config Config) (*Executor, error) {
	return nil, errors.Join(config.validate(), errNoLoop)
}

// Check returns the *FieldError that Submit would, without running anything.
func (e *Executor) Check(Request) error { return errNoLoop }

// Submit queues a request and returns at once. It keeps no reference to the request's slices. It
// fails with a *FieldError, ErrQueueFull, ctx's cause, or what Err returns. When ctx ends, the
// request is Cancelled and its stream fails with ctx's cause.
func (e *Executor) Submit(context.Context, Request) (*Stream, error) { return nil, errNoLoop }

// Stats does not wait for the loop.
func (e *Executor) Stats() Stats { return Stats{} }

// Requests lists the open requests by ID.
func (e *Executor) Requests() []RequestStats { return nil }

// Stalled is how long the loop has had work without committing a step. It is 0 when idle.
func (e *Executor) Stalled() time.Duration { return 0 }

// Done is closed when the loop has ended, by Close or by the runner's error.
func (e *Executor) Done() <-chan struct{} { return nil }

// Err is nil while requests are accepted, and then ErrClosed or the runner's error.
func (e *Executor) Err() error { return errNoLoop }

// Close fails the open requests and waits for the steps in flight. It leaves the runner open.
func (e *Executor) Close() {}

// Stream is a submitted request. Its output piles up until it is read, so a slow reader delays
// nobody. Its methods may be called from any goroutine.
type Stream struct{}

// Outputs yields what is new in each sequence as it comes, often several tokens at once. Each
// sequence's last Output, and no other, has a Finish. If the request fails, the error follows
// them. Leaving the loop early cancels the request. Only one loop may run at a time.
func (s *Stream) Outputs() iter.Seq2[Output, error] { return nil }

// Wait sleeps until the request has ended, without waking for tokens. The result is whole whatever
// Outputs has yielded, and with an error it holds what came before.
func (s *Stream) Wait() (Result, error) { return Result{}, errNoLoop }

// Snapshot is the result so far. Its Prompt is complete once any sequence has a token.
func (s *Stream) Snapshot() Result { return Result{} }

// Cancel ends the request with Cancelled and no error. A few more tokens may come first.
func (s *Stream) Cancel() {}

// Stop ends one sequence with StopWord, for a reader that has found a stop string in its text. A
// few more tokens may come first. A beam search ignores it.
func (s *Stream) Stop(index int) {}
