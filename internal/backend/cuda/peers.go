package cuda

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

const (
	// ncclReserveBytes is left for the buffers of two communicators, which NCCL allocates.
	ncclReserveBytes = 1 << 30
	ncclPollInterval = 500 * time.Millisecond
)

// peers is a runner's way to the other ranks: NCCL or, since that refuses ranks that share a GPU,
// copies on that GPU, or as a last resort host memory.
type peers struct {
	all, tensorGroup *cu.Communicator
	watching         errgroup.Group

	// healthy ends when a rank or NCCL fails. It is nil for a lone rank.
	healthy context.Context
	fail    context.CancelCauseFunc

	sameGPU *sameGPU

	host    *op.HostCollective
	out, in []byte
}

func (p *peers) sharesGPU() bool { return p.sameGPU != nil || p.host != nil }

// meetPeers returns when all ranks have called it. It needs no weights, and goes before them so that a
// fault of NCCL, its network or /dev/shm shows in the first seconds.
func (r *runner) meetPeers() error {
	place, config := r.plan.placement, &r.plan.config
	if place.Ranks <= 1 {
		return nil
	}
	r.pass.peers.healthy, r.pass.peers.fail = context.WithCancelCause(config.Link.Context())
	uuid, err := r.device.UUID()
	if err != nil {
		return err
	}
	// NCCL takes processes with different host ids for different machines, even on one GPU.
	gpu := sha256.Sum256(append(uuid[:], os.Getenv("NCCL_HOSTID")...))
	gpus, err := tellAll(config.Link, place.Ranks, gpu[:])
	if err != nil {
		return err
	}
	processes, err := tellAll(config.Link, place.Ranks, []byte(processToken))
	switch {
	case err != nil:
		return err
	case distinct(gpus) == place.Ranks:
		return r.joinNCCL()
	case distinct(gpus) == 1 && distinct(processes) == 1 && place.Ranks <= maxSameGPURanks:
		r.pass.peers.sameGPU = newSameGPU(r.pass.stream, place.Ranks)
	default:
		r.pass.peers.host = &op.HostCollective{Link: config.Link, Placement: place, DType: config.DType}
	}
	return nil
}

// awaitPeers keeps a rank from queueing collectives while another still loads: that one's
// allocations could wait for them.
func (r *runner) awaitPeers() (err error) {
	if ranks := r.plan.placement.Ranks; ranks > 1 {
		_, err = tellAll(r.plan.config.Link, ranks, []byte{0})
	}
	return err
}

// processToken tells processes apart, which their ids do not across containers.
var processToken = rand.Text()

func distinct(names []string) int { return len(slices.Compact(slices.Sorted(slices.Values(names)))) }

// tellAll returns every rank's data, which are of one length.
func tellAll(link op.Link, ranks int, data []byte) (all []string, err error) {
	var sends, receives []op.Message
	for rank := range ranks {
		sends = append(sends, op.Message{Rank: rank, Data: data})
		receives = append(receives, op.Message{Rank: rank, Data: make([]byte, len(data))})
	}
	if err := link.Exchange(sends, receives); err != nil {
		return nil, err
	}
	for _, message := range receives {
		all = append(all, string(message.Data))
	}
	return all, nil
}

func (r *runner) joinNCCL() error {
	p, place, config := &r.pass.peers, r.plan.placement, &r.plan.config
	if config.Deterministic && len(place.TensorGroup) > 2 {
		return invalid.Deterministic.Errorf("takes a %v of at most 2, not %d: NCCL orders a longer sum by its size", invalid.TPSize, len(place.TensorGroup))
	}
	nccl, err := r.device.OpenNCCL()
	var id cu.NCCLID
	if err == nil && place.Rank == 0 {
		id, err = nccl.NewID()
	}
	if err != nil {
		return err
	}
	ids, err := tellAll(config.Link, place.Ranks, cu.Bytes(id.Words[:]))
	if err != nil {
		return err
	}
	copy(cu.Bytes(id.Words[:]), ids[0])
	p.all, err = r.unlessPeersFail(func() (*cu.Communicator, error) { return nccl.Join(id, place.Rank, place.Ranks) })
	if all := p.all; err == nil && len(place.TensorGroup) > 1 {
		p.tensorGroup, err = r.unlessPeersFail(func() (*cu.Communicator, error) { return all.Split(place.TensorGroup[0], place.Rank) })
	}
	if err != nil {
		return err // an abort could free what an abandoned call still uses
	}
	p.watching.Go(func() error { return p.watchNCCL(r.device) })
	// NCCL connects and allocates at the first use of each algorithm, which it chooses by size. That
	// must happen neither inside a graph nor once requests run.
	for _, tokens := range []int{r.plan.maxRows(), 1} {
		r.pass.rows = [op.RowSets]int{tokens, tokens, place.OwnTokens(tokens)}
		for _, c := range r.plan.firstCollectives() {
			c.launch(&r.pass)
		}
	}
	return r.pass.stream.Wait()
}

// unlessPeersFail abandons join when another rank fails: NCCL would wait for that rank for ever.
func (r *runner) unlessPeersFail(join func() (*cu.Communicator, error)) (*cu.Communicator, error) {
	var joined *cu.Communicator
	done, world := make(chan error, 1), r.pass.peers.healthy
	go func() {
		done <- r.device.Do(func() (err error) {
			joined, err = join()
			return err
		})
	}()
	select {
	case err := <-done:
		return joined, err
	case <-world.Done():
		return nil, context.Cause(world)
	}
}

// watchNCCL aborts the communicators after any failure, since a kernel that waits for a lost rank
// would hold the stream for ever. NCCL tells of a broken connection only when it is asked.
func (p *peers) watchNCCL(device *cu.Device) error {
	for poll := time.Tick(ncclPollInterval); p.healthy.Err() == nil; {
		select {
		case <-p.healthy.Done():
		case <-poll:
			if err := cmp.Or(p.all.Fault(), p.tensorGroup.Fault()); err != nil {
				p.fail(err)
			}
		}
	}
	// An abort may wait for the other communicator's kernel, so the two run side by side.
	var aborts errgroup.Group
	for _, c := range []*cu.Communicator{p.tensorGroup, p.all} {
		aborts.Go(func() error { return device.Do(c.Abort) })
	}
	return aborts.Wait()
}

// poll fails the stream after any failure: an aborted collective ends as if it had worked.
func (p *peers) poll(stream *cu.Stream) {
	if p.healthy != nil {
		stream.Fail(context.Cause(p.healthy))
	}
}

// firstCollectives returns the first of each kind, in order.
func (p *plan) firstCollectives() (first []*collective) {
	for _, c := range p.collectives {
		if !slices.ContainsFunc(first, func(earlier *collective) bool { return earlier.Kind == c.Kind }) {
			first = append(first, c)
		}
	}
	return first
}

// close follows the end of the stream's work and of its graphs.
func (p *peers) close() error {
	if p.fail != nil {
		p.fail(nil)
	}
	return p.watching.Wait()
}
