package sched

import (
	"cmp"
	"math"
	"slices"
)

// Where a step's time grows with its tokens, every row waits for all the others. So a client that is
// far larger than another in its step gets few of that step's tokens. This cuts down a plan that is
// already made, and so changes no step among clients of similar sizes.

const (
	// A client's size is the tokens of its prompts, and sequenceTokens for each sequence. max_tokens
	// has no part in it, since that is often far more than a request will use.
	sequenceTokens = 32
	// A client is heavy beside one that is less than 1/heavyRatio of its size.
	heavyRatio = 4
	// Heavy clients together may lengthen a step by 1/heavyShare.
	heavyShare = 4
	// smallestSize is that of a prompt of one token.
	smallestSize = 1 + sequenceTokens
)

// outweighs reports whether c is heavy beside a client of some size. What the prefix index supplied
// costs no time, and so does not count against it.
func (c *client) outweighs(size int) bool { return c.size-c.reused > heavyRatio*size }

// limitHeavyClients takes tokens out of the planned step.
func (s *Scheduler) limitHeavyClients() {
	if s.ridge == 0 {
		return
	}
	defer func() { s.plan = emptied(s.plan) }()
	for _, q := range s.generating {
		s.plan = append(s.plan, chunk{q, 1 + len(q.Drafts)})
	}
	s.plan = append(s.plan, s.chunks...)
	s.plan = slices.DeleteFunc(s.plan, func(c chunk) bool { return c.sequence.slot == noSlot })
	if !s.setQuotas() {
		return
	}
	s.grantQuotas()
	s.rampUp()
	for _, q := range s.generating {
		q.Drafts = q.Drafts[:min(len(q.Drafts), max(q.granted-1, 0))]
	}
	for i := range s.chunks {
		s.chunks[i].count = s.chunks[i].sequence.granted
	}
	s.generating = slices.DeleteFunc(s.generating, func(q *Sequence) bool { return q.granted == 0 })
	s.chunks = slices.DeleteFunc(s.chunks, func(c chunk) bool { return c.count == 0 })
}

// setQuotas gives each client in the plan its quota, and reports whether any has a limit.
func (s *Scheduler) setQuotas() (limited bool) {
	// lightest has, for each level of priority, the least size in the plan at that level or a more urgent
	// one. Output counts here, so that one long stream cannot hold a heavy client back to its end.
	var lightest [levels]int
	for level := range lightest {
		lightest[level] = math.MaxInt / heavyRatio
	}
	for _, part := range s.plan {
		q, level := part.sequence, levelOf(part.sequence.Request)
		lightest[level] = min(lightest[level], q.Request.client.size+len(q.Output()))
	}
	for level := 1; level < levels; level++ {
		lightest[level] = min(lightest[level], lightest[level-1])
	}
	for _, part := range s.plan {
		r := part.sequence.Request
		c := r.client
		c.heavy, c.quota, c.granted = c.outweighs(lightest[levelOf(r)]), cmp.Or(c.ramp, anyLength), 0
		if c.heavy {
			c.quota = 1 // which any other request would cost the step too, and which keeps it from starving
		}
		limited = limited || c.quota != anyLength
	}
	return limited
}

// grantQuotas sets granted in each sequence of the plan. Those that have waited longest go first.
func (s *Scheduler) grantQuotas() {
	slices.SortStableFunc(s.plan, func(a, b chunk) int { return cmp.Compare(b.sequence.skipped, a.sequence.skipped) })
	var light, heavy int
	for _, part := range s.plan {
		q, c := part.sequence, part.sequence.Request.client
		q.granted = min(part.count, c.quota-c.granted)
		if c.granted += q.granted; c.heavy {
			heavy += q.granted
		} else {
			light += q.granted
		}
	}
	spare := max((s.ridge+light)/heavyShare-heavy, 0)
	for _, part := range s.plan {
		q, c := part.sequence, part.sequence.Request.client
		if c.heavy {
			more := min(part.count-q.granted, spare)
			q.granted, spare = q.granted+more, spare-more
		}
		if q.skipped++; q.granted > 0 {
			q.skipped = 0
		}
	}
}

// rampUp sets the limit that each client will have in its next step. One that was held back regains the
// whole step by doubling, so a step that it loses to Abandon is no longer than all those since its last loss.
func (s *Scheduler) rampUp() {
	for _, part := range s.plan {
		part.sequence.Request.client.ramp = 0
	}
	for _, part := range s.plan {
		if q, c := part.sequence, part.sequence.Request.client; q.granted < part.count {
			c.ramp = max(2*c.quota, s.ridge)
		}
	}
}
