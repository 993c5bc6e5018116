package sched

import (
	"slices"

	"github.com/aloft/aloft/internal/runtime/kv"
)

// Every running request has a reservation: the most KV blocks it can hold, not counting those it borrowed
// from the prefix cache. Reservations and borrowed blocks together never exceed a pool's size, so an
// allocation never fails. The capacity policies differ only in how many future tokens a reservation covers.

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

// need computes two upper bounds on the blocks that a request's sequences hold in one KV group. shared
// counts the prompt once and ignores the sliding window. windowed applies the window and counts the prompt
// for each sequence.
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

// spare is how many blocks of a group are neither reserved nor borrowed. It is negative when overbooked.
func (s *Scheduler) spare(group int) int {
	return s.config.Blocks[group] - s.reserved[group] - s.cache.Borrowed(group)
}

// preemptUntilFit preempts requests while a pool is overbooked.
func (s *Scheduler) preemptUntilFit() {
	for g := range s.groups {
		for s.spare(g) < 0 {
			i := s.nextToPreempt()
			r := s.running[i]
			s.running = slices.Delete(s.running, i, i+1)
			for _, q := range r.live {
				s.vacate(q)
			}
			s.unreserve(r)
			r.running, r.forked = false, false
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
