package executor

import (
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// A step is submitted before its grammar masks exist, and needs them only to sample. A row whose mask is
// late still runs its forward pass, but its token is dropped, and it runs again once the mask is ready. The
// random numbers depend on the position alone, so the delay changes no token.

// noteStepTime keeps the shortest of the recent steps' times.
func (l *loop) noteStepTime(step StepStats) {
	began := step.Submitted
	if previous := l.totals.LastStep.Committed; previous.After(began) {
		began = previous
	}
	took := step.Committed.Sub(began)
	if l.stepTime += l.stepTime / 8; l.stepTime == 0 || took < l.stepTime {
		l.stepTime = took
	}
}

// awaitGuides waits until the cursors have no tasks left, or until patience has passed.
func (l *loop) awaitGuides(cursors []*guideCursor, patience time.Duration) {
	var timeout <-chan time.Time
	for expired := false; ; {
		l.collectGuides()
		for len(cursors) > 0 && cursors[0].task == nil {
			cursors = cursors[1:]
		}
		if len(cursors) == 0 || expired {
			return
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		select {
		case <-l.taskNews:
		case <-timeout:
			expired = true
		}
	}
}

// mask gives the oldest step its masks. All earlier tokens are committed by now, and the device is running
// the step's forward pass, so waiting up to half a step for the masks does not delay the other rows.
func (l *loop) mask() error {
	f := &l.flights[l.oldest]
	if l.inFlight == 0 || !f.unmasked {
		return nil
	}
	f.unmasked = false
	l.awaitGuides(f.cursors, l.stepTime/2)

	scored := f.Step.Scored()
	f.masks = slices.Grow(f.masks[:0], scored)[:scored]
	clear(f.masks)
	masks := f.masks
	for i, row := range f.Step.Rows {
		q := f.Sequences[i]
		chosen, late := masks[int(row.Scored)-choices(row):row.Scored], 0
		if j := q.Request.Owner.(*job); len(chosen) > 0 && j.cursors != nil && j.result.Outputs[q.Index].Finish == NotFinished {
			if late = j.cursors[q.Index].fill(chosen); late == len(chosen) {
				l.hold(j, q)
			}
		}
		f.late, masks = append(f.late, late), masks[row.Scored:]
	}
	return l.runner.Mask(f.masks)
}

// fill sets the masks of a row's sampled positions, and returns how many at the end have none yet.
func (f *guideCursor) fill(masks []op.Mask) (late int) {
	for i := range masks {
		if masks[i] = nothing; i < len(f.known) {
			masks[i] = f.known[i].Mask()
		} else {
			late++
		}
	}
	return late
}

// hold keeps a sequence out of the steps until its guide is ready. A sequence of a draft model ends instead,
// since the target model's whole batch is waiting for it.
func (l *loop) hold(j *job, q *sched.Sequence) {
	l.scheduler.Hold(q)
	if j.drafting {
		l.flights[l.oldest].abandonable = false
		l.interrupt(message{job: j, finish: Length, sequence: q.Index})
	}
}

// choices is how many of a row's last Scores hold a sampled token.
func choices(row op.Row) int {
	switch {
	case row.Verify:
		return int(row.Scored)
	case row.Sample:
		return 1
	}
	return 0
}
