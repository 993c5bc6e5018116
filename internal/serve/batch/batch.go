// Package batch runs a file of requests in JSON Lines, in aloft's own format or in that of OpenAI's Batch API, and
// keeps the results in a file from which an interrupted run resumes.
package batch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
)

// ErrInterrupted is wrapped by the error of a line that had not finished when the run was cancelled.
var ErrInterrupted = errors.New("interrupted before it had finished")

// Options says how to run a batch.
type Options struct {
	Defaults
	// Stats fills Record.Stats.
	Stats bool
	// Unordered yields each result as soon as it is finished, and not in the order of the lines.
	Unordered bool

	// OpenAI says that the lines are in the format of OpenAI's Batch API. Of the Defaults, only Adapter applies to them.
	OpenAI bool
	// Model is the name of the base model in their bodies.
	Model string
	// BodyDefaults are the fields that a body gets if it lacks them.
	BodyDefaults map[string]json.RawMessage
	// Log is told what in the bodies has no effect.
	Log *slog.Logger
}

// A starter submits a line, and returns the function that waits for it and fills in its result.
type starter func(ctx context.Context, result *Result) (wait func() error, err error)

// Run yields a result for each line, which is valid until the next. A line's error stops no other line. After ctx
// has ended, it still yields the results of the lines that had finished.
func Run(ctx context.Context, e *engine.Engine, lines []Line, options Options) iter.Seq[*Result] {
	return func(yield func(*Result) bool) {
		ctx, cancel := context.WithCancel(ctx)
		b := run{Options: options, start: ownStarter(e, &options), results: make(chan *Result, len(lines))}
		if options.OpenAI {
			b.start = openAIStarter(ctx, e, &options)
		}
		// Only part of the queue is open to large requests.
		b.open = make(chan struct{}, 4*e.Info.MaxBatchSize)
		if e.Info.MaxQueueSize > 0 {
			b.open = make(chan struct{}, max(int(budget.LeastShare*float64(e.Info.MaxQueueSize)), 1))
		}
		go b.submit(ctx, lines)

		wanted := true
		for result := range b.results {
			if <-result.finished; wanted && !yield(result) {
				wanted = false
				cancel()
			}
			result.release()
		}
		cancel()
	}
}

type run struct {
	Options
	start   starter
	results chan *Result
	// open has an item for each line that is in the engine. It has room for enough of them to fill the batch, and
	// never for so many that the queue refuses one.
	open chan struct{}
}

// submit starts the lines in turn, so a line waits only for the memory of earlier ones, whose results can be yielded
// without it. A slow line delays the yielding of later ones, but they keep running until their results fill the
// memory budget.
func (b *run) submit(ctx context.Context, lines []Line) {
	var running sync.WaitGroup
	for _, line := range lines {
		b.open <- struct{}{}
		result := &Result{Line: line, openAI: b.OpenAI, finished: make(chan struct{})}
		if !b.Unordered {
			b.results <- result
		}
		wait, err := b.startLine(ctx, result)
		running.Go(func() {
			if err == nil {
				err = wait()
			}
			<-b.open
			if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
				err = ErrInterrupted
			}
			if err != nil {
				result.Err = fmt.Errorf("line %d: %w", line.Number, err)
			}
			if close(result.finished); b.Unordered {
				b.results <- result
			}
		})
	}
	running.Wait()
	close(b.results)
}

// lineCopies is how many copies of a line's text exist while it is decoded, not counting the input.
const lineCopies = 4

func (b *run) startLine(ctx context.Context, result *Result) (wait func() error, err error) {
	ctx, result.refund = engine.WithAccount(ctx)
	if result.labels, err = readLabels(result.Text); err != nil {
		return nil, err
	}
	if err := budget.Charge(ctx, lineCopies*int64(len(result.Text))); err != nil { // Charge also fails once ctx has ended
		return nil, err
	}
	return b.start(ctx, result)
}

// ownStarter runs the lines that are in aloft's own format.
func ownStarter(e *engine.Engine, options *Options) starter {
	return func(ctx context.Context, result *Result) (func() error, error) {
		l, err := parseLine(result.Text, options.Defaults)
		if err != nil {
			return nil, err
		}
		request, err := l.request(ctx, e)
		if err != nil {
			return nil, err
		}
		stream, err := e.Submit(ctx, request)
		return func() error {
			whole, err := stream.Wait()
			if err == nil {
				result.Record = new(NewRecord(request, whole, options.Stats))
			}
			return err
		}, err
	}
}
