// Package sched is the continuous batching scheduler. It counts tokens, slots and KV blocks, and describes
// each step in plain numbers. It has no tensor, lock or clock.
package sched

import (
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// Scheduler builds one step after another. It is for one goroutine, except where a method says so.
type Scheduler struct {
	policy Policy
	config op.Config
	cache  *kv.Cache
	// ridge is Policy.Ridge, or 0 if heavy clients are not limited.
	ridge int

	queue queue
	// running is sorted by priority, highest first, and then by order of admission.
	running    []*Request
	freeSlots  []int32
	reserved   []int           // blocks, by group
	loraSlots  []loraSlotState // LoRA slot n is at index n-1
	clients    []*client       // as of the last countClients
	admissions int
	// prefillNext says that the next step is a prefill step, under Separate batching.
	prefillNext bool

	// The remaining fields describe the step being built.
	batch  *Batch
	budget int // tokens
	// lent counts the blocks of each recurrent group that rows hold beyond their reservations.
	lent int
	// decodes and prefills are the running sequences that have tokens to compute.
	decodes, prefills []*Sequence
	line              line
	chunks            []chunk
	// plan has the decode rows and the chunks together.
	plan []chunk
}

// Batch is a step with the requests behind it.
type Batch struct {
	Step op.Step
	// Sequences has the sequence of each row. The first DecodeRows rows are decodes, and the rest prefills.
	Sequences  []*Sequence
	DecodeRows int
	// Drafts counts the draft tokens in all rows.
	Drafts int
	// Preempted requests gave up their slots and blocks, and then those in Started got theirs.
	Preempted []*Request
	Started   []Start
	// Occupant is set for a step that one large client makes long.
	Occupant Occupant
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	b.Step.Reset()
	*b = Batch{Step: b.Step, Sequences: emptied(b.Sequences), Preempted: emptied(b.Preempted), Started: emptied(b.Started)}
}

// emptied is list[:0] without the old entries, which would keep ended requests and their results in memory.
func emptied[T any](list []T) []T {
	clear(list)
	return list[:0]
}

// Start is a request's admission, for the first time or after a preemption.
type Start struct {
	Request      *Request
	ReusedTokens int
}

// New returns a scheduler for a runner that was compiled with config, and whose blocks cache counts.
func New(policy Policy, config op.Config, cache *kv.Cache) *Scheduler {
	s := &Scheduler{policy: policy, config: config, cache: cache, reserved: make([]int, len(config.Blocks))}
	s.loraSlots = make([]loraSlotState, config.Adapters)
	if policy.sharesSteps() {
		s.ridge = policy.Ridge
	}
	for slot := range config.Slots {
		s.freeSlots = append(s.freeSlots, int32(config.Slots-1-slot))
	}
	return s
}

// Add queues a request for which Fits holds.
func (s *Scheduler) Add(r *Request) {
	if !r.follows {
		s.queue.pushBack(r)
	}
}

// Next fills batch with the step to follow those already built. When it has no rows, nothing can
// run until a step commits, a request is added or a sequence resumes. At most one earlier step may
// be uncommitted, and none that has Drafts.
func (s *Scheduler) Next(batch *Batch, now time.Duration) {
	batch.Reset()
	s.batch, s.budget = batch, s.config.MaxTokens
	s.cache.Begin(&batch.Step, now)

	lackSlots := s.review()
	if s.preemptUntilFit(); lackSlots || len(batch.Preempted) > 0 {
		s.distributeSlots()
		lacksSlot := func(q *Sequence) bool { return q.slot == noSlot || !q.ready() }
		s.decodes, s.prefills = slices.DeleteFunc(s.decodes, lacksSlot), slices.DeleteFunc(s.prefills, lacksSlot)
	}
	// The whole step is planned before any row is written, since a new request may take another's slot.
	if s.policy.Batching != Separate {
		s.planDecode()
		s.planPrefill()
		s.limitHeavyClients()
		s.runDecode()
		s.runPrefill()
		s.noteOccupant()
	} else {
		s.alternate()
	}
	s.prepareStates()
}

// alternate builds a step of Separate batching.
func (s *Scheduler) alternate() {
	if s.prefillNext || len(s.decodes) == 0 {
		s.planPrefill()
		s.runPrefill()
	}
	if s.prefillNext = len(s.batch.Sequences) == 0; s.prefillNext {
		s.planDecode()
		s.runDecode()
	}
}

// review brings the running requests up to date with the last step, and lists what they can run. It
// reports whether any sequence lacks a slot.
func (s *Scheduler) review() (lackSlots bool) {
	s.decodes, s.prefills = emptied(s.decodes), emptied(s.prefills)
	s.running = slices.DeleteFunc(s.running, func(r *Request) bool {
		for _, q := range slices.Backward(r.live) { // since Stop deletes from it
			if s.settle(q); q.drafting {
				q.drafting, q.replaying, r.outdated = false, q.pending() > 1, true
			}
			r.outdated = r.outdated || q.length() > q.reservedTo
			// The sequence's last row is in flight, so its slot can be reused before that row commits.
			if q.computed == r.maxPositions && !r.beams {
				s.Stop(q)
			}
		}
		if len(r.live) == 0 {
			return true
		}
		s.forkIfDue(r)
		if r.outdated {
			s.reserve(r)
		}
		for _, q := range r.live {
			lackSlots = lackSlots || q.slot == noSlot
			if pending := q.pending(); pending == 1 && q.computed >= r.promptLen || q.replaying {
				s.decodes = append(s.decodes, q)
			} else if pending > 0 {
				s.prefills = append(s.prefills, q)
			}
		}
		return false
	})
	return lackSlots
}

func (s *Scheduler) forkIfDue(r *Request) {
	if len(r.live) == 1 || !r.awaitsFork() || r.live[0].pending() > 0 {
		return
	}
	for _, q := range r.live[1:] {
		s.shareBlocks(q, r.live[0])
		q.become(needsSetup)
	}
}

func (s *Scheduler) shareBlocks(dst, src *Sequence) {
	s.settle(dst)
	s.settle(src)
	s.cache.Fork(&dst.table, &src.table)
	dst.computed = src.computed
}

// Branch turns one beam into a copy of another, while their request AwaitsChoice.
func (s *Scheduler) Branch(dst, src *Sequence) {
	s.shareBlocks(dst, src)
	promptLen := dst.Request.promptLen
	dst.Tokens = append(dst.Tokens[:promptLen], src.Tokens[promptLen:]...)
	dst.invalidateSlot()
}

// Stop ends a sequence wherever it is, if it has not ended. It may still have a row in flight.
func (s *Scheduler) Stop(q *Sequence) {
	if q.state == stopped {
		return
	}
	r := q.Request
	i := slices.Index(r.live, q)
	r.live = slices.Delete(r.live, i, i+1)
	if q.state == waiting {
		if q.become(stopped); len(r.live) == 0 {
			s.queue.remove(r)
		}
		return
	}
	if i == 0 && len(r.live) > 0 && r.awaitsFork() {
		s.shareBlocks(r.live[0], q) // the next sequence continues the prefill
		r.live[0].become(needsSetup)
	}
	s.vacate(q, stopped)
	r.outdated = true
	if len(r.live) == 0 {
		s.unreserve(r)
	}
}

// vacate takes away a sequence's blocks and slot.
func (s *Scheduler) vacate(q *Sequence, next state) {
	s.settle(q)
	s.cache.Release(&q.table)
	s.freeSlot(q)
	q.computed, q.preparedTo, q.drafting, q.replaying = 0, 0, false, false
	q.become(next)
}

func (s *Scheduler) planDecode() {
	for i, q := range s.decodes {
		if s.budget == 0 {
			s.decodes = slices.Delete(s.decodes, i, len(s.decodes))
			break
		}
		if q.granted = 1; q.replaying {
			q.granted = min(q.pending(), s.budget)
		}
		s.budget -= q.granted
	}
	s.grantDrafts()
}

func (s *Scheduler) runDecode() {
	for _, q := range s.decodes {
		if q.slot == noSlot { // a request that has just started took it
			continue
		}
		s.batch.DecodeRows++
		// Another rank may have sampled the last token. A step must give a slot either all the tokens that
		// it lacks or none, so the last token is sent with the drafts.
		if len(q.Drafts) > 0 && q.state == inSync {
			q.become(needsToken)
		}
		if s.run(q, q.granted); len(q.Drafts) > 0 {
			s.runDrafts(q)
		}
	}
}

// run adds a row of count tokens to the step.
func (s *Scheduler) run(q *Sequence, count int) {
	r, step := q.Request, &s.batch.Step
	start, end := q.computed, q.computed+count
	if q.slot == noSlot || count < 1 || end > q.length() {
		panic("sched: a row has no slot, no tokens, or tokens that are not known")
	}
	switch q.state {
	case inSync:
	case needsSetup:
		q.become(inSync)
		s.loadAdapter(r)
		step.Setups = append(step.Setups, op.Setup{Slot: q.slot, Tokens: q.Tokens, PromptLen: int32(r.promptLen), Sampling: *q.sampling, Adapter: r.loraSlot})
	case needsToken:
		q.become(inSync)
		step.Tokens = append(step.Tokens, op.Token{Slot: q.slot, Position: int32(len(q.Tokens) - 1), ID: q.Tokens[len(q.Tokens)-1]})
	default:
		panic("sched: a row was built for a sequence that is " + q.state.String())
	}
	s.cache.Prepare(&q.table, q.slot, start, end)

	step.Rows = append(step.Rows, op.Row{}) // filled in place: copying a fresh row stalls the processor
	row := &step.Rows[len(step.Rows)-1]
	row.Slot, row.Start, row.Count = q.slot, int32(start), int32(count)
	if scoredTo := min(end, r.promptLen-1); scoredTo > r.unscored {
		row.Scored, r.unscored = int32(scoredTo-r.unscored), scoredTo
	}
	if end == q.length() {
		row.Scored++
		row.Sample = true
		q.inFlight++
		q.replaying = false
	}
	s.batch.Sequences = append(s.batch.Sequences, q)
	q.computed = end
}
