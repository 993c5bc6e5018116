package bench

import (
	"sync"
	"time"

	"github.com/aloft/aloft/internal/runtime/executor"
)

// stepTimer times the decode-only steps with the largest batch, from one commit to the next.
type stepTimer struct {
	mu       sync.Mutex
	previous time.Time
	batch    int
	times    []time.Duration
}

func (t *stepTimer) observe(step executor.StepStats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if step.PrefillRows == 0 && step.DecodeRows >= max(t.batch, 1) {
		if step.DecodeRows > t.batch {
			t.batch, t.times = step.DecodeRows, t.times[:0]
		}
		t.times = append(t.times, step.Committed.Sub(t.previous))
	}
	t.previous = step.Committed
}

// take returns what has been timed and starts afresh.
func (t *stepTimer) take() (batch int, times Spread) {
	t.mu.Lock()
	defer t.mu.Unlock()
	batch, times = t.batch, NewSpread(t.times)
	t.batch, t.times = 0, t.times[:0]
	return batch, times
}
