package sched

import (
	"cmp"
	"slices"
)

// A waiting request that lacks room lets others pass for as long as it would have to wait anyway: while
// the requests that started before it was first turned away hold what it needs. Those all end, so it
// cannot starve.

// Only so many waiting requests are passed in one step, which keeps a step's cost apart from the
// queue's length. One that lacks slots is passed without a look at the prefix index, and so counts less.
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

// judge decides on the next waiting request in line, and returns its matched tokens if it is to start.
// longest is the most tokens that it may have to compute.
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
			s.census()
		}
		if l.counted = true; !s.earnsSlot(r) {
			if l.lacksRoom == nil {
				l.lacksRoom = r
				s.turnAway(r)
			}
			if len(s.clients) >= s.config.Slots { // nobody has a slot to spare
				return endLine, 0
			}
			return passWide, 0
		}
	}
	matched = s.match(r)
	if s.awaitsPlace(r) || len(r.live[0].Tokens)-matched > longest || s.soonCached(r, matched) {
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

// knowsItsTokens reports whether a waiting request has all the tokens to put in its slots.
func (r *Request) knowsItsTokens() bool {
	return !slices.ContainsFunc(r.live, func(q *Sequence) bool { return q.inFlight > 0 })
}

// reusable is how many tokens of a waiting request may come from the cache: not those that need a
// Score, nor any after the fork.
func reusable(r *Request) int {
	if len(r.live) > 1 || r.unscored < r.promptLen-1 {
		return r.unscored
	}
	return len(r.live[0].Tokens) - 1
}

func (s *Scheduler) match(r *Request) int {
	return s.cache.Match(&r.live[0].table, r.live[0].Tokens, reusable(r))
}

// soonCached reports whether a running context is about to compute the next block that r needs.
func (s *Scheduler) soonCached(r *Request, matched int) bool {
	return matched+s.config.BlockSize <= reusable(r) && s.cache.Announced(&r.live[0].table, matched)
}

// blocksFit reports whether every pool can spare the reservation of a waiting request.
func (s *Scheduler) blocksFit(r *Request, matched int) bool {
	for g := range s.groups {
		if borrowed, growth := s.cache.Loan(&r.live[0].table, g, matched); s.need(r, g)-borrowed+growth > s.spare(g) {
			return false
		}
	}
	return true
}

// muchSmaller reports whether r needs at most half the blocks of another waiting request. Requests of
// about one size thus keep their order, and leave the last spare blocks to those that are growing.
func (s *Scheduler) muchSmaller(r, than *Request) bool {
	difference := 0
	for g := range s.groups {
		difference += s.need(than, g) - 2*s.need(r, g)
	}
	return difference >= 0
}

// fitsButForPassers reports whether a waiting request would have its blocks if nobody had passed it.
func (s *Scheduler) fitsButForPassers(r *Request) bool {
	for g := range s.groups {
		spare := s.spare(g)
		for _, other := range s.running {
			if other.passed(r) {
				spare += other.reserved[g] + other.borrowed
			}
		}
		if s.need(r, g) > spare {
			return false
		}
	}
	return true
}

// admit starts a waiting request with its matched tokens. There must be blocks for it, a place for its
// adapter, and a slot that is free or that it earns. Its other sequences take the slots that are free.
func (s *Scheduler) admit(r *Request, matched int) {
	first := r.live[0]
	if r.admission == 0 {
		r.client.reused += matched
	}
	s.admissions++
	r.admission, r.turnedAway, s.line.counted = s.admissions, 0, false
	s.takePlace(r)
	s.takeSlot(first)
	for _, q := range r.live[1:] {
		s.takeFreeSlot(q)
	}
	s.queue.remove(r)
	place, _ := slices.BinarySearchFunc(s.running, r.priority-1, func(other *Request, below int) int {
		return cmp.Compare(below, other.priority)
	})
	s.running = slices.Insert(s.running, place, r)
	s.cache.Attach(&first.table, matched)
	first.computed, r.borrowed, r.running = matched, matched/s.config.BlockSize, true
	s.forkIfDue(r)
	s.reserve(r)
	s.batch.Started = append(s.batch.Started, Start{r, matched})
}
