package sched

import (
	"math"
	"slices"
)

// chunk is the tokens granted to a context in the step being built.
type chunk struct {
	sequence *Sequence
	count    int
}

// line is the contexts that have not been offered tokens in this step: those running and then those
// queued, except that a higher priority goes first. A request is admitted only when its turn comes,
// so it holds no slot or block while it could not use them.
type line struct {
	running []*Sequence
	waiting *Request
	// passed counts the waiting requests that were left in the queue, in parts of wideLookahead.
	passed int
	// The first of them that lacks slots or blocks, the first that lacks blocks, and the first that
	// has no place for its adapter.
	lacksRoom, lacksBlocks, lacksPlace *Request
	// counted says that the census is up to date.
	counted bool
	// beside, if it is set, leaves in line only the requests that it gives way to.
	beside Occupant
}

const anyLength = math.MaxInt

// planContexts shares what is left of the step among contexts.
func (s *Scheduler) planContexts() {
	s.line = line{running: s.contexts, waiting: s.queue.first()}
	if s.policy.Batching == Static || s.policy.Capacity == StaticBatch {
		s.formBatch()
		s.line = line{running: s.contexts}
	}
	for _, q := range s.contexts {
		s.cache.Announce(&q.table)
	}
	s.chunks = emptied(s.chunks)
	s.dealToLightClients()
	if s.policy.Chunking == EqualProgress {
		s.dealEqually()
	} else {
		s.dealInOrder()
	}
	s.line = line{}
}

func (s *Scheduler) runContexts() {
	for _, c := range s.chunks {
		if c.sequence.slot == noSlot { // a request that has just started took it
			continue
		}
		s.run(c.sequence, c.count)
		// A context that shrinks needs fewer blocks around its window.
		c.sequence.Request.outdated = true
	}
}

// formBatch admits all that fits, once the batch before has ended.
func (s *Scheduler) formBatch() {
	if len(s.running) > 0 {
		return
	}
	for r := s.queue.first(); r != nil && r.knowsItsTokens() && len(r.live) <= len(s.freeSlots) && !s.awaitsPlace(r); r = s.queue.first() {
		matched := s.match(r)
		if !s.blocksFit(r, matched) {
			return
		}
		s.admit(r, matched)
		s.contexts = append(s.contexts, r.live[0])
	}
}

// dealToLightClients lets light requests pass the prefill of a heavy client, for up to half of the tokens.
// Otherwise that client could fill the plan, and nobody would be in it to be light beside.
func (s *Scheduler) dealToLightClients() {
	if s.ridge == 0 {
		return
	}
	for _, q := range s.contexts {
		if o := occupantOf(q.Request); o.size > max(s.line.beside.size, heavyRatio*smallestSize) {
			s.line.beside = o
		}
	}
	if s.line.beside == (Occupant{}) {
		return
	}
	for left := s.budget / 2; left > 0; {
		q := s.nextContext(anyLength)
		if q == nil {
			break
		}
		count := min(q.pending(), left)
		s.chunks = append(s.chunks, chunk{q, count})
		left, s.budget = left-count, s.budget-count
	}
	for _, c := range s.chunks {
		s.contexts = slices.DeleteFunc(s.contexts, func(q *Sequence) bool { return q == c.sequence })
	}
	s.line = line{running: s.contexts, waiting: s.queue.first()}
}

// excludes reports whether the line is for lighter requests than r.
func (l *line) excludes(r *Request) bool { return l.beside != Occupant{} && !l.beside.GivesWayTo(r) }

func (s *Scheduler) dealInOrder() {
	left, longest := s.budget, anyLength
	for left > 0 {
		q := s.nextContext(longest)
		if q == nil {
			break
		}
		count := min(q.pending(), left)
		if count < q.pending() && s.policy.Chunking != FirstComeFirstServed {
			count, longest = (left+1)/2, q.pending()/2
		}
		s.chunks = append(s.chunks, chunk{q, count})
		left -= count
	}
	s.topUp(left, anyLength)
}

func (s *Scheduler) dealEqually() {
	left, unit := s.budget, s.config.BlockSize
	for left > 0 {
		q := s.nextContext(anyLength)
		if q == nil {
			break
		}
		count := min(q.pending(), left, unit)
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
		more := min(c.sequence.pending()-c.count, left, most)
		c.count += more
		left -= more
	}
	return left
}

// nextContext returns the next in line that has at most longest tokens to compute, or nil.
func (s *Scheduler) nextContext(longest int) *Sequence {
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
