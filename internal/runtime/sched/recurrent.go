package sched

import (
	"math"

	"github.com/aloft/aloft/internal/runtime/kv"
)

// Recurrent state cannot be rewound, so a row that may be undone must leave the state that it read, and write a
// second block. Three things undo a row: a late mask, a rejected draft and an abandoned step. All happen before
// the next step is built, which gives the second block back. The first two are covered by the request's
// reservation. An abandonable step, or a row that would otherwise copy a shared state, takes unreserved blocks.

// settle keeps or undoes a sequence's last row for good, and adds what the sequence has computed to the prefix cache.
func (s *Scheduler) settle(q *Sequence) {
	if position := s.cache.Rewind(&q.table, q.computed); position != q.computed {
		q.preparedTo = max(q.preparedTo, q.computed+1)
		q.computed, q.Request.outdated = position, true
	}
	s.cache.Advance(&q.table, q.settled())
}

// Replay is how many tokens the next row must run again, because a draft after them was rejected. It is valid
// between the commit of the sequence's last row and the next step.
func (q *Sequence) Replay() int { return q.computed - q.table.Resumes(q.computed) }

// RecurrentRoom returns how many sequences of one request the recurrent groups can hold, or math.MaxInt. It may
// be called from any goroutine.
func (s *Scheduler) RecurrentRoom(guided bool) int {
	each, room := kv.Demand{Sequences: 1}, math.MaxInt
	if guided {
		each.Undoable = 1
	}
	for g := range s.config.Blocks {
		if s.cache.IsRecurrent(g) {
			room = min(room, s.cache.Capacity(g)/s.cache.Need(g, each))
		}
	}
	return room
}

// undoable reports whether the reservation has a second block for the sequence's row.
func (q *Sequence) undoable() bool { return q.Request.guided || q.drafting }

// chunkRoom is the most tokens that a prefill can take in one row.
func (s *Scheduler) chunkRoom(q *Sequence) int {
	return min(q.pending(), s.cache.NextSnapshot(&q.table, q.computed)-q.computed)
}

// prepareStates gives the rows of the finished step their recurrent blocks.
func (s *Scheduler) prepareStates() {
	if s.lent = 0; !s.cache.HasRecurrent() {
		return
	}
	unreserved := math.MaxInt
	for g, blocks := range s.config.Blocks {
		if s.cache.IsRecurrent(g) {
			unreserved = min(unreserved, blocks-s.reserved[g])
		}
	}
	b := s.batch
	if b.Occupant != (Occupant{}) {
		needed := 0
		for i, q := range b.Sequences {
			if !q.undoable() && b.Step.Rows[i].Start > 0 {
				needed++
			}
		}
		if needed > unreserved {
			b.Occupant = Occupant{}
		}
	}
	abandonable := b.Occupant != Occupant{}
	for i, q := range b.Sequences {
		row := &b.Step.Rows[i]
		keep := abandonable || row.Verify || row.Sample && q.Request.guided
		keep = keep || q.table.SharesState() && (q.undoable() || s.lent < unreserved)
		if keep && !q.undoable() && row.Start > 0 {
			s.lent++
		}
		s.cache.PrepareState(&q.table, row.Slot, int(row.Start), int(row.Start+row.Count), keep)
	}
}
