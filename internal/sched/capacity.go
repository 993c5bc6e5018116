package sched

import (
	"cmp"
	"slices"

	"github.com/aloft/aloft/internal/kv"
)

// Every running request has a reservation: the most blocks it can hold, besides those it borrowed
// from the index. Reservations and borrowed blocks together never exceed a pool, so the cache always
// has a block to give. The capacity policies differ only in how far ahead a reservation looks.

// Fits reports whether a request could run to its end if it had the cache to itself. It may be
// called from any goroutine.
func (s *Scheduler) Fits(promptLen, maxTokens, sequences int) bool {
	positions := maxPositions(promptLen, maxTokens)
	for g, size := range s.config.Blocks {
		need := s.newNeed(g, promptLen)
		for range sequences {
			need.add(positions, s.config.MaxTokens)
		}
		if need.blocks() > size {
			return false
		}
	}
	return true
}

// need sums two bounds on the blocks that a request's sequences hold in one group. One counts the
// prompt once and ignores the window, and the other does the opposite.
type need struct {
	blockSize, window int
	prompt            int // the full blocks before the fork
	shared, windowed  int
}

func (s *Scheduler) newNeed(group, promptLen int) need {
	prompt := (promptLen - 1) / s.config.BlockSize
	return need{blockSize: s.config.BlockSize, window: s.groups[group].Window, prompt: prompt, shared: prompt}
}

func (n *need) add(positions, chunk int) {
	n.shared += kv.Span(n.blockSize, 0, positions, chunk) - n.prompt
	n.windowed += kv.Span(n.blockSize, n.window, positions, chunk)
}

func (n *need) blocks() int { return min(n.shared, n.windowed) }

// horizon is the length that the policy reserves for, in whole blocks.
func (s *Scheduler) horizon(q *Sequence) int {
	positions := q.Request.maxPositions
	if s.policy.Capacity == MaxUtilization {
		positions = min(positions, q.reach())
	}
	return (positions + s.config.BlockSize - 1) / s.config.BlockSize * s.config.BlockSize
}

// need is the most blocks of a group that the request holds up to its horizon.
func (s *Scheduler) need(r *Request, group int) int {
	need := s.newNeed(group, r.promptLen)
	for _, q := range r.live {
		need.add(s.horizon(q), min(max(q.reach()-q.computed, 1), s.config.MaxTokens))
	}
	return need.blocks()
}

func (s *Scheduler) reserve(r *Request) {
	s.unreserve(r)
	for g, group := range s.groups {
		r.reserved[g] = s.need(r, g)
		if group.Window == 0 {
			r.reserved[g] -= r.borrowed
		}
		s.reserved[g] += r.reserved[g]
	}
	for _, q := range r.live {
		q.reservedTo = s.horizon(q)
	}
	r.outdated = false
}

func (s *Scheduler) unreserve(r *Request) {
	for g, blocks := range r.reserved {
		s.reserved[g] -= blocks
	}
	clear(r.reserved)
}

// spare is how many blocks of a group are promised to nobody. It is negative when overbooked.
func (s *Scheduler) spare(group int) int {
	return s.config.Blocks[group] - s.reserved[group] - s.cache.Borrowed(group)
}

// pauseUntilFit sends the last requests back to the queue while a pool is overbooked.
func (s *Scheduler) pauseUntilFit() {
	for g := range s.groups {
		for s.spare(g) < 0 {
			last := len(s.running) - 1
			r := s.running[last]
			s.running = slices.Delete(s.running, last, last+1)
			for _, q := range r.live {
				s.vacate(q)
			}
			s.unreserve(r)
			r.running, r.forked = false, false
			s.queue.pushFront(r)
			s.batch.Paused = append(s.batch.Paused, r)
		}
	}
	if len(s.batch.Paused) > 0 {
		paused := func(q *Sequence) bool { return !q.Request.running }
		s.generating, s.contexts = slices.DeleteFunc(s.generating, paused), slices.DeleteFunc(s.contexts, paused)
	}
}

// canSetUp reports whether a waiting request has slots to go to, and all its tokens to put in them.
func (s *Scheduler) canSetUp(r *Request) bool {
	return len(r.live) <= len(s.freeSlots) && !slices.ContainsFunc(r.live, func(q *Sequence) bool { return q.inFlight > 0 })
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

// admit starts a waiting request with its matched tokens, if its reservation fits.
func (s *Scheduler) admit(r *Request, matched int) bool {
	first := r.live[0]
	for g := range s.groups {
		if borrowed, growth := s.cache.Loan(&first.table, g, matched); s.need(r, g)-borrowed+growth > s.spare(g) {
			return false
		}
	}
	if !s.takePlace(r) {
		return false
	}
	s.queue.remove(r)
	place, _ := slices.BinarySearchFunc(s.running, r.priority-1, func(other *Request, below int) int {
		return cmp.Compare(below, other.priority)
	})
	s.running = slices.Insert(s.running, place, r)
	for _, q := range r.live {
		last := len(s.freeSlots) - 1
		q.slot, q.stale, s.freeSlots = s.freeSlots[last], true, s.freeSlots[:last]
	}
	s.cache.Attach(&first.table, matched)
	first.computed, r.borrowed, r.running = matched, matched/s.config.BlockSize, true
	s.forkIfDue(r)
	s.reserve(r)
	s.batch.Started = append(s.batch.Started, Start{r, matched})
	return true
}
