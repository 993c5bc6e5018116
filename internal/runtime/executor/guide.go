package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// Guide is how far a sequence has come in the text that it must write. It never changes, and its
// methods may be called from any goroutine.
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

// rightNow asks Next for what it has at hand.
var rightNow = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A follower keeps a sequence's guide up with its tokens and drafts. The loop never computes a guide
// itself: it takes what is at hand, and leaves the rest to a task.
type follower struct {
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
	follower *follower
	cancel   context.CancelFunc
	guide    Guide
}

func newFollowers(j *job, first Guide) []follower {
	followers := make([]follower, len(j.request.Sequences))
	for i := range followers {
		followers[i] = follower{job: j, sequence: &j.request.Sequences[i], known: []Guide{first}}
	}
	return followers
}

// advance hears of a new token, and whether it equals the first draft.
func (f *follower) advance(asDrafted bool) {
	passed := 1
	if !asDrafted {
		passed = len(f.known)
	}
	f.stop()
	f.previous = f.known[0]
	f.known = slices.Delete(f.known, 0, passed)
}

// stop gives up the task, if there is one.
func (f *follower) stop() {
	if f.task != nil {
		f.task.cancel()
		f.task = nil
	}
}

// follow learns the guides that are at hand, and starts a task for the next that is not. It ends at a
// draft that the guide bans, and returns how many drafts come before that.
func (f *follower) follow() (drafts int) {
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

func (f *follower) start(from Guide, token int32) {
	ctx, cancel := context.WithCancel(context.Background())
	t, e := &task{follower: f, cancel: cancel}, f.job.executor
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
		if f := t.follower; f.task == t {
			f.known, f.task = append(f.known, t.guide), nil
			f.sequence.Resume()
			f.follow()
		}
	}
	clear(l.collected)
}
