package executor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// checkedRunner checks all the invariants of the loop, the scheduler and the cache before each step.
type checkedRunner struct {
	op.Runner
	loop *loop
}

func (r checkedRunner) Submit(step *op.Step) error {
	if err := r.loop.check(); err != nil {
		panic(err)
	}
	return r.Runner.Submit(step)
}

// check recounts, from the open requests, what the loop counts as it goes. It holds after publish.
func (l *loop) check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	type counts struct{ queued, running, preempted, queueLen, steered int }
	var want counts
	for id, stream := range l.open {
		j := stream.job
		switch j.result.Stats.Stage {
		case Queued:
			if want.queued++; j.countsInQueue {
				want.queueLen++
			}
		case Prefilling, Decoding:
			want.running++
		case Preempted:
			want.preempted++
		case Done:
			return fmt.Errorf("request %d has ended and is still open", id)
		}
		inInbox := slices.ContainsFunc(l.inbox, func(m message) bool { return m.job == j && m.finish == NotFinished })
		if j.steered() && !inInbox {
			want.steered++
		}
		unfinished := 0
		for _, output := range j.result.Outputs {
			if output.Finish == NotFinished {
				unfinished++
			}
		}
		if unfinished != j.unfinished {
			return fmt.Errorf("request %d counts %d unfinished outputs, and has %d", id, j.unfinished, unfinished)
		}
	}
	if got := (counts{l.stats.Queued, l.stats.Running, l.stats.Preempted, l.queueLen, l.steered}); got != want {
		return fmt.Errorf("the loop counts %+v, and has %+v", got, want)
	}
	return l.scheduler.Check()
}

func TestPlantedFaultsTripTheLoopsChecks(t *testing.T) {
	for name, c := range map[string]struct {
		plant func(*loop, *job)
		want  string
	}{
		"none":                          {func(*loop, *job) {}, "<nil>"},
		"a queue entry is never freed":  {func(l *loop, _ *job) { l.queueLen++ }, "queueLen:1"},
		"a stage changes uncounted":     {func(_ *loop, j *job) { j.result.Stats.Stage = Preempted }, "preempted:1"},
		"an output finishes uncounted":  {func(_ *loop, j *job) { j.result.Outputs[0].Finish = Length }, "unfinished outputs"},
		"a request goes back a stage":   {func(l *loop, j *job) { l.setStage(j, Queued) }, "cannot go from"},
		"a step samples without a mask": {func(l *loop, _ *job) { l.commit(&flight{unmasked: true}, nil) }, "without its masks"},
		"an overlapped step is abandoned": {func(l *loop, _ *job) {
			l.runner.(*instantRunner).result.Abandoned = true
			l.mustTurn(t)
		}, "abandoned that overlapped"},
	} {
		l := newInstantLoop(64, true)
		stream := submit(t, l.Executor, upTo(20, prompt(1, 4)))
		l.mustTurn(t)
		l.publish()
		got := func() (failure any) {
			defer func() {
				if cause := recover(); cause != nil {
					failure = cause
				}
			}()
			c.plant(l, stream.job)
			return l.check()
		}()
		if !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}
