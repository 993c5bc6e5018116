package sched

import "slices"

// A slot is the runner's state for one sequence of the batch. A sequence can give up its slot and keep its
// KV blocks, and a later Setup puts it into any other slot. So when slots are short they are divided evenly
// among clients, and no token is recomputed.

const noSlot = -1

// maxLead is how many tokens a sequence may get ahead of a sibling that has no slot.
const maxLead = 32

// client is the unit of fairness: one request, or a list of requests joined by Follow.
type client struct {
	slots int
	// As of the last countClients: its running requests, their priority and the slots that they could use.
	requests, priority, wanted int

	// size decides whether a client is light or heavy. reused is the part of it that hit the prefix cache.
	size, reused int
	// ramp limits its tokens in the next step, unless it is 0.
	ramp int
	// In the step being built, quota is the tokens that it is guaranteed and granted is those that it has.
	quota, granted int
	heavy          bool
}

func (s *Scheduler) countClients() {
	for _, c := range s.clients {
		c.requests, c.wanted = 0, 0
	}
	s.clients = emptied(s.clients)
	for _, r := range s.running {
		c := r.client
		if c.requests++; c.requests == 1 {
			s.clients, c.priority = append(s.clients, c), r.priority
		}
		c.wanted += r.wanted()
	}
}

// wanted is how many slots the request could use.
func (r *Request) wanted() (slots int) {
	for _, q := range r.live {
		if q.state != held {
			slots++
		}
	}
	return slots
}

// Hold rolls back a sequence's row in the latest step. The caller drops that row's sampled tokens and does
// not Commit. The sequence has no slot until Resume, and then runs its last token again.
func (s *Scheduler) Hold(q *Sequence) {
	q.Commit()
	q.computed = len(q.Tokens) - 1
	s.freeSlot(q)
	q.become(held)
}

// Held reports whether the sequence waits for Resume.
func (q *Sequence) Held() bool { return q.state == held }

// Resume ends a Hold, if there is one.
func (q *Sequence) Resume() {
	if q.state == held {
		q.become(needsSetup)
	}
}

func (s *Scheduler) freeSlot(q *Sequence) {
	if q.slot != noSlot {
		s.freeSlots, q.slot = append(s.freeSlots, q.slot), noSlot
		q.invalidateSlot()
		q.table.Unmap()
		q.Request.client.slots--
	}
}

// takeFreeSlot gives q a free slot, and reports whether there was one.
func (s *Scheduler) takeFreeSlot(q *Sequence) bool {
	last := len(s.freeSlots) - 1
	if last >= 0 {
		q.slot, s.freeSlots = s.freeSlots[last], s.freeSlots[:last]
		q.Request.client.slots++
	}
	return last >= 0
}

// widest returns the client with the most slots, if that has at least two more than c, or else nil.
func (s *Scheduler) widest(c *client) (widest *client) {
	most := c.slots + 1
	for _, other := range s.clients {
		if other.slots > most {
			widest, most = other, other.slots
		}
	}
	return widest
}

// takeSlot gives q a free slot or one of the widest client's, and reports whether it could.
func (s *Scheduler) takeSlot(q *Sequence) bool {
	if s.takeFreeSlot(q) {
		return true
	}
	widest := s.widest(q.Request.client)
	if widest == nil {
		return false
	}
	for _, r := range slices.Backward(s.running) {
		for _, other := range slices.Backward(r.live) {
			if r.client == widest && other.slot != noSlot {
				s.freeSlot(other)
				return s.takeFreeSlot(q)
			}
		}
	}
	return false
}

// distributeSlots finds slots for the running sequences that want one, ahead of all waiting requests.
func (s *Scheduler) distributeSlots() {
	s.countClients()
	for _, r := range s.running {
		for _, q := range r.live {
			if q.slot == noSlot && q.state != held && !s.takeSlot(q) {
				s.takeTurns(r)
				break
			}
		}
	}
}

// takeTurns passes a request's slots from sequences that have nothing to run, or are well ahead, to the others.
func (s *Scheduler) takeTurns(r *Request) {
	siblings := r.live
	for _, q := range r.live {
		for q.slot == noSlot && q.ready() && len(siblings) > 0 {
			if other := siblings[0]; other.slot != noSlot && (other.pending() == 0 || other.computed >= q.computed+maxLead) {
				s.freeSlot(other)
				s.takeFreeSlot(q)
			}
			siblings = siblings[1:]
		}
	}
}

// earnsSlot reports whether a waiting request may start though no slot is free. It may if its client
// would then want no more than an even share, or if only requests that passed it are in its way.
func (s *Scheduler) earnsSlot(r *Request) bool {
	if s.widest(r.client) == nil {
		return false
	}
	share := r.client.wanted + len(r.live)
	total := share
	for _, c := range s.clients {
		if c != r.client && c.priority > r.priority {
			total += c.wanted
		} else if c != r.client {
			total += min(c.wanted, share)
		}
	}
	if total <= s.config.Slots {
		return true
	}
	if s.line.lacksRoom != nil {
		return false
	}
	total = 0
	for _, other := range s.running {
		if !other.passed(r) {
			total += other.wanted()
		}
	}
	return total < s.config.Slots
}
