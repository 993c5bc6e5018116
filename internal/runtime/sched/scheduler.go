// Package sched decides who runs next. It counts tokens, slots and blocks, and writes steps of
// plain numbers. It has no tensor, lock or clock.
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
	groups []op.KVGroup
	cache  *kv.Cache
	// ridge is the policy's, or 0 if no client is held back for being heavy.
	ridge int

	queue queue
	// running is by falling priority, and in the order of admission within one.
	running    []*Request
	freeSlots  []int32
	reserved   []int          // blocks, by group
	places     []adapterPlace // place n is at index n-1
	clients    []*client      // as of the last census
	admissions int
	// contextsNext says whose turn it is under Separate batching.
	contextsNext bool

	// The rest serves the step being built.
	batch  *Batch
	budget int // tokens
	// generating and contexts are the running sequences that can run.
	generating, contexts []*Sequence
	line                 line
	chunks               []chunk
	// plan has the decode rows and the chunks together.
	plan []chunk
}

// Batch is a step with the requests behind it.
type Batch struct {
	Step op.Step
	// Sequences has the owner of each row. The first DecodeRows run a generated token each.
	Sequences  []*Sequence
	DecodeRows int
	// Drafts counts those in all rows.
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

// Start is a request's admission, for the first time or after a pause.
type Start struct {
	Request      *Request
	ReusedTokens int
}

// New returns a scheduler for a runner that was compiled with config, and whose blocks cache counts.
func New(policy Policy, config op.Config, groups []op.KVGroup, cache *kv.Cache) *Scheduler {
	s := &Scheduler{policy: policy, config: config, groups: groups, cache: cache, reserved: make([]int, len(groups))}
	s.places = make([]adapterPlace, config.Adapters)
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
	if s.pauseUntilFit(); lackSlots || len(batch.Preempted) > 0 {
		s.shareSlots()
		lacksSlot := func(q *Sequence) bool { return q.slot == noSlot || !q.ready() }
		s.generating, s.contexts = slices.DeleteFunc(s.generating, lacksSlot), slices.DeleteFunc(s.contexts, lacksSlot)
	}
	// All is planned before any row is written, since a request that starts may take a slot from another.
	if s.policy.Batching != Separate {
		s.planGeneration()
		s.planContexts()
		s.limitHeavyClients()
		s.runGeneration()
		s.runContexts()
		s.noteOccupant()
		return
	}
	if s.contextsNext || len(s.generating) == 0 {
		s.planContexts()
		s.runContexts()
	}
	if s.contextsNext = len(batch.Sequences) == 0; s.contextsNext {
		s.planGeneration()
		s.runGeneration()
	}
}

// review brings the running requests up to date with the last step, and lists what they can run. It
// reports whether any sequence lacks a slot.
func (s *Scheduler) review() (lackSlots bool) {
	s.generating, s.contexts = emptied(s.generating), emptied(s.contexts)
	s.running = slices.DeleteFunc(s.running, func(r *Request) bool {
		for _, q := range slices.Backward(r.live) { // since Stop deletes from it
			s.cache.Advance(&q.table, q.settled())
			r.outdated = r.outdated || q.length() > q.reservedTo
			// Its last row is on its way, so the slot need not idle until that commits.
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
			if pending := q.pending(); pending == 1 && q.computed >= r.promptLen {
				s.generating = append(s.generating, q)
			} else if pending > 0 {
				s.contexts = append(s.contexts, q)
			}
		}
		return false
	})
	return lackSlots
}

func (s *Scheduler) forkIfDue(r *Request) {
	if r.forked || len(r.live) > 1 && r.live[0].pending() > 0 {
		return
	}
	for _, q := range r.live[1:] {
		s.share(q, r.live[0])
	}
	r.forked = true
}

func (s *Scheduler) share(dst, src *Sequence) {
	s.cache.Fork(&dst.table, &src.table)
	dst.computed = src.computed
}

// Branch turns one beam into a copy of another, while their request AwaitsChoice.
func (s *Scheduler) Branch(dst, src *Sequence) {
	s.cache.Advance(&dst.table, dst.settled())
	s.cache.Advance(&src.table, src.settled())
	s.share(dst, src)
	promptLen := dst.Request.promptLen
	dst.Tokens = append(dst.Tokens[:promptLen], src.Tokens[promptLen:]...)
	dst.stale = true
}

// Stop ends a sequence wherever it is, if it has not ended. It may still have a row in flight.
func (s *Scheduler) Stop(q *Sequence) {
	r := q.Request
	i := slices.Index(r.live, q)
	if i < 0 {
		return
	}
	r.live = slices.Delete(r.live, i, i+1)
	if !r.running {
		if len(r.live) == 0 {
			s.queue.remove(r)
		}
		return
	}
	if i == 0 && !r.forked && len(r.live) > 0 {
		s.share(r.live[0], q) // who carries on with the prompt
	}
	s.vacate(q)
	r.outdated = true
	if len(r.live) == 0 {
		s.unreserve(r)
	}
}

func (s *Scheduler) vacate(q *Sequence) {
	s.cache.Advance(&q.table, q.settled())
	s.cache.Release(&q.table)
	s.freeSlot(q)
	q.computed, q.draftedTo, q.held = 0, 0, false
}

func (s *Scheduler) planGeneration() {
	s.generating = slices.Delete(s.generating, min(len(s.generating), s.budget), len(s.generating))
	s.budget -= len(s.generating)
	s.grantDrafts()
}

func (s *Scheduler) runGeneration() {
	for _, q := range s.generating {
		if q.slot == noSlot { // a request that has just started took it
			continue
		}
		s.batch.DecodeRows++
		// Another rank may have sampled the last token, and a step tells a slot all that it lacks or nothing.
		q.untold = q.untold || len(q.Drafts) > 0
		if s.run(q, 1); len(q.Drafts) > 0 {
			s.runDrafts(q)
		}
	}
}

// run adds a row of count tokens to the step.
func (s *Scheduler) run(q *Sequence, count int) {
	r, step := q.Request, &s.batch.Step
	start, end := q.computed, q.computed+count
	if q.stale {
		s.loadAdapter(r)
		step.Setups = append(step.Setups, op.Setup{Slot: q.slot, Tokens: q.Tokens, PromptLen: int32(r.promptLen), Sampling: *q.sampling, Adapter: r.place})
	} else if q.untold {
		step.Tokens = append(step.Tokens, op.Token{Slot: q.slot, Position: int32(start), ID: q.Tokens[start]})
	}
	q.stale, q.untold = false, false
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
	}
	s.batch.Sequences = append(s.batch.Sequences, q)
	q.computed = end
}
