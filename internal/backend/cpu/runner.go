package cpu

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/op"
)

// runner executes a machine's steps on a goroutine of its own, as a device would.
type runner struct {
	*machine
	flights           [op.MaxInFlight]flight
	submitted, waited int
	queued, done      chan *flight
	running           sync.WaitGroup

	statsLock sync.Mutex
	stats     op.Stats
}

// flight is a step from its Submit to its Wait.
type flight struct {
	step      *op.Step
	result    op.Result
	err       error
	busy      time.Duration
	expertUse expertUse
}

func newRunner(m *machine) *runner {
	r := &runner{machine: m, queued: make(chan *flight, op.MaxInFlight), done: make(chan *flight, op.MaxInFlight)}
	r.masks.arrivals = make(chan []op.Mask, op.MaxInFlight)
	r.running.Go(func() {
		var err error
		for f := range r.queued {
			start := time.Now()
			if r.masks.expect(f.step); err == nil {
				err = r.execute(f.step, &f.result)
			}
			r.masks.await() // even if they were not used, or a later step would receive them
			f.err, f.busy = err, time.Since(start)
			f.expertUse, r.expertUse = r.expertUse, expertUse{}
			r.done <- f
			// The workers may occupy every processor. Yielding lets Wait return now, and not after the next
			// step.
			runtime.Gosched()
		}
	})
	return r
}

func (r *runner) Submit(step *op.Step) error {
	if r.submitted-r.waited == op.MaxInFlight {
		return errors.New("too many steps in flight")
	}
	f := &r.flights[r.submitted%op.MaxInFlight]
	r.submitted++
	f.step = step
	r.abandoned.Store(false)
	r.queued <- f
	return nil
}

func (r *runner) Mask(masks []op.Mask) error {
	r.masks.arrivals <- masks
	return nil
}

func (r *runner) Abandon() { r.abandoned.Store(true) }

func (r *runner) Wait() (*op.Result, error) {
	if r.submitted == r.waited {
		return nil, errors.New("no step in flight")
	}
	f := <-r.done
	r.waited++
	if f.err != nil {
		return nil, f.err
	}
	r.statsLock.Lock()
	defer r.statsLock.Unlock()
	r.stats.Busy += f.busy
	r.stats.MoELayers += f.expertUse.layers
	r.stats.ExpertsRead += f.expertUse.experts
	return &f.result, nil
}

func (r *runner) Stats() op.Stats {
	r.statsLock.Lock()
	defer r.statsLock.Unlock()
	stats := r.stats
	stats.Ops = slices.Clone(stats.Ops)
	stats.PeakBytes = int64(r.weightMemory.size + r.scratchMemory.size + r.slotMemory.size)
	for _, c := range r.caches {
		stats.PeakBytes += c.touchedBytes.Load()
	}
	return stats
}

func (r *runner) Close() error {
	close(r.queued)
	close(r.masks.arrivals)
	r.running.Wait()
	return r.close()
}

func (r *runner) execute(step *op.Step, result *op.Result) error {
	for _, load := range step.Loads {
		if err := r.loadAdapter(load); err != nil {
			return err
		}
	}
	for _, move := range step.Moves {
		r.caches[move.Group].move(move)
	}
	for i := range step.Setups {
		if err := r.setUp(&step.Setups[i]); err != nil {
			return err
		}
	}
	for _, token := range step.Tokens {
		r.slots[token.Slot].tokens[token.Position] = token.ID
	}
	for _, mapping := range step.Mappings {
		r.slots[mapping.Slot].tables[mapping.Group][mapping.Index] = mapping.Block
		r.caches[mapping.Group].touch(&r.caches[mapping.Group].device, mapping.Block)
	}
	for range r.pass.split(step.Rows, result) {
		for _, e := range r.embeds {
			if err := e.check(); err != nil {
				return err
			}
		}
		for _, n := range r.nodes {
			if r.config.Profile {
				r.profile(n)
			} else {
				n.run()
			}
			if result.Abandoned = r.abandoned.Load(); result.Abandoned {
				return nil
			}
		}
	}
	return r.linkErr
}

func (r *runner) profile(n node) {
	start := time.Now()
	n.run()
	elapsed := time.Since(start)
	bytes, flops := n.cost()

	r.statsLock.Lock()
	defer r.statsLock.Unlock()
	r.stats.Record(op.OpStats{Name: n.name(), Time: elapsed, Bytes: int64(bytes), FLOPs: int64(flops)})
}
