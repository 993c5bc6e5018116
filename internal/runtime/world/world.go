package world

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/op"
)

// World is the ranks of one model as one process sees them. Rank 0's process leads: it calls Peers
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
	start(context.Context, op.Config) (op.Runner, error)
}

// Device is the memory of the device that a rank runs on.
type Device struct {
	// ID is equal for the ranks that share their memory, on whatever machine they are.
	ID                    string
	TotalBytes, FreeBytes int64
}

// DeviceOf describes a back end's device as it is now.
func DeviceOf(backend op.Backend) (Device, error) {
	host, err := os.Hostname()
	device := backend.Device()
	return Device{fmt.Sprint(host, device.UUID), device.TotalBytes, device.FreeBytes}, err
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
func (w *World) Assign(rank int, program *op.Model, backend op.Backend) {
	var link op.Link = w.job
	if w.job == nil {
		link = &wiredLink{ctx: w.ctx, wires: w.wires, rank: rank}
	}
	w.members[rank] = &local{program, backend, link}
}

// Context ends, with the cause, when a rank fails.
func (w *World) Context() context.Context { return w.ctx }

// Peer is a rank in another process.
type Peer struct {
	Index  int
	Device Device
	// Footprint asks the rank what its program would take.
	Footprint func(op.Config) (op.Footprint, error)
}

// Peers waits for every other process to describe its device, and refuses one with another Identity.
func (w *World) Peers() (peers []Peer, _ error) {
	for rank, m := range w.members {
		r, isRemote := m.(*remote)
		if !isRemote {
			continue
		}
		device, err := r.describe()
		if err != nil {
			return nil, w.Blame(rank, err)
		}
		peers = append(peers, Peer{rank, device, r.footprint})
	}
	return peers, nil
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
				w.fail(w.Blame(rank, err))
			}
			return err
		})
	}
	if group.Wait() != nil {
		return nil, errors.Join(context.Cause(w.ctx), closeAll(runners))
	}
	return newRunner(w, runners, config.Slots), nil
}

// Blame names the rank that an error came from, if there are several.
func (w *World) Blame(rank int, err error) error {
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
	program *op.Model
	backend op.Backend
	link    op.Link
}

func (l *local) start(ctx context.Context, config op.Config) (op.Runner, error) {
	config.Link = l.link
	return l.backend.Compile(ctx, l.program, config)
}
