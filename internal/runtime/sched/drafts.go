package sched

import "github.com/aloft/aloft/internal/op"

// A row with draft tokens counts as one computed token until its commit accepts more. The KV entries of
// rejected drafts stay in blocks that the sequence keeps, and are overwritten before anything reads them.
// Recurrent state goes back to the start of the row instead, and the next row runs the accepted tokens again.

// Accept counts the last token as computed, because it equals the draft that ran at its position.
func (q *Sequence) Accept() {
	if q.computed++; q.computed > min(q.preparedTo, len(q.Tokens)) {
		panic("sched: a draft was accepted that no row has run")
	}
}

// grantDrafts shortens each sequence's drafts to fit the token budget and the spare blocks.
func (s *Scheduler) grantDrafts() {
	for _, q := range s.decodes {
		if len(q.Drafts) == 0 {
			continue
		}
		count := min(len(q.Drafts), s.budget, q.Request.maxPositions-q.length())
		if !q.isSetUp() || q.inFlight > 0 || !s.reserveTo(q, q.length()+count) {
			count = 0
		}
		q.Drafts = q.Drafts[:count]
		s.budget -= count
	}
}

// reserveTo widens a sequence's reservation to a number of positions, if every pool can spare that.
func (s *Scheduler) reserveTo(q *Sequence, positions int) bool {
	before := q.preparedTo
	q.preparedTo, q.drafting = max(before, positions), true
	s.reserve(q.Request)
	for g := range s.reserved {
		if s.spare(g) < 0 {
			q.preparedTo, q.drafting = before, false
			s.reserve(q.Request)
			return false
		}
	}
	return true
}

// runDrafts adds a sequence's drafts to its row, which is the step's last.
func (s *Scheduler) runDrafts(q *Sequence) {
	step, count := &s.batch.Step, len(q.Drafts)
	s.cache.Prepare(&q.table, q.slot, q.computed-1, q.computed+count)
	row := &step.Rows[len(step.Rows)-1]
	row.Count, row.Scored = row.Count+int32(count), row.Scored+int32(count)
	row.Sample, row.Verify = false, true
	for i, token := range q.Drafts {
		step.Tokens = append(step.Tokens, op.Token{Slot: q.slot, Position: int32(q.computed + i), ID: token})
	}
	q.become(needsToken)
	q.Request.outdated = true
	s.batch.Drafts += count
}
