package executor

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// The loop is blocked in Wait while a step runs, so the goroutine that submits a light request is the one
// that has the runner abandon a heavy client's step.

// offerStep lets a new request abandon the only step in flight, if the request is light compared with
// occupant. A call with the zero Occupant ends that, and must come before another step is submitted.
func (e *Executor) offerStep(occupant sched.Occupant) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.occupant = occupant
	for _, m := range e.inbox { // these arrived after the step was built
		if m.finish == NotFinished {
			e.makeWayFor(m.job)
		}
	}
}

// makeWayFor abandons the running step if j, a job in the inbox, is light compared with its occupant. The
// caller holds mu.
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
