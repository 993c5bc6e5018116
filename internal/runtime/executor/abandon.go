package executor

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// The loop is blocked in Wait while a step runs, so the goroutine that submits a light request is the one
// that has the runner abandon a heavy client's step.

// offerStep lets arrivals abandon the only step in flight, if they are light beside its occupant. The zero
// Occupant ends the offer, which must happen before another step is submitted.
func (e *Executor) offerStep(occupant sched.Occupant) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.occupant = occupant
	for _, m := range e.inbox { // which came too late for this step
		if m.finish == NotFinished {
			e.makeWayFor(m.job)
		}
	}
}

// makeWayFor is called with mu held, for a job in the inbox.
func (e *Executor) makeWayFor(j *job) {
	if e.occupant.GivesWayTo(j.request) {
		e.abandoner.Abandon()
	}
}

// wait is the runner's Wait for the oldest step.
func (l *loop) wait(f *flight) (*op.Result, error) {
	if f.abandonable && l.abandoner != nil && f.Occupant != (sched.Occupant{}) {
		l.offerStep(f.Occupant)
		defer l.offerStep(sched.Occupant{})
	}
	return l.runner.Wait()
}
