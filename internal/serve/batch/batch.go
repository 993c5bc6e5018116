// Package batch runs a file of requests in JSON Lines, and describes their results.
package batch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
)

// MaxFileBytes is the size of the largest input.
const MaxFileBytes = 1 << 30

// ErrInterrupted is wrapped by the error of a line that had not finished when the run was cancelled.
var ErrInterrupted = errors.New("interrupted before it had finished")

// ReadText reads at most limit bytes of text, which is UTF-8 unless a byte-order mark says otherwise.
func ReadText(r io.Reader, limit int64) ([]byte, error) {
	tooLong := fmt.Errorf("the input is longer than the limit of %s", humanize.IBytes(uint64(limit)))
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
			return nil, tooLong
		}
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(text)) > limit {
		return nil, tooLong
	}
	return text, err
}

// Line is a line of the input that is not blank.
type Line struct {
	Number int // from 1
	Text   []byte
}

// Read splits the input into lines. It does not parse them, so a bad line fails only when it runs.
func Read(r io.Reader) ([]Line, error) { return ReadWithin(r, 0) }

// ReadWithin is Read for a process with a memory limit, where 0 means none. The input stays in memory beside the
// model, so it may take at most a quarter of that limit and of the host's memory.
func ReadWithin(r io.Reader, memoryLimit int64) ([]Line, error) {
	total, _ := budget.HostMemory()
	text, err := ReadText(r, min(MaxFileBytes, cmp.Or(total/4, MaxFileBytes), cmp.Or(memoryLimit/4, MaxFileBytes)))
	var lines []Line
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimSpace(line); len(line) > 0 {
			lines = append(lines, Line{number, line})
		}
	}
	if err == nil && len(lines) == 0 {
		err = errors.New("the input holds no requests")
	}
	return lines, err
}

// Options says how to run a batch.
type Options struct {
	Defaults
	// Stats fills Record.Stats.
	Stats bool
}

type outcome struct {
	record Record
	err    error
	// refund releases what the line was charged to the memory budget.
	refund func()
}

// Run yields a record or an error for each line, in order. A line's error names its number and stops
// no other line. After ctx has ended, it still yields the records of the lines that had finished.
func Run(ctx context.Context, e *engine.Engine, lines []Line, options Options) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		outcomes := make(chan chan outcome, len(lines))
		go submit(ctx, e, lines, &options, outcomes)
		for _, line := range lines {
			o := <-<-outcomes
			if ctx.Err() != nil && (errors.Is(o.err, ctx.Err()) || errors.Is(o.err, context.Cause(ctx))) {
				o.err = ErrInterrupted
			}
			if o.err != nil {
				o.err = fmt.Errorf("line %d: %w", line.Number, o.err)
			}
			if !yield(o.record, o.err) {
				return
			}
			o.refund()
		}
	}
}

// submit keeps enough requests open to fill the batch, and never so many that the queue refuses one. A slow request
// delays the printing of later ones, but they keep running until their results fill the memory budget.
func submit(ctx context.Context, e *engine.Engine, lines []Line, options *Options, outcomes chan<- chan outcome) {
	open := make(chan struct{}, cmp.Or(e.Info.MaxQueueSize, 4*e.Info.MaxBatchSize))
	for _, line := range lines {
		done := make(chan outcome, 1)
		outcomes <- done
		open <- struct{}{}
		lineCtx, refund := withAccount(ctx)
		request, stream, err := start(lineCtx, e, line.Text, options.Defaults)
		go func() {
			var result engine.Result
			if err == nil {
				result, err = stream.Wait()
			}
			<-open
			if err != nil {
				done <- outcome{err: err, refund: refund}
				return
			}
			done <- outcome{record: NewRecord(request, result, options.Stats), refund: refund}
		}()
	}
}

// withAccount gives a line an account that lasts until refund, or the end of ctx.
func withAccount(ctx context.Context) (_ context.Context, refund func()) {
	ctx, release := engine.WithAccount(ctx)
	stop := context.AfterFunc(ctx, release)
	return ctx, func() {
		stop()
		release()
	}
}

// lineCopies is how many copies of a line's text exist while it is decoded, not counting the input.
const lineCopies = 4

func start(ctx context.Context, e *engine.Engine, text []byte, defaults Defaults) (engine.Request, *engine.Stream, error) {
	if err := budget.Charge(ctx, lineCopies*int64(len(text))); err != nil { // Charge also fails once ctx has ended
		return engine.Request{}, nil, err
	}
	l, err := parseLine(text, defaults)
	if err != nil {
		return engine.Request{}, nil, err
	}
	request, err := l.request(ctx, e)
	if err != nil {
		return request, nil, err
	}
	stream, err := e.Submit(ctx, request)
	return request, stream, err
}
