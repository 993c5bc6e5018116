package world

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloft/aloft/internal/op"
)

// runner presents all ranks as one op.Runner. It splits each step into one micro-batch per pipeline stage,
// and every rank runs them all in order. Only the sampler rank knows the sampled tokens, so a micro-batch
// that continues a sequence waits for the one that sampled its last token, and carries that token to the
// other ranks. With two steps in flight, that wait ends as the first stage falls idle, so the stages stay
// busy.
type runner struct {
	world   *World
	runners []op.Runner
	orders  []chan order // by rank
	driving sync.WaitGroup

	inFlight [][]*microBatch // by step
	sampled  []sampled       // by slot
	result   op.Result
	// masks carries the masks of each masked micro-batch to the sampler rank.
	masks chan []op.Mask
}

type microBatch struct {
	op.Step
	// masked replaces Step.Masked and applies only to the sampler rank, so that no other rank waits for
	// masks.
	masked bool
	scores []op.Score
	// done is closed by the last of the ranks.
	unfinished atomic.Int32
	done       chan struct{}
}

// sampled locates a sampled token that has not been sent to all ranks yet. It is zero if there is none.
type sampled struct {
	batch    *microBatch
	score    int
	position int32
}

// order tells a rank to submit a micro-batch, or to wait for all micro-batches up to it. Ranks wait only
// when they must, so that an asynchronous device has its next step before the last has ended.
type order struct {
	batch  *microBatch
	finish bool
}

func newRunner(w *World, runners []op.Runner, slots int) *runner {
	r := &runner{world: w, runners: runners, sampled: make([]sampled, slots), masks: make(chan []op.Mask, op.MaxInFlight*w.PP)}
	for rank := range runners {
		orders := make(chan order, 4*op.MaxInFlight*w.PP)
		r.orders = append(r.orders, orders)
		r.driving.Go(func() {
			if err := r.drive(rank, orders); err != nil {
				w.fail(w.Blame(rank, err))
			}
			for range orders { //nolint:revive // nobody may block on a rank that has failed
			}
		})
	}
	return r
}

// drive is the one user of a rank's runner.
func (r *runner) drive(rank int, orders <-chan order) error {
	var submitted []*microBatch
	finish := func(count int) error {
		for _, batch := range submitted[:count] {
			result, err := r.runners[rank].Wait()
			if err != nil {
				return err
			}
			if rank == r.world.Sampler() {
				batch.keep(result)
			}
			if batch.unfinished.Add(-1) == 0 {
				close(batch.done)
			}
		}
		submitted = slices.Delete(submitted, 0, count)
		return nil
	}
	for o := range orders {
		if o.finish {
			if err := finish(slices.Index(submitted, o.batch) + 1); err != nil {
				return err
			}
			continue
		}
		if err := finish(max(len(submitted)+1-op.MaxInFlight, 0)); err != nil {
			return err
		}
		if err := r.submit(rank, o.batch, func() error { return finish(len(submitted)) }); err != nil {
			return err
		}
		submitted = append(submitted, o.batch)
	}
	return finish(len(submitted))
}

// submit submits a micro-batch to a rank. On the sampler rank, it also waits for the micro-batch's masks.
// The host computes those from the results of earlier micro-batches, so it finishes the earlier ones first.
func (r *runner) submit(rank int, batch *microBatch, finishEarlier func() error) error {
	runner := r.runners[rank]
	if !batch.masked || rank != r.world.Sampler() {
		return runner.Submit(&batch.Step)
	}
	step := batch.Step
	step.Masked = true
	if err := runner.Submit(&step); err != nil {
		return err
	}
	if err := finishEarlier(); err != nil {
		return err
	}
	masks, open := <-r.masks
	if !open {
		masks = make([]op.Mask, step.Scored())
	}
	return runner.Mask(masks)
}

