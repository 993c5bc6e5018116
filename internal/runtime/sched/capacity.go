package sched

import (
	"slices"

	"github.com/aloft/aloft/internal/runtime/kv"
)

// Every running request has a reservation: the most KV blocks it can hold, not counting those it borrowed
// from the prefix cache. Reservations and borrowed blocks together never exceed a pool's size, so an
// allocation never fails. The capacity policies differ only in how many future tokens a reservation covers.

// Fits reports whether a request could run to its end if it had the cache to itself, given that its
// sequences are within RecurrentRoom. It may be called from any goroutine.
func (s *Scheduler) Fits(promptLen, maxTokens, sequences int) bool {
	demand := kv.Demand{
		Sequences: sequences, Positions: sequences * s.wholeBlocks(maxPositions(promptLen, maxTokens)), Shared: promptLen - 1,
		StepTokens: min(sequences*s.config.MaxTokens, s.config.MaxTokens+sequences),
	}
	for g := range s.config.Blocks {
		if s.cache.Need(g, demand) > s.cache.Capacity(g) {
			return false
		}
	}
	return true
}

func (s *Scheduler) wholeBlocks(positions int) int {
	return (positions + s.config.BlockSize - 1) / s.config.BlockSize * s.config.BlockSize
}

// horizon is the length that the policy reserves for, in whole blocks.
func (s *Scheduler) horizon(q *Sequence) int {
	positions := q.Request.maxPositions
	if s.policy.Capacity == MaxUtilization {
		positions = min(positions, q.reach())
	}
	return s.wholeBlocks(positions)
}

// demand describes a request up to its horizon. matched is the tokens that a waiting request would reuse.
func (s *Scheduler) demand(r *Request, matched int) kv.Demand {
	d := kv.Demand{Sequences: len(r.live), Shared: r.promptLen - 1}
	// The sequences' rows share one step's token budget. Besides those, a sequence may hold blocks for
	// positions that were rolled back: its last token, rejected drafts, or an abandoned chunk.
	limit, from := s.config.MaxTokens, matched
	for _, q := range r.live {
		d.Positions += s.horizon(q)
		d.StepTokens += min(max(q.reach()-max(q.computed, from), 1), s.config.MaxTokens)
		limit += max(q.preparedTo-q.computed, 1)
		if q.undoable() {
			d.Undoable++
		}
		from = d.Shared // only the first sequence computes the prompt
	}
	d.StepTokens = min(d.StepTokens, limit)
	return d
}

func (s *Scheduler) reserve(r *Request) {
	s.unreserve(r)
	demand := s.demand(r, 0)
	for g := range s.reserved {
		r.reserved[g] = s.cache.Need(g, demand) - s.cache.Borrows(g, r.reused)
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

// spare is how many blocks of a group are neither reserved nor borrowed. It is negative when overbooked.
func (s *Scheduler) spare(group int) int {
	return s.cache.Capacity(group) - s.reserved[group] - s.cache.Borrowed(group)
}

// preemptUntilFit preempts requests while a pool is overbooked.
func (s *Scheduler) preemptUntilFit() {
	for g := range s.reserved {
		for s.spare(g) < 0 {
			i := s.nextToPreempt()
			r := s.running[i]
			s.running = slices.Delete(s.running, i, i+1)
			for _, q := range r.live {
				s.vacate(q, waiting)
			}
			s.unreserve(r)
			s.queue.pushFront(r)
			s.batch.Preempted = append(s.batch.Preempted, r)
		}
	}
}

// nextToPreempt returns the index in running of the request to preempt. Among the requests of the lowest
// priority, it is the newest one of the client that runs the most requests.
func (s *Scheduler) nextToPreempt() int {
	s.countClients()
	victim := len(s.running) - 1
	for i := victim; i >= 0 && s.running[i].priority == s.running[victim].priority; i-- {
		if s.running[i].client.requests > s.running[victim].client.requests {
			victim = i
		}
	}
	return victim
}
