package executor

import (
	"cmp"
	"fmt"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// loop is the state that only the loop's goroutine touches.
type loop struct {
	*Executor
	runner op.Runner
	cache  *kv.Cache
	epoch  time.Time

	// flights is a ring buffer of steps. The inFlight entries that start at oldest have been submitted.
	flights          []flight
	oldest, inFlight int
	messages         []message
	// steered counts the open jobs that have guides or drafters. Without any, no step looks for them.
	steered   int
	collected []*task
	// stepTime is the shortest that a recent step has taken.
	stepTime time.Duration

	// publish has yet to expose these: the totals, the change in requests by stage, and the ended requests.
	totals Stats
	stages [Done + 1]int
	ended  []*job
	// dequeued is how much publish must subtract from queueLen.
	dequeued int
}

// flight is a step from when it is built until it commits.
type flight struct {
	sched.Batch
	submitted time.Time
	// abandonable says that no sequence can have been stopped since the step was built. Stopping one
	// publishes the blocks that its rows fill, and then those rows must run.
	abandonable bool
	// unmasked says that the step waits for masks.
	unmasked bool
	masks    []op.Mask
	// late counts, for each row of a masked step, the sampled positions at its end whose masks were not
	// ready.
	late []int
	// cursors and drafters belong to the rows that sample a token.
	cursors  []*guideCursor
	drafters []*drafter
}

// release drops a committed step's requests, which an idle loop would otherwise keep in memory.
func (f *flight) release() {
	f.Reset()
	clear(f.masks)
	clear(f.cursors)
	clear(f.drafters)
	f.late, f.cursors, f.drafters = f.late[:0], f.cursors[:0], f.drafters[:0]
}

func newLoop(runner op.Runner, config Config) *loop {
	cache := kv.New(config.Runner, config.Groups, !config.NoReuse)
	l := &loop{
		Executor: newExecutor(config, cache),
		runner:   runner,
		cache:    cache,
		epoch:    time.Now(),
		flights:  make([]flight, cmp.Or(config.Depth, op.MaxInFlight)),
	}
	l.abandoner, _ = runner.(op.Abandoner)
	return l
}

func (l *loop) run() {
	defer close(l.done)
	var err error
	for err == nil && l.readInbox() {
		err = l.turn()
	}
	if err != nil {
		l.refuseAll(fmt.Errorf("the device failed: %w", err))
	}
	l.failAll()
	l.tasks.Wait()
	for ; err == nil && l.inFlight > 0; l.inFlight-- {
		_, err = l.runner.Wait()
	}
}

// turn submits as many steps as may be in flight, and then commits the oldest. With none in flight, it
// sleeps until a message or a guide arrives.
func (l *loop) turn() error {
	for l.inFlight < len(l.flights) && (l.inFlight == 0 || !l.holdsBack(&l.flights[l.oldest])) {
		f := &l.flights[(l.oldest+l.inFlight)%len(l.flights)]
		f.submitted, f.abandonable = time.Now(), l.inFlight == 0
		l.scheduler.Next(&f.Batch, f.submitted.Sub(l.epoch))
		l.noteAdmissions(f)
		if len(f.Step.Rows) == 0 {
			if len(f.Step.Moves) > 0 {
				panic("executor: the cache counts on moves in a step that will not be submitted")
			}
			break
		}
		l.noteSteering(f)
		l.inFlight++
		l.publish()
		if err := l.runner.Submit(&f.Step); err != nil {
			return err
		}
		if err := l.mask(); err != nil {
			return err
		}
	}
	l.publish()
	if l.inFlight == 0 {
		select {
		case <-l.wake:
		case <-l.taskNews:
		}
		return nil
	}
	f := &l.flights[l.oldest]
	result, err := l.wait(f)
	if err != nil {
		return err
	}
	defer f.release()
	l.oldest, l.inFlight = (l.oldest+1)%len(l.flights), l.inFlight-1
	if result.Abandoned {
		if !f.abandonable || l.inFlight > 0 {
			panic("executor: a step was abandoned that overlapped another")
		}
		op.DropLogits(result.Scores)
		l.scheduler.Abandon(&f.Batch)
		return nil
	}
	l.commit(f, result.Scores)
	op.DropLogits(result.Scores)
	if l.inFlight == 0 {
		return l.draft(f)
	}
	return l.mask()
}

func (l *loop) noteSteering(f *flight) {
	for i := 0; l.steered > 0 && i < len(f.Sequences); i++ {
		if q := f.Sequences[i]; choices(f.Step.Rows[i]) > 0 {
			j := q.Request.Owner.(*job)
			if j.cursors != nil {
				f.Step.Masked, f.cursors = true, append(f.cursors, &j.cursors[q.Index])
			}
			if j.drafters != nil {
				f.drafters = append(f.drafters, &j.drafters[q.Index])
			}
		}
	}
	f.unmasked = f.Step.Masked
}

// readInbox acts on the inbox, and reports whether the loop should go on.
func (l *loop) readInbox() bool {
	l.mu.Lock()
	l.messages, l.inbox = l.inbox, l.messages[:0]
	open := l.err == nil
	l.mu.Unlock()

	for _, m := range l.messages {
		if m.finish == NotFinished {
			l.scheduler.Add(m.job.request)
			if m.job.steered() {
				l.steered++
			}
		} else {
			l.interrupt(m)
		}
	}
	clear(l.messages)
	l.collectGuides()
	return open
}

// failAll ends every open request, once Submit refuses new ones.
func (l *loop) failAll() {
	l.readInbox()
	err := l.Err()
	for _, s := range l.openStreams() {
		l.interrupt(message{job: s.job, finish: Failed, sequence: allSequences, err: err})
	}
	l.publish()
}

func (l *loop) noteAdmissions(f *flight) {
	for _, r := range f.Preempted {
		j := r.Owner.(*job)
		j.mu.Lock()
		l.setStage(j, Preempted)
		j.result.Stats.Preemptions++
		l.totals.Preemptions++
		j.mu.Unlock()
	}
	for _, start := range f.Started {
		j := start.Request.Owner.(*job)
		stats := &j.result.Stats
		j.mu.Lock()
		if stats.Stage == Queued {
			stats.Started, stats.ReusedTokens = f.submitted, start.ReusedTokens
			l.totals.PromptTokens += int64(stats.PromptTokens)
			l.totals.ReusedTokens += int64(stats.ReusedTokens)
		}
		l.setStage(j, Prefilling)
		j.mu.Unlock()
	}
}

// nextStages has a bit for each stage that may follow a stage.
var nextStages = [Done + 1]uint8{
	Queued:     1<<Done | 1<<Prefilling,
	Prefilling: 1<<Done | 1<<Preempted | 1<<Decoding,
	Decoding:   1<<Done | 1<<Preempted,
	Preempted:  1<<Done | 1<<Prefilling,
}

func (l *loop) setStage(j *job, stage Stage) {
	if nextStages[j.result.Stats.Stage]&(1<<stage) == 0 {
		panic(fmt.Sprintf("executor: a request cannot go from %v to %v", j.result.Stats.Stage, stage))
	}
	if j.countsInQueue && j.result.Stats.Stage == Queued {
		l.dequeued++
	}
	l.stages[j.result.Stats.Stage]--
	l.stages[stage]++
	j.result.Stats.Stage = stage
}

// publish exposes the loop's counts to other goroutines. It wakes the callers of Wait only afterwards, so
// that the stats already count their requests.
func (l *loop) publish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := l.totals
	stats.Queued = l.stats.Queued + l.stages[Queued]
	stats.Running = l.stats.Running + l.stages[Prefilling] + l.stages[Decoding]
	stats.Preempted = l.stats.Preempted + l.stages[Preempted]
	stats.KV = l.cache.AppendStats(l.stats.KV[:0])
	l.stats, l.stages = stats, [Done + 1]int{}
	l.queueLen, l.dequeued = l.queueLen-l.dequeued, 0

	l.busySince = time.Time{}
	if l.inFlight > 0 && l.err == nil {
		if l.busySince = l.flights[l.oldest].submitted; stats.LastStep.Committed.After(l.busySince) {
			l.busySince = stats.LastStep.Committed
		}
	}
	for _, j := range l.ended {
		delete(l.open, j.result.Stats.ID)
		j.releaseAccount()
		close(j.done)
	}
	clear(l.ended)
	l.ended = l.ended[:0]
}
