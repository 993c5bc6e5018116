package world

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/op"
)

// World is the ranks of one model as one process sees them. Rank 0's process leads: it calls Needs
// and Start. Any other calls Follow.
type World struct {
	Layout
	// Identity describes what this process has opened. Ranks that differ in it would hang or give wrong
	// results.
	Identity string

	ctx  context.Context
	fail context.CancelCauseFunc

	members []member
	// Messages between ranks go through wires within one process, and through job under MPI.
	wires wires
	job   *Job
}

// member is a rank as the leader sees it.
type member interface {
	need(op.Config) (Need, error)
	start(context.Context, op.Config) (op.Runner, error)
}

// Need is what a rank will take of its device's memory.
type Need struct {
	op.Footprint
	// Device is equal for the ranks that share their memory.
	Device    string
	FreeBytes int64
}

// New returns a world whose ranks all run in this process or, with a job, one in each of its processes.
func New(layout Layout, job *Job) (*World, error) {
	w := &World{Layout: layout, job: job, members: make([]member, layout.Size())}
	if job == nil {
		w.ctx, w.fail = context.WithCancelCause(context.Background())
		w.wires = newWires(layout.Size())
		return w, nil
	}
	if job.Size != layout.Size() {
		return nil, fmt.Errorf("the launcher started %d processes, and %v takes %d", job.Size, layout, layout.Size())
	}
	w.ctx, w.fail = job.ctx, job.fail
	for rank := range w.members {
		if rank != job.Rank {
			w.members[rank] = &remote{job.conversation(rank), w}
		}
	}
	return w, nil
}

// Ranks lists the ranks of this process, each of which needs an Assign.
func (w *World) Ranks() (ranks []Rank) {
	for index := range w.Size() {
		if w.job == nil || index == w.job.Rank {
			ranks = append(ranks, Rank{w.Layout, index})
		}
	}
	return ranks
}

// Assign gives a rank its program and the device to run it on.
func (w *World) Assign(rank int, program *op.Program, backend op.Backend, device string) {
	var link op.Link = w.job
	if w.job == nil {
		link = &wiredLink{ctx: w.ctx, wires: w.wires, rank: rank}
	}
	w.members[rank] = &local{program, backend, device, link}
}

// Context ends, with the cause, when a rank fails.
func (w *World) Context() context.Context { return w.ctx }

// Needs returns what each device must hold, summed over the ranks that share it. Rank 0's is first.
func (w *World) Needs(config op.Config) ([]Need, error) {
	var needs []Need
	index := map[string]int{}
	for rank, m := range w.members {
		need, err := m.need(config)
		if err != nil {
			return nil, w.blame(rank, err)
		}
		i, shared := index[need.Device]
		if !shared {
			index[need.Device], needs = len(needs), append(needs, need)
			continue
		}
		needs[i].WeightBytes += need.WeightBytes
		needs[i].ScratchBytes += need.ScratchBytes
		for group, bytes := range need.BlockBytes {
			needs[i].BlockBytes[group] += bytes
		}
	}
	return needs, nil
}

// Start compiles all ranks concurrently. With a single rank, it returns that rank's runner unwrapped.
func (w *World) Start(ctx context.Context, config op.Config) (op.Runner, error) {
	if len(w.members) == 1 {
		return w.members[0].start(ctx, config)
	}
	runners := make([]op.Runner, len(w.members))
	group, ctx := errgroup.WithContext(ctx)
	for rank, m := range w.members {
		config := config
		if rank > 0 {
			config.Progress = nil // the ranks load at much the same pace
		}
		group.Go(func() (err error) {
			if runners[rank], err = m.start(ctx, config); err != nil {
				w.fail(w.blame(rank, err))
			}
			return err
		})
	}
	if group.Wait() != nil {
		return nil, errors.Join(context.Cause(w.ctx), closeAll(runners))
	}
	return newRunner(w, runners, config.Slots), nil
}

func (w *World) blame(rank int, err error) error {
	if w.Size() == 1 {
		return err
	}
	return fmt.Errorf("rank %d: %w", rank, err)
}

// closeAll closes the runners concurrently, since a back end may wait for its other ranks.
func closeAll(runners []op.Runner) error {
	var group errgroup.Group
	for _, runner := range runners {
		if runner != nil {
			group.Go(runner.Close)
		}
	}
	return group.Wait()
}

// local is a rank of this process.
type local struct {
	program *op.Program
	backend op.Backend
	device  string
	link    op.Link
}

func (l *local) need(config op.Config) (Need, error) {
	footprint, err := l.backend.Footprint(l.program, config)
	return Need{footprint, l.device, l.backend.Device().FreeBytes}, err
}

func (l *local) start(ctx context.Context, config op.Config) (op.Runner, error) {
	config.Link = l.link
	return l.backend.Compile(ctx, l.program, config)
}
