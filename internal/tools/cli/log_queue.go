package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	// maxQueuedLogBytes holds the lines of about 15,000 requests.
	maxQueuedLogBytes = 4 << 20
	// logFlushTimeout is how long an exit waits for the log's reader.
	logFlushTimeout = time.Second
)

// surviveClosedOutput makes a write to a closed standard output or error return an error instead of killing
// the process. Unlike signal.Ignore, it is not inherited by child processes.
func surviveClosedOutput() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// logQueue is a writer that never waits for its reader. While the queue is full it drops whole writes,
// and afterwards it logs how many.
type logQueue struct {
	output io.Writer

	mu           sync.Mutex
	queued       [][]byte
	size         int
	dropped      int
	writerExited chan struct{} // nil while no goroutine writes the queue out
}

func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size >= maxQueuedLogBytes {
		q.dropped++
		return len(line), nil
	}
	q.queued, q.size = append(q.queued, append([]byte(nil), line...)), q.size+len(line)
	if q.writerExited == nil {
		q.writerExited = make(chan struct{})
		go q.writeOut()
	}
	return len(line), nil
}

// writeOut writes each line separately, so that lines from processes that share a pipe are not mixed.
func (q *logQueue) writeOut() {
	for {
		lines, dropped := q.take()
		if lines == nil {
			return
		}
		for _, line := range lines {
			_, _ = q.output.Write(line) // a failure has nowhere to be reported
		}
		if dropped > 0 {
			slog.New(slog.NewJSONHandler(q.output, nil)).Warn(fmt.Sprintf("%d lines of the log were dropped while it was not being read", dropped))
		}
	}
}

// take empties the queue. If it was already empty, the calling goroutine must exit.
func (q *logQueue) take() (lines [][]byte, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, dropped = q.queued, q.dropped
	q.queued, q.size, q.dropped = nil, 0, 0
	if lines == nil {
		close(q.writerExited)
		q.writerExited = nil
	}
	return lines, dropped
}

// flush waits until the queue is written out, or for logFlushTimeout.
func (q *logQueue) flush() {
	q.mu.Lock()
	exited := q.writerExited
	q.mu.Unlock()
	if exited != nil {
		select {
		case <-exited:
		case <-time.After(logFlushTimeout):
		}
	}
}
