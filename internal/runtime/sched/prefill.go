package sched

import (
	"math"
	"slices"
)

// chunk is the tokens granted to one sequence in the step being built: one chunk of a chunked prefill.
type chunk struct {
	sequence *Sequence
	count    int
}

// line iterates over the prefills that have not been offered tokens in this step: first the running ones and
// then the queued ones, except that a higher priority goes first. A request is admitted only when its turn
// comes, so it holds no slot or block before it can use them.
type line struct {
	running []*Sequence
	waiting *Request
	// passed counts the waiting requests that were skipped, weighted so that the scan ends at wideLookahead.
	passed int
	// These are the first skipped request that lacks slots or blocks, the first that lacks blocks, and the
	// first that lacks a LoRA slot.
	lacksRoom, lacksBlocks, lacksLoRASlot *Request
	// counted says that the results of countClients are up to date.
	counted bool
	// beside, if it is set, restricts the line to the requests that are light compared with that client.
	beside Occupant
}

const anyLength = math.MaxInt

// planPrefill divides the rest of the step's token budget among prefills.
func (s *Scheduler) planPrefill() {
	s.line = line{running: s.prefills, waiting: s.queue.first()}
	if s.policy.Batching == Static || s.policy.Capacity == StaticBatch {
		s.formBatch()
		s.line = line{running: s.prefills}
	}
	for _, q := range s.prefills {
		s.cache.Announce(&q.table)
	}
	s.chunks = emptied(s.chunks)
	s.grantToLightClients()
	if s.policy.Chunking == EqualProgress {
		s.grantEqually()
	} else {
		s.grantInOrder()
	}
	s.line = line{}
}

func (s *Scheduler) runPrefill() {
	for _, c := range s.chunks {
		if c.sequence.slot == noSlot { // a request that has just started took it
			continue
		}
		q := c.sequence
		if end := q.computed + c.count; c.count < q.pending() {
			c.count = s.cache.ChunkEnd(&q.table, q.computed, end) - q.computed
		} else { // a waiting request may have asked for a snapshot since the chunk was granted
			c.count = s.chunkRoom(q)
		}
		s.run(q, c.count)
		// With fewer tokens left to prefill, a sliding window needs fewer blocks, so reserve again.
		q.Request.outdated = true
	}
}

// formBatch is static batching: once the previous batch has ended, it admits all the requests that fit.
func (s *Scheduler) formBatch() {
	if len(s.running) > 0 {
		return
	}
	for r := s.queue.first(); r != nil && r.knowsItsTokens() && len(r.live) <= len(s.freeSlots) && !s.awaitsLoRASlot(r); r = s.queue.first() {
		matched := s.match(r)
		if !s.blocksFit(r, matched) {
			return
		}
		s.admit(r, matched)
		s.prefills = append(s.prefills, r.live[0])
	}
}

// grantToLightClients lets light requests pass a heavy client's prefill, for up to half of the token budget.
// Otherwise the heavy client could fill the plan alone, and limitHeavyClients would find no light client in
// it to protect.
func (s *Scheduler) grantToLightClients() {
	if s.ridge == 0 {
		return
	}
	for _, q := range s.prefills {
		if o := occupantOf(q.Request); o.size > max(s.line.beside.size, heavyRatio*smallestSize) {
			s.line.beside = o
		}
	}
	if s.line.beside == (Occupant{}) {
		return
	}
	for left := s.budget / 2; left > 0; {
		q := s.nextPrefill(anyLength)
		if q == nil {
			break
		}
		count := min(s.chunkRoom(q), left)
		s.chunks = append(s.chunks, chunk{q, count})
		left, s.budget = left-count, s.budget-count
	}
	for _, c := range s.chunks {
		s.prefills = slices.DeleteFunc(s.prefills, func(q *Sequence) bool { return q == c.sequence })
	}
	s.line = line{running: s.prefills, waiting: s.queue.first()}
}

// excludes reports whether the line is restricted to requests lighter than r.
func (l *line) excludes(r *Request) bool { return l.beside != Occupant{} && !l.beside.GivesWayTo(r) }

func (s *Scheduler) grantInOrder() {
	left, longest := s.budget, anyLength
	for left > 0 {
		q := s.nextPrefill(longest)
		if q == nil {
			break
		}
		count := min(s.chunkRoom(q), left)
		if count < s.chunkRoom(q) && s.policy.Chunking != FirstComeFirstServed {
			count, longest = (left+1)/2, q.pending()/2
		}
		s.chunks = append(s.chunks, chunk{q, count})
		left -= count
	}
	s.topUp(left, anyLength)
}

func (s *Scheduler) grantEqually() {
	left, unit := s.budget, s.config.BlockSize
	for left > 0 {
		q := s.nextPrefill(anyLength)
		if q == nil {
			break
		}
		count := min(s.chunkRoom(q), left, unit)
		s.chunks = append(s.chunks, chunk{q, count})
		left -= count
	}
	for before := 0; left != before; {
		before, left = left, s.topUp(left, unit)
	}
}

// topUp grants each chunk in turn up to most more of the tokens left, and returns the rest.
func (s *Scheduler) topUp(left, most int) int {
	for i := range s.chunks {
		c := &s.chunks[i]
		more := max(min(s.chunkRoom(c.sequence)-c.count, left, most), 0)
		c.count += more
		left -= more
	}
	return left
}

// nextPrefill returns the next sequence in line that has at most longest tokens to compute, or nil. It
// admits a waiting request when it reaches one that can start.
func (s *Scheduler) nextPrefill(longest int) *Sequence {
	l := &s.line
	for len(l.running) > 0 || l.waiting != nil {
		if len(l.running) > 0 && (l.waiting == nil || l.running[0].Request.priority >= l.waiting.priority) {
			q := l.running[0]
			if l.running = l.running[1:]; q.pending() <= longest && !l.excludes(q.Request) {
				return q
			}
			continue
		}
		r := l.waiting
		next, follower := s.queue.after(r), r.follower
		switch verdict, matched := s.judge(r, longest); verdict {
		case start:
			s.admit(r, matched)
			if follower != nil && follower.queued != nil && (next == nil || next.priority < follower.priority) {
				next = follower // which has just joined the queue, ahead of next
			}
			l.waiting = next
			s.cache.Announce(&r.live[0].table)
			return r.live[0]
		case passWide:
			l.passed++
		case pass:
			l.passed += wideLookahead / lookahead
		case endLine:
			next = nil
		}
		if l.waiting = next; l.passed >= wideLookahead {
			l.waiting = nil
		}
	}
	return nil
}
