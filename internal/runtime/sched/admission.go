package sched

import (
	"cmp"
	"slices"
)

// Later requests may pass a waiting request that lacks slots or blocks, but only while it would have to wait
// anyway: while the requests that started before it was first turned away hold what it needs. Those all end,
// so it cannot starve.

// A step skips a bounded number of waiting requests, so its cost does not depend on the queue's length. A
// request that lacks slots is skipped without a prefix cache lookup, which is cheaper, so wideLookahead
// bounds those and lookahead bounds the others.
const (
	lookahead     = 32
	wideLookahead = 8 * lookahead
)

// verdict is what a step does with a waiting request.
type verdict int

const (
	start verdict = iota
	passWide
	pass
	endLine
)

// turnAway notes when a request first lacked room.
func (s *Scheduler) turnAway(r *Request) { r.turnedAway = cmp.Or(r.turnedAway, s.admissions+1) }

// passed reports whether r started after a waiting request was first turned away.
func (r *Request) passed(waiting *Request) bool {
	return waiting.turnedAway > 0 && r.admission >= waiting.turnedAway
}

// judge decides whether the next waiting request starts in this step. If so, it also returns how many of its
// tokens hit the prefix cache. A request with more than longest tokens to compute is skipped.
func (s *Scheduler) judge(r *Request, longest int) (_ verdict, matched int) {
	l := &s.line
	if !r.knowsItsTokens() || l.lacksRoom != nil && l.lacksRoom.priority > r.priority {
		return endLine, 0
	}
	if l.excludes(r) {
		return passWide, 0
	}
	if len(s.freeSlots) == 0 {
		if !l.counted {
			s.countClients()
		}
		if l.counted = true; !s.earnsSlot(r) {
			if l.lacksRoom == nil {
				l.lacksRoom = r
				s.turnAway(r)
			}
			if len(s.clients) >= s.config.Slots { // no client has a slot to spare
				return endLine, 0
			}
			return passWide, 0
		}
	}
	matched = s.match(r)
	if s.awaitsLoRASlot(r) || s.soonCached(r, matched) || len(r.live[0].Tokens)-matched > longest {
		return pass, 0
	}
	if s.blocksFit(r, matched) {
		if l.lacksBlocks != nil && !s.muchSmaller(r, l.lacksBlocks) {
			return pass, 0
		}
		return start, matched
	}
	if l.lacksBlocks == nil {
		l.lacksRoom, l.lacksBlocks = cmp.Or(l.lacksRoom, r), r
		if s.turnAway(r); s.fitsButForPassers(r) {
			return endLine, 0
		}
	}
	return pass, 0
}

// knowsItsTokens reports whether the host knows all of a waiting request's tokens. A preempted request may
// still have a sampled token in flight.
func (r *Request) knowsItsTokens() bool {
	return !slices.ContainsFunc(r.live, func(q *Sequence) bool { return q.inFlight > 0 })
}

// reusable is how many tokens of a waiting request may come from the prefix cache. That excludes the tokens
// that need a Score, and those after the point where its sequences fork.
func reusable(r *Request) int {
	if len(r.live) > 1 || r.unscored < r.promptLen-1 {
		return r.unscored
	}
	return len(r.live[0].Tokens) - 1
}

func (s *Scheduler) match(r *Request) int {
	return s.cache.Match(&r.live[0].table, r.live[0].Tokens, reusable(r))
}

// soonCached reports whether a running prefill is about to compute the next block that r needs. If r can
// resume only from a snapshot, it has that prefill take one.
func (s *Scheduler) soonCached(r *Request, matched int) bool {
	return s.cache.Await(&r.live[0].table, matched, reusable(r))
}

// blocksFit reports whether every pool can spare the reservation of a waiting request.
func (s *Scheduler) blocksFit(r *Request, matched int) bool {
	demand := s.demand(r, matched)
	for g := range s.reserved {
		if borrowed, growth := s.cache.Loan(&r.live[0].table, g, matched); s.cache.Need(g, demand)-borrowed+growth > s.spare(g) {
			return false
		}
	}
	return true
}

// muchSmaller reports whether r needs at most half the blocks of another waiting request. Only such a
// request may pass, so requests of similar sizes keep their order, and the last spare blocks are left for
// running requests that are growing.
func (s *Scheduler) muchSmaller(r, than *Request) bool {
	small, large, difference := s.demand(r, 0), s.demand(than, 0), 0
	for g := range s.reserved {
		difference += s.cache.Need(g, large) - 2*s.cache.Need(g, small)
	}
	return difference >= 0
}

// fitsButForPassers reports whether a waiting request would have its blocks if no other had passed it.
func (s *Scheduler) fitsButForPassers(r *Request) bool {
	demand := s.demand(r, 0)
	for g := range s.reserved {
		spare := s.spare(g)
		for _, other := range s.running {
			if other.passed(r) {
				spare += other.reserved[g] + s.cache.Borrows(g, other.reused)
			}
		}
		if s.cache.Need(g, demand) > spare {
			return false
		}
	}
	return true
}

// admit starts a waiting request, reusing its matched tokens from the prefix cache. The caller has checked
// that it can have its blocks, a LoRA slot and one sequence slot, either free or by earnsSlot. Its other
// sequences take whatever slots are free.
func (s *Scheduler) admit(r *Request, matched int) {
	first := r.live[0]
	if r.admission == 0 {
		r.client.reused += matched
	}
	s.admissions++
	r.admission, r.turnedAway, s.line.counted = s.admissions, 0, false
	s.takeLoRASlot(r)
	first.become(needsSetup)
	if !s.takeSlot(first) {
		panic("sched: a request was admitted without a slot")
	}
	for _, q := range r.live[1:] {
		q.become(awaitsFork)
		s.takeFreeSlot(q)
	}
	s.queue.remove(r)
	index, _ := slices.BinarySearchFunc(s.running, r.priority-1, func(other *Request, below int) int {
		return cmp.Compare(below, other.priority)
	})
	s.running = slices.Insert(s.running, index, r)
	s.cache.Attach(&first.table, matched, reusable(r))
	first.computed, r.reused = matched, matched
	s.forkIfDue(r)
	s.reserve(r)
	s.batch.Started = append(s.batch.Started, Start{r, matched})
}
