package sched

// A heavy client (see heavy.go) that runs alone gets whole steps, and one such step can take longer than a
// whole light request. So the caller may have the device abandon that step when a light request arrives.

// Occupant describes the client whose tokens make a step long. The zero value means that there is none.
type Occupant struct{ size, priority int }

func occupantOf(r *Request) Occupant { return Occupant{r.client.size - r.client.reused, r.priority} }

// GivesWayTo reports whether the occupant is heavy compared with r, so that its tokens would have been
// limited had r been in the step. Until r is added, it may be called from any goroutine.
func (o Occupant) GivesWayTo(r *Request) bool {
	return r.priority >= o.priority && o.size > heavyRatio*r.client.size
}

// noteOccupant finds the client with the most tokens in the step, among those that can be heavy.
func (s *Scheduler) noteOccupant() {
	if s.ridge == 0 {
		return
	}
	for _, q := range s.batch.Sequences {
		q.Request.client.granted = 0
	}
	most := s.ridge - 1
	for i, q := range s.batch.Sequences {
		r, c := q.Request, q.Request.client
		if c.granted += int(s.batch.Step.Rows[i].Count); c.granted > most && c.outweighs(smallestSize) {
			most, s.batch.Occupant = c.granted, occupantOf(r)
		}
	}
}

// ShouldAwait reports whether the caller should wait for batch to end before it builds the next step. That
// is so when either step may be long, because a step can be abandoned only if it never overlapped another.
func (s *Scheduler) ShouldAwait(batch *Batch) bool {
	if s.ridge == 0 {
		return false
	}
	next := s.queue.first()
	return batch.Occupant != Occupant{} || next != nil && next.client.outweighs(smallestSize)
}

// Abandon rolls back the rows of the only uncommitted step. The device must have applied everything in the
// step except its rows, and none of its sequences may have been stopped since it was built. The sequences
// keep their slots and blocks.
func (s *Scheduler) Abandon(batch *Batch) {
	for i, q := range batch.Sequences {
		r, row := q.Request, &batch.Step.Rows[i]
		if q.state == stopped || q.state == waiting {
			panic("sched: an abandoned row's sequence has already published its blocks")
		}
		if row.Scored > 0 { // the prompt's Scores before this row's first have been delivered
			r.unscored = min(r.unscored, int(row.Start+row.Count-row.Scored))
		}
		q.computed, q.inFlight, q.preparedTo = int(row.Start), 0, max(q.preparedTo, int(row.Start+row.Count))
		q.invalidateSlot() // the slot may hold a token that was sampled before the step was abandoned
		q.table.Unmap()
		r.client.ramp, r.outdated = s.ridge, true
	}
}
