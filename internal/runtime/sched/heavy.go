package sched

import (
	"cmp"
	"math"
	"slices"
)

// On a device where a step's time grows with its tokens, such as a CPU, every row waits for all the others.
// So a heavy client, one that is far larger than another client in the step, gets few of that step's tokens.
// The limit is applied to a finished plan, so it changes no step whose clients have similar sizes.

const (
	// A client's size is the tokens of its prompts, plus sequenceTokens for each sequence. max_tokens is not
	// counted, since it is often far more than a request will use.
	sequenceTokens = 32
	// A client is heavy compared with one that is less than 1/heavyRatio of its size.
	heavyRatio = 4
	// Heavy clients together may lengthen a step by 1/heavyDivisor.
	heavyDivisor = 4
	// A heavy client's prefill sits out one step for every deepPositions that it has computed. Its
	// attention reads all of them however few tokens it gets.
	deepPositions = 1024
	// smallestSize is that of a prompt of one token.
	smallestSize = 1 + sequenceTokens
)

// outweighs reports whether c is heavy compared with a client of the given size. Tokens that hit the prefix
// cache cost no time, so they are not counted.
func (c *client) outweighs(size int) bool { return c.size-c.reused > heavyRatio*size }

// limitHeavyClients removes the tokens that exceed a client's quota from the planned step.
func (s *Scheduler) limitHeavyClients() {
	if s.ridge == 0 {
		return
	}
	defer func() { s.plan = emptied(s.plan) }()
	for _, q := range s.decodes {
		s.plan = append(s.plan, chunk{q, q.granted + len(q.Drafts)})
	}
	s.plan = append(s.plan, s.chunks...)
	s.plan = slices.DeleteFunc(s.plan, func(c chunk) bool { return c.sequence.slot == noSlot })
	if !s.setQuotas() {
		return
	}
	s.grantQuotas()
	s.rampUp()
	for _, q := range s.decodes {
		known := min(q.granted, q.pending())
		q.Drafts, q.granted = q.Drafts[:min(len(q.Drafts), q.granted-known)], known
	}
	for i := range s.chunks {
		s.chunks[i].count = s.chunks[i].sequence.granted
	}
	s.decodes = slices.DeleteFunc(s.decodes, func(q *Sequence) bool { return q.granted == 0 })
	s.chunks = slices.DeleteFunc(s.chunks, func(c chunk) bool { return c.count == 0 })
}

// setQuotas gives each client in the plan its quota, and reports whether any has a limit.
func (s *Scheduler) setQuotas() (limited bool) {
	// lightest has, for each priority level, the smallest client size in the plan at that priority or a
	// higher one. Generated tokens count here, so that one long stream cannot limit a heavy client for its
	// whole life.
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
			c.quota = 1 // one token costs no more than any other request would, and prevents starvation
		}
		limited = limited || c.quota != anyLength
	}
	return limited
}

// due is the most tokens that a part of the plan may get in this step.
func (c chunk) due() int {
	if q := c.sequence; q.Request.client.heavy && q.pending() > 1 && !q.replaying && q.skipped < q.computed/deepPositions {
		return 0
	}
	return c.count
}

// grantQuotas sets granted in each sequence of the plan. Those that have waited longest go first.
func (s *Scheduler) grantQuotas() {
	slices.SortStableFunc(s.plan, func(a, b chunk) int { return cmp.Compare(b.sequence.skipped, a.sequence.skipped) })
	var light, heavy int
	for _, part := range s.plan {
		q, c := part.sequence, part.sequence.Request.client
		q.granted = min(part.due(), c.quota-c.granted)
		if c.granted += q.granted; c.heavy {
			heavy += q.granted
		} else {
			light += q.granted
		}
	}
	spare := max((s.ridge+light)/heavyDivisor-heavy, 0)
	for _, part := range s.plan {
		q, c := part.sequence, part.sequence.Request.client
		if c.heavy {
			more := min(part.due()-q.granted, spare)
			q.granted, spare = q.granted+more, spare-more
		}
		if q.skipped++; q.granted > 0 {
			q.skipped = 0
		}
	}
}

// rampUp sets each client's token limit for its next step. After a client has been limited, its limit
// doubles with each step. A step lost to Abandon is therefore no longer than all its steps since the last
// loss.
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
