package grammar

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"
)

// Uncached work is scheduled in lanes, which are queues for jobs of increasing length. A lane runs one job at a
// time. A job that exceeds its lane's step limit is dropped and restarts in the next lane, so short jobs never wait
// behind long ones, and a waiting job holds no memory.

const (
	// freeSteps is what a call may do before it needs a lane.
	freeSteps = 1000
	// sliceSteps is the number of steps between checks of the context and the clock: about a millisecond.
	sliceSteps = 4000

	// burst is how long a lane can accumulate unused CPU allowance.
	burst = 200 * time.Millisecond
	// slowestStep caps the time charged per step. Any more was spent waiting for a core on a busy host.
	slowestStep = 2 * time.Microsecond
)

// laneSteps is the step limit of a job in each lane.
var laneSteps = [...]int{30_000, 300_000, math.MaxInt}

// A lane gives turns by start-time fair queuing, so the request that has used it least goes first. A request that
// has not used it lately gets a head start of one short job, and so overtakes those that keep it busy.
type lane struct {
	pacer *pacer

	mu      sync.Mutex
	taken   bool
	now     int // the virtual time, in steps
	current int // the start of the turn that is under way
	waiting []*turn
}

type turn struct {
	arrived int  // in virtual time
	lastEnd *int // of the request's turns, of which it may wait for several at once
	granted chan struct{}
}

func (t *turn) start() int { return max(t.arrived, *t.lastEnd) }

// An account is the virtual time, in each lane, at which a request's last turn ended.
type account [len(laneSteps)]int

// openLanes gives half of the cores to the first lane, and half to the others together.
func (c *Compiler) openLanes(o Options) {
	slow := &pacer{cores: o.Cores / 2, modelRuns: o.ModelRuns}
	for i := range c.lanes {
		c.lanes[i].pacer = slow
	}
	c.lanes[0].pacer = &pacer{cores: o.Cores / 2, modelRuns: o.ModelRuns}
}

// enter waits for a turn, and reports false if ctx ends first.
func (l *lane) enter(ctx context.Context, lastEnd *int) bool {
	l.mu.Lock()
	t := &turn{l.now - laneSteps[0], lastEnd, make(chan struct{})}
	if l.waiting = append(l.waiting, t); !l.taken {
		l.grant()
	}
	l.mu.Unlock()
	select {
	case <-t.granted:
		return true
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.waiting, t); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	} else {
		l.grant()
	}
	return false
}

func (l *lane) leave(lastEnd *int, steps int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*lastEnd = l.current + steps
	// Virtual time advances on every turn, so that a stream of new requests cannot hold it still. It advances at
	// half speed, so that it cannot outrun the requests that use the lane steadily.
	l.now += steps / (2 * (len(l.waiting) + 1))
	l.grant()
}

func (l *lane) grant() {
	if l.taken = len(l.waiting) > 0; l.taken {
		first := slices.MinFunc(l.waiting, func(x, y *turn) int { return cmp.Compare(x.start(), y.start()) })
		l.waiting = slices.DeleteFunc(l.waiting, func(t *turn) bool { return t == first })
		l.current = first.start()
		l.now = max(l.now, l.current)
		close(first.granted)
	}
}

// A pacer rate-limits work to a number of cores while the model runs.
type pacer struct {
	cores     float64
	modelRuns func() bool // or nil

	mu  sync.Mutex
	due time.Time // when the allowance will have covered the work so far
}

// charge counts time worked, and returns how long to rest before working again.
func (p *pacer) charge(worked time.Duration) time.Duration {
	if p.modelRuns == nil || !p.modelRuns() {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := time.Now().Add(-burst - worked); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(time.Duration(float64(worked) / p.cores))
	return time.Until(p.due)
}

// A call is the work done for one Compile, Next or Mask.
type call struct {
	*Compiler
	ctx     context.Context
	account *account
	spent   int // steps outside the lanes
}

// errOutgrown ends an attempt that is too long for its lane.
var errOutgrown = errors.New("the work has outgrown its lane")

// build runs a job, which fails with exhausted if it takes more than steps. The job may be started several times, so
// it must have no side effects until it ends.
func (c *call) build(steps int, exhausted error, job func(*builder)) error {
	run := func(a *attempt) { job(a.newBuilder(steps, exhausted)) }
	err := errOutgrown
	if c.spent < freeSteps {
		a := &attempt{call: c, limit: freeSteps - c.spent}
		err = a.run(run)
		c.spent += a.done
	}
	for i := 0; errors.Is(err, errOutgrown); i++ {
		lane := &c.lanes[i]
		if !lane.enter(c.ctx, &c.account[i]) {
			return context.Cause(c.ctx)
		}
		err = func() error {
			a := &attempt{call: c, limit: laneSteps[i], pacer: lane.pacer, resumed: time.Now()}
			defer func() {
				a.pacer.charge(a.worked())
				lane.leave(&c.account[i], a.done)
			}()
			return a.run(run)
		}()
	}
	return err
}

// An attempt is one try at a job, in one lane or in none.
type attempt struct {
	*call
	done, limit, checkpointAt int    // steps
	pacer                     *pacer // or nil
	resumed                   time.Time
	charged                   time.Duration
}

func (a *attempt) run(job func(*attempt)) error {
	defer func() { a.steps.Add(int64(a.done)) }()
	return catch(func() {
		a.checkpoint()
		job(a)
	})
}

func (a *attempt) count(steps int) {
	if a.done += steps; a.done > a.checkpointAt {
		a.checkpoint()
	}
}

// worked returns the time to charge since the attempt last resumed.
func (a *attempt) worked() time.Duration {
	worked := min(time.Since(a.resumed), time.Duration(a.done)*slowestStep-a.charged)
	a.charged += worked
	return max(worked, 0)
}

// checkpoint ends an attempt that is over its limit or cancelled, and otherwise sleeps as long as its pacer says.
func (a *attempt) checkpoint() {
	if a.done > a.limit {
		a.done = a.limit // some steps are paid in advance, and these were never taken
		panic(interruption{errOutgrown})
	}
	if a.pacer != nil {
		if rest := a.pacer.charge(a.worked()); rest > 0 {
			select {
			case <-time.After(rest):
			case <-a.ctx.Done():
			}
		}
		a.resumed = time.Now()
	}
	if a.ctx.Err() != nil {
		panic(interruption{context.Cause(a.ctx)})
	}
	a.checkpointAt = min(a.done+sliceSteps, a.limit)
}