func (b *microBatch) keep(result *op.Result) {
	b.scores = slices.Clone(result.Scores)
	op.DropLogits(result.Scores)
	for i := range b.scores {
		b.scores[i].Top = slices.Clone(b.scores[i].Top)
	}
}

func (r *runner) tell(o order) {
	for _, orders := range r.orders {
		orders <- o
	}
}

func (r *runner) finish(batch *microBatch) error {
	if batch.unfinished.Load() > 0 {
		r.tell(order{batch, true})
	}
	select {
	case <-batch.done:
	case <-r.world.ctx.Done():
	}
	return context.Cause(r.world.ctx) // what was computed while a rank failed cannot be trusted
}

// Submit may wait for earlier steps, but not for this one.
func (r *runner) Submit(step *op.Step) error {
	if len(r.inFlight) == op.MaxInFlight {
		return errors.New("too many steps in flight")
	}
	for _, setup := range step.Setups {
		r.sampled[setup.Slot] = sampled{}
	}
	for _, token := range step.Tokens {
		r.sampled[token.Slot] = sampled{}
	}
	var batches []*microBatch
	for _, part := range splitStep(step, r.world.PP) {
		batch := &microBatch{Step: part, masked: step.Masked, done: make(chan struct{})}
		batch.unfinished.Store(int32(len(r.runners)))
		if err := r.relayTokens(batch); err != nil {
			return err
		}
		r.tell(order{batch, false})
		batches = append(batches, batch)
	}
	r.inFlight = append(r.inFlight, batches)
	return context.Cause(r.world.ctx)
}

// relayTokens adds to a micro-batch the token that each of its slots last sampled, and records where its own
// sampled tokens will be.
func (r *runner) relayTokens(batch *microBatch) error {
	scores := 0
	for _, row := range batch.Rows {
		if last := r.sampled[row.Slot]; last.batch != nil {
			if err := r.finish(last.batch); err != nil {
				return err
			}
			batch.Tokens = append(batch.Tokens, op.Token{Slot: row.Slot, Position: last.position, ID: max(last.batch.scores[last.score].Token, 0)})
		}
		r.sampled[row.Slot] = sampled{}
		if scores += int(row.Scored); row.Sample {
			r.sampled[row.Slot] = sampled{batch, scores - 1, row.Start + row.Count}
		}
	}
	return nil
}

func (r *runner) Mask(masks []op.Mask) error {
	for _, batch := range r.inFlight[len(r.inFlight)-1] {
		scored := batch.Scored()
		r.masks <- masks[:scored]
		masks = masks[scored:]
	}
	return context.Cause(r.world.ctx)
}

func (r *runner) Wait() (*op.Result, error) {
	if len(r.inFlight) == 0 {
		return nil, errors.New("no step in flight")
	}
	r.result.Scores = r.result.Scores[:0]
	for _, batch := range r.inFlight[0] {
		if err := r.finish(batch); err != nil {
			return nil, err
		}
		r.result.Scores = append(r.result.Scores, batch.scores...)
		op.DropLogits(batch.scores)
	}
	r.inFlight = slices.Delete(r.inFlight, 0, 1)
	return &r.result, nil
}

// Stats covers the ranks of this process: the sums of their memory and MoE counts, the longest of
// their busy times, and the ops of the sampler or, if that is elsewhere, of rank 0.
func (r *runner) Stats() (all op.Stats) {
	for rank, runner := range r.runners {
		stats := runner.Stats()
		all.PeakBytes, all.Busy = all.PeakBytes+stats.PeakBytes, max(all.Busy, stats.Busy)
		all.MoELayers, all.ExpertsRead = all.MoELayers+stats.MoELayers, all.ExpertsRead+stats.ExpertsRead
		if rank == 0 || rank == r.world.Sampler() && len(stats.Ops) > 0 {
			all.Ops = stats.Ops
		}
	}
	return all
}

func (r *runner) Close() error {
	for _, orders := range r.orders {
		close(orders)
	}
	close(r.masks)
	r.driving.Wait()
	return closeAll(r.runners)
}
