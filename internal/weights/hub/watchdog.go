package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// A watchdog cancels a request on which nothing has arrived for a while. A limit
// on the whole request could not tell a stalled download from a large one.
type watchdog struct {
	body   io.ReadCloser
	limit  time.Duration
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func newWatchdog(ctx context.Context, limit time.Duration, setting string) (context.Context, *watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() {
		cancel(fmt.Errorf("nothing arrived for %v (%s sets the limit)", limit, setting))
	})
	return ctx, &watchdog{limit: limit, timer: timer, cancel: cancel}
}

func (w *watchdog) over(body io.ReadCloser) io.ReadCloser {
	w.timer.Stop()
	w.body = body
	return w
}

// Read times only the wait for the network, not what the caller does in between.
func (w *watchdog) Read(p []byte) (int, error) {
	w.timer.Reset(w.limit)
	defer w.timer.Stop()
	n, err := w.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = transient{error: err}
	}
	return n, err
}

func (w *watchdog) Close() error {
	defer w.stop()
	return w.body.Close()
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}
