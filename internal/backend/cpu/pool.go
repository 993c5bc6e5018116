package cpu

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// task does the items [from, to). No two tasks of one job run as the same worker at once.
type task func(worker, from, to int)

// grain is a job's grain size: the bounds on how many items a worker claims at a time. Between the bounds,
// claims are multiples of least, and shrink as a job nears its end so that the workers finish together.
type grain struct{ least, most uint16 }

var oneByOne = grain{1, 1}

// atLeast returns a grain with no upper bound, which suits items that all cost the same.
func atLeast(items int) grain {
	return grain{uint16(min(max(items, 1), math.MaxUint16)), math.MaxUint16}
}

// pool runs one job at a time. The caller is worker 0, and the others join in by claiming items
// from a counter, so a worker that wakes late stalls nobody.
type pool struct {
	threads int
	turn    sync.Mutex // held for a whole job
	task    task
	items   int

	// offer holds the number of unclaimed items, and the job's grain in its upper half. A worker needs
	// nothing else to make a claim, so one that has slept through jobs cannot make a stale one.
	offer      atomic.Uint64
	unfinished atomic.Int64
	closed     atomic.Bool

	offered, finished signal
	workers           sync.WaitGroup
}

func newPool(threads int) *pool {
	p := &pool{threads: threads}
	p.offered.init(func() bool { return uint32(p.offer.Load()) > 0 || p.closed.Load() })
	p.finished.init(func() bool { return p.unfinished.Load() == 0 })
	for worker := 1; worker < threads; worker++ {
		p.workers.Go(func() {
			for p.offered.await(); !p.closed.Load(); p.offered.await() {
				p.work(worker)
			}
		})
	}
	return p
}

// run returns when t has done all items.
func (p *pool) run(t task, items int, s grain) {
	if items == 0 {
		return
	}
	if items <= int(s.least) || p.threads == 1 {
		t(0, 0, items)
		return
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	p.task, p.items = t, items
	p.unfinished.Store(int64(items))
	p.offer.Store(uint64(s.most)<<48 | uint64(s.least)<<32 | uint64(items))
	p.offered.notify()
	p.work(0)
	p.finished.await()
	p.task = nil
}

func (p *pool) work(worker int) {
	for {
		offer := p.offer.Load()
		unclaimed, least, most := int(uint32(offer)), int(uint16(offer>>32)), int(offer>>48)
		if unclaimed == 0 {
			return
		}
		claim := min(max(unclaimed/(2*p.threads*least), 1)*least, most, unclaimed)
		if !p.offer.CompareAndSwap(offer, offer-uint64(claim)) {
			continue
		}
		from := p.items - unclaimed
		p.task(worker, from, from+claim)
		if p.unfinished.Add(int64(-claim)) == 0 {
			p.finished.notify()
		}
	}
}

func (p *pool) close() {
	p.closed.Store(true)
	p.offered.notify()
	p.workers.Wait()
}

const (
	// spinTime covers the gaps between a step's jobs, which are shorter than it takes to wake a thread.
	spinTime = 200 * time.Microsecond
	// yieldTime is how often a spinning worker yields, so that other goroutines can use its processor.
	yieldTime = 10 * time.Microsecond
)

// signal waits for a condition on atomic variables, first spinning and then asleep.
type signal struct {
	holds    func() bool
	sleepers atomic.Int32
	wake     sync.Cond
}

func (s *signal) init(holds func() bool) { s.holds, s.wake.L = holds, new(sync.Mutex) }

func (s *signal) await() {
	for range spinTime / yieldTime {
		for start := time.Now(); time.Since(start) < yieldTime; {
			if s.holds() {
				return
			}
		}
		runtime.Gosched()
	}
	s.wake.L.Lock()
	defer s.wake.L.Unlock()
	s.sleepers.Add(1)
	for !s.holds() {
		s.wake.Wait()
	}
	s.sleepers.Add(-1)
}

// notify must be called after any change that may have made the condition true.
func (s *signal) notify() {
	if s.sleepers.Load() > 0 {
		s.wake.L.Lock()
		s.wake.Broadcast()
		s.wake.L.Unlock()
	}
}
