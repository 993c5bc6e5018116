package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// Guide is a sequence's state in a grammar, for guided decoding (structured output). It is immutable, and
// its methods may be called from any goroutine.
type Guide interface {
	// Mask allows the tokens that may come next, end tokens included. It returns at once.
	Mask() op.Mask
	// Next is the guide after a token that Mask allows, and may take any time. Once ctx has ended it
	// returns at once, with the guide if that takes no work and otherwise with ctx's cause. Any other
	// error fails the request, if it goes on past the token.
	Next(ctx context.Context, token int32) (Guide, error)
	// Complete reports whether the text is whole, and nothing can follow it.
	Complete() bool
}

// nothing is the mask of a position that cannot have a token, or whose token will be dropped.
var nothing = op.Mask{0}

// deadEnd stands for the guide that Next could not give.
type deadEnd struct{ err error }

func (deadEnd) Mask() op.Mask                                { return nothing }
func (d deadEnd) Next(context.Context, int32) (Guide, error) { return nil, d.err }
func (deadEnd) Complete() bool                               { return false }

// rightNow is a cancelled context, with which Next returns only a guide that needs no computing.
var rightNow = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A guideCursor advances a sequence's guide over its tokens and drafts. The loop never computes a guide
// itself: it takes those that are ready, and starts a task for the others.
type guideCursor struct {
	job      *job
	sequence *sched.Sequence
	// known[i] is the guide after the sequence's tokens and i of its drafts. While it is empty, previous
	// is the guide before the last token.
	known    []Guide
	previous Guide
	task     *task // for the first guide that is not known, or nil
}

// A task runs one Next on a goroutine of its own.
type task struct {
	guideCursor *guideCursor
	cancel      context.CancelFunc
	guide       Guide
}

func newGuideCursors(j *job, first Guide) []guideCursor {
	cursors := make([]guideCursor, len(j.request.Sequences))
	for i := range cursors {
		cursors[i] = guideCursor{job: j, sequence: &j.request.Sequences[i], known: []Guide{first}}
	}
	return cursors
}

// advance moves past a new token. asDrafted says that the token equals the first draft.
func (f *guideCursor) advance(asDrafted bool) {
	passed := 1
	if !asDrafted {
		passed = len(f.known)
	}
	f.stop()
	f.previous = f.known[0]
	f.known = slices.Delete(f.known, 0, passed)
}

// stop gives up the task, if there is one.
func (f *guideCursor) stop() {
	if f.task != nil {
		f.task.cancel()
		f.task = nil
	}
}

// follow collects the guides that are ready, and starts a task for the first that is not. It stops at a
// draft that the guide bans, and returns how many drafts come before that.
func (f *guideCursor) follow() (drafts int) {
	q := f.sequence
	for f.task == nil && len(f.known) <= len(q.Drafts) {
		from, token := f.previous, q.Tokens[len(q.Tokens)-1]
		if last := len(f.known) - 1; last >= 0 {
			if from, token = f.known[last], q.Drafts[last]; !from.Mask().Allows(token) {
				return last
			}
		}
		if next, err := from.Next(rightNow, token); errors.Is(err, context.Canceled) {
			f.start(from, token)
		} else {
			f.known = append(f.known, orDeadEnd(next, err))
		}
	}
	return len(q.Drafts)
}

func orDeadEnd(guide Guide, err error) Guide {
	if err != nil {
		return deadEnd{err}
	}
	return guide
}

func (f *guideCursor) start(from Guide, token int32) {
	ctx, cancel := context.WithCancel(context.Background())
	t, e := &task{guideCursor: f, cancel: cancel}, f.job.executor
	f.task = t
	e.tasks.Go(func() {
		defer cancel()
		t.guide = orDeadEnd(from.Next(ctx, token))
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tasksDone = append(e.tasksDone, t)
		signal(e.taskNews)
	})
}

// collectGuides takes the results of finished tasks, and lets their sequences run again.
func (l *loop) collectGuides() {
	l.mu.Lock()
	l.collected, l.tasksDone = l.tasksDone, l.collected[:0]
	l.mu.Unlock()
	for _, t := range l.collected {
		if f := t.guideCursor; f.task == t {
			f.known, f.task = append(f.known, t.guide), nil
			f.sequence.Resume()
			f.follow()
		}
	}
	clear(l.collected)
}
