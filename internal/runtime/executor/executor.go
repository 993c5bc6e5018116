// Package executor runs the one loop that feeds a runner: it admits requests, submits steps,
// commits their tokens and streams them to their readers. It sees token ids and never text.
package executor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

var (
	// ErrQueueFull refuses a request while Config.MaxQueue others wait.
	ErrQueueFull = errors.New("the request queue is full")
	// ErrClosed ends the requests that are open at Close, and refuses later ones.
	ErrClosed = errors.New("the model is closed")
	// ErrNoToken fails one request and leaves the others running.
	ErrNoToken = errors.New("no token can be chosen: the logits are not finite")
)

// Executor shares one runner among requests. Its methods may be called from any goroutine.
type Executor struct {
	config    Config
	scheduler *sched.Scheduler
	// recurrent says that the model has state which cannot be rewound.
	recurrent bool
	// wake wakes an idle loop.
	wake chan struct{}
	done chan struct{}
	// tasks are the goroutines that compute guides. Each adds itself to tasksDone and signals taskNews.
	tasks    sync.WaitGroup
	taskNews chan struct{}

	// abandoner is the runner, or nil if that cannot abandon a step.
	abandoner op.Abandoner

	// mu is never held across a call that can block.
	mu        sync.Mutex
	inbox     []message
	tasksDone []*task
	open      map[uint64]*Stream
	lastID    uint64
	err       error
	stats     Stats
	// queueLen is the queue's length as MaxQueue counts it: a list of requests is one entry.
	queueLen int
	// busySince is the time of the last commit, or when the loop last stopped being idle. It is zero while
	// idle.
	busySince time.Time
	// occupant is that of the running step, while it can be abandoned.
	occupant sched.Occupant
}

// message is what other goroutines tell the loop about a request.
type message struct {
	job *job
	// finish is NotFinished for a new request.
	finish   FinishReason
	sequence int // or allSequences
	err      error
}

const allSequences = -1

// New starts the loop, which is the runner's only user until Close returns.
func New(runner op.Runner, config Config) (*Executor, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	l := newLoop(runner, config)
	go l.run()
	return l.Executor, nil
}

func newExecutor(config Config, cache *kv.Cache) *Executor {
	return &Executor{
		config:    config,
		scheduler: sched.New(config.Policy, config.Runner, cache),
		recurrent: cache.HasRecurrent(),
		wake:      make(chan struct{}, 1),
		taskNews:  make(chan struct{}, 1),
		done:      make(chan struct{}),
		open:      map[uint64]*Stream{},
		stats:     Stats{KV: cache.AppendStats(nil)},
	}
}

// Submit queues a request, and charges the budget account in ctx for the host memory that the request can
// come to hold. It returns at once, unless that account waits for room. It keeps no reference to the
// request's slices. It fails with a *invalid.FieldError, ErrQueueFull, budget.ErrFull, ctx's cause, or what Err
// returns. When ctx ends, the request is Cancelled and its stream fails with ctx's cause.
func (e *Executor) Submit(ctx context.Context, r Request) (*Stream, error) {
	streams, err := e.SubmitAll(ctx, []Request{r})
	if err != nil {
		return nil, err
	}
	return streams[0], nil
}

// SubmitAll is Submit for one caller's list of requests, of which it queues all or none. The list counts as
// one entry in the queue, and its requests take turns with those of other callers.
func (e *Executor) SubmitAll(ctx context.Context, requests []Request) ([]*Stream, error) {
	for _, r := range requests {
		if err := cmp.Or(e.Check(r), context.Cause(ctx)); err != nil {
			return nil, err
		}
	}
	bytes, err := e.charge(ctx, requests)
	if err != nil {
		return nil, err
	}
	jobs, streams := make([]*job, len(requests)), make([]*Stream, len(requests))
	for i := range requests {
		j := e.newJob(&requests[i])
		if i > 0 {
			j.request.Follow(jobs[i-1].request)
		}
		j.account, j.countsInQueue = budget.Of(ctx), i == len(requests)-1
		jobs[i], streams[i] = j, &j.Stream
	}
	if err := e.enqueue(ctx, jobs, requests); err != nil {
		budget.Of(ctx).Adjust(-bytes)
		return nil, err
	}
	return streams, nil
}

func (e *Executor) enqueue(ctx context.Context, jobs []*job, requests []Request) error {
	// A large request may not fill the queue, so that ordinary requests still find room.
	queueLimit := int(math.Ceil(float64(e.config.MaxQueue) * budget.Of(ctx).Share()))
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil {
		return e.err
	}
	if queueLimit > 0 && e.queueLen >= queueLimit {
		return ErrQueueFull
	}
	for i, j := range jobs {
		e.lastID++
		j.result.Stats.ID, j.releaseAccount = e.lastID, j.account.Hold()
		e.open[e.lastID] = &j.Stream
		e.stats.Queued++
		if j.countsInQueue {
			e.queueLen++
		}
		e.inbox = append(e.inbox, message{job: j})
		j.watch(ctx, requests[i].Deadline)
		e.makeWayFor(j)
	}
	signal(e.wake)
	return nil
}

func (e *Executor) send(m message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.inbox = append(e.inbox, m)
		signal(e.wake)
	}
}

// signal leaves at most one wake-up in a channel, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Stats does not wait for the loop.
func (e *Executor) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.stats
	stats.KV = slices.Clone(stats.KV)
	return stats
}

// Requests lists the open requests by ID.
func (e *Executor) Requests() []RequestStats {
	var list []RequestStats
	for _, s := range e.openStreams() {
		list = append(list, s.Snapshot().Stats)
	}
	slices.SortFunc(list, func(a, b RequestStats) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

func (e *Executor) openStreams() []*Stream {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.open))
}

// Stalled is how long the loop has had work without committing a step. It is 0 when idle.
func (e *Executor) Stalled() time.Duration {
	var drafting time.Duration
	if model := e.config.Speculation.Model; model != nil {
		drafting = model.Stalled()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.busySince.IsZero() {
		return drafting
	}
	return time.Since(e.busySince)
}

// Done is closed when the loop has ended, by Close or by the runner's error.
func (e *Executor) Done() <-chan struct{} { return e.done }

// Err is nil while requests are accepted, and then ErrClosed or the runner's error.
func (e *Executor) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

// Close fails the open requests and waits for the steps in flight. It leaves the runner open.
func (e *Executor) Close() {
	e.refuseAll(ErrClosed)
	<-e.done
}

// Fail ends the loop for a fault that an idle runner cannot report, such as the loss of a rank.
func (e *Executor) Fail(err error) { e.refuseAll(err) }

func (e *Executor) refuseAll(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.err = cmp.Or(e.err, err)
	signal(e.wake)
}
