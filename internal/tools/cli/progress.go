package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/vbauerster/cupwriter"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

func isTerminal(stream any) bool { return term.IsTerminal(descriptorOf(stream)) }

// descriptorOf returns a stream's file descriptor, or -1 if it has none.
func descriptorOf(stream any) int {
	switch stream := stream.(type) {
	case *os.File:
		return int(stream.Fd())
	case *logQueue:
		return descriptorOf(stream.output)
	}
	return -1
}

// progress draws a bar for each task under way, on a terminal only. It is for one goroutine at a time.
type progress struct {
	output  io.Writer
	counter func() decor.Decorator
	display *mpb.Progress // nil without bars, so that logs have the terminal to themselves
	bars    map[string]*mpb.Bar
}

func newByteProgress(w io.Writer) *progress {
	return &progress{output: w, counter: func() decor.Decorator { return decor.CountersKibiByte("% .1f / % .1f") }}
}

func newCountProgress(w io.Writer) *progress {
	return &progress{output: w, counter: func() decor.Decorator { return decor.CountersNoUnit("%d / %d") }}
}

func (p *progress) update(task string, done, total int64) {
	bar := p.bars[task]
	if bar == nil {
		if done >= total || !isTerminal(p.output) {
			return
		}
		if p.display == nil {
			terminal := cupwriter.New(p.output, false)
			terminal.SetTermFd(descriptorOf(p.output))
			p.display, p.bars = mpb.New(mpb.WithConsoleWriter(terminal), mpb.WithWidth(40)), map[string]*mpb.Bar{}
		}
		bar = p.display.AddBar(total, mpb.BarRemoveOnComplete(),
			mpb.PrependDecorators(decor.Name(task, decor.WCSyncSpaceR)), mpb.AppendDecorators(p.counter()))
		p.bars[task] = bar
	}
	if bar.SetCurrent(done); done >= total {
		if delete(p.bars, task); len(p.bars) == 0 {
			p.close()
		}
	}
}

// above wraps w so that its lines are printed above the bars and do not corrupt them.
func (p *progress) above(w io.Writer) io.Writer {
	if p.display != nil && isTerminal(w) {
		return p.display
	}
	return w
}

func (p *progress) close() {
	for _, bar := range p.bars {
		bar.Abort(true)
	}
	if p.display != nil {
		p.display.Wait()
	}
	p.display, p.bars = nil, nil
}

// progressPeriod is how often a batch's progress is logged where there is no terminal for a bar.
const progressPeriod = 10 * time.Second

// batchProgress counts the finished requests of a batch.
type batchProgress struct {
	*progress
	log                          *slog.Logger
	resumed, done, failed, total int
	began, logged                time.Time
}

func newBatchProgress(w io.Writer, log *slog.Logger, resumed, total int) *batchProgress {
	p := &batchProgress{progress: newCountProgress(w), log: log, resumed: resumed, done: resumed, total: total, began: time.Now(), logged: time.Now()}
	p.update("requests", int64(resumed), int64(total))
	return p
}

func (p *batchProgress) count(failed bool) {
	if p.done++; failed {
		p.failed++
	}
	p.update("requests", int64(p.done), int64(p.total))
	if time.Since(p.logged) >= progressPeriod && !isTerminal(p.output) {
		p.logged = time.Now()
		left := time.Since(p.began) / time.Duration(p.done-p.resumed) * time.Duration(p.total-p.done)
		p.log.Info(fmt.Sprintf("%d of %d requests are done, of which %d failed; about %v left", p.done, p.total, p.failed, left.Round(time.Second)))
	}
}
