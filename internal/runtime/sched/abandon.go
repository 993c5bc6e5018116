package sched

// A heavy client that is alone gets whole steps, and one of those can take longer than all of a light
// request. So the caller may have the device abandon such a step when a light request arrives.

// Occupant describes the client that makes a step long. The zero value gives way to nobody.
type Occupant struct{ size, priority int }

func occupantOf(r *Request) Occupant { return Occupant{r.client.size - r.client.reused, r.priority} }

// GivesWayTo reports whether the step would have been cut down had r been in it. Until r is added, it
// may be called from any goroutine.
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

// ShouldAwait reports whether the next step is better built once batch has ended, because either of the
// two may be long. A step can be abandoned only if it was never in flight with another.
func (s *Scheduler) ShouldAwait(batch *Batch) bool {
	if s.ridge == 0 {
		return false
	}
	next := s.queue.first()
	return batch.Occupant != Occupant{} || next != nil && next.client.outweighs(smallestSize)
}

// Abandon takes back the rows of the only uncommitted step, of which the device has done all but the rows.
// No sequence of it may have been stopped since it was built. The sequences keep their slots and blocks.
func (s *Scheduler) Abandon(batch *Batch) {
	for i, q := range batch.Sequences {
		r, row := q.Request, &batch.Step.Rows[i]
		if row.Scored > 0 { // then the prompt's Scores are all in hand up to the row's first
			r.unscored = min(r.unscored, int(row.Start+row.Count-row.Scored))
		}
		q.computed, q.inFlight = int(row.Start), 0
		q.stale = true // the slot may hold a token that was sampled before the step was abandoned
		q.table.Unmap()
		r.client.ramp, r.outdated = s.ridge, true
	}
}
