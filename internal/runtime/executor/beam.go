package executor

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// beamSearch chooses the tokens of a request's beams on the host, as transformers does.
type beamSearch struct {
	generation.Beam
	job *job
	// beams is indexed by sequence, and ranked lists the live beams, best first.
	beams  []beam
	ranked []*beam
	// finished is the best Width hypotheses, best first.
	finished   []hypothesis
	candidates []candidate
}

type beam struct {
	sequence *sched.Sequence
	path     path
	// next is the model's top candidates for the next token.
	next op.Score
	// taken says that a candidate has claimed the sequence.
	taken bool
}

// path is a beam's scores as a linked list from the last token backwards, so that beams can share a prefix.
type path struct {
	last       *link // nil unless the request wants more than tokens
	cumLogProb float64
}

type link struct {
	previous *link
	score    op.Score
}

// candidate is a beam with one more token.
type candidate struct {
	parent *beam
	op.Candidate
	merit float64
	// path and home, the beam that will hold the candidate, are set once it is chosen.
	path path
	home *beam
}

type hypothesis struct {
	path   path
	tokens []int32
	score  float64
	finish FinishReason
}

func newBeamSearch(settings generation.Beam, j *job) *beamSearch {
	s := &beamSearch{Beam: settings, job: j, beams: make([]beam, settings.Width)}
	for i := range s.beams {
		s.beams[i].sequence = &j.request.Sequences[i]
	}
	s.ranked = append(s.ranked, &s.beams[0]) // all are the same at first
	return s
}

// score keeps a beam's Score until the others have theirs.
func (s *beamSearch) score(q *sched.Sequence, score *op.Score) {
	next := &s.beams[q.Index].next
	next.Top, next.Logits = append(next.Top[:0], score.Top...), score.Logits
}

// advance extends the best beams by a token, and reports whether the search goes on.
func (s *beamSearch) advance(scheduler *sched.Scheduler) bool {
	length := len(s.ranked[0].sequence.Output()) + 1
	chosen := s.choose()
	if len(chosen) == 0 || !s.canImprove(chosen, length) {
		return false
	}

	// A parent's first child stays in its sequence. The others take over those of childless beams.
	for i := range s.beams {
		s.beams[i].taken = false
	}
	for i := range chosen {
		if c := &chosen[i]; !c.parent.taken {
			c.home, c.parent.taken = c.parent, true
		}
	}
	for i := range chosen {
		if c := &chosen[i]; c.home == nil {
			c.home = &s.beams[slices.IndexFunc(s.beams, func(b beam) bool { return !b.taken })]
			c.home.taken = true
			scheduler.Branch(c.home.sequence, c.parent.sequence)
		}
	}
	s.ranked = s.ranked[:0]
	for _, c := range chosen {
		c.home.path = c.path
		c.home.sequence.Append(c.Token)
		s.ranked = append(s.ranked, c.home)
	}
	// Bans can leave too few candidates. A spare beam keeps running, since a later step may have more.
	for i := range s.beams {
		if b := &s.beams[i]; !b.taken {
			scheduler.Branch(b.sequence, chosen[0].home.sequence)
		}
	}
	return true
}

// choose returns the best Width candidates that go on. One that ends becomes a hypothesis if it is
// among the best Width of all.
func (s *beamSearch) choose() []candidate {
	s.candidates = s.candidates[:0]
	for rank, b := range s.ranked {
		for _, next := range b.next.Top {
			merit := b.path.cumLogProb + float64(next.LogProb) + s.DiversityRate*float64(rank)
			s.candidates = append(s.candidates, candidate{parent: b, Candidate: next, merit: merit})
		}
	}
	slices.SortStableFunc(s.candidates, func(a, b candidate) int { return cmp.Compare(b.merit, a.merit) })

	chosen := s.candidates[:0]
	for rank, c := range s.candidates {
		output := c.parent.sequence.Output()
		if reason := s.job.after(output, c.Token); reason == NotFinished {
			c.path = s.extend(&c)
			if chosen = append(chosen, c); len(chosen) == s.Width {
				break
			}
		} else if rank < s.Width {
			s.keep(s.extend(&c), append(slices.Clip(output), c.Token), reason)
		}
	}
	return chosen
}

func (s *beamSearch) extend(c *candidate) path {
	p := c.parent.path
	p.cumLogProb += float64(c.LogProb)
	if report := &s.job.report; report.LogProbs || report.Logits {
		next := &c.parent.next
		top := slices.Clone(next.Top[:min(len(next.Top), report.TopLogProbs)])
		p.last = &link{p.last, op.Score{LogProb: c.LogProb, Top: top, Logits: next.Logits}}
	}
	return p
}

func (s *beamSearch) keep(p path, tokens []int32, finish FinishReason) {
	s.finished = append(s.finished, hypothesis{p, tokens, s.penalized(p.cumLogProb, len(tokens)), finish})
	slices.SortStableFunc(s.finished, func(a, b hypothesis) int { return cmp.Compare(b.score, a.score) })
	s.finished = s.finished[:min(len(s.finished), s.Width)]
}

func (s *beamSearch) penalized(cumLogProb float64, length int) float64 {
	return cumLogProb / math.Pow(float64(length), s.LengthPenalty)
}

// canImprove judges by EarlyStopping whether beams of this length might yet displace a hypothesis.
func (s *beamSearch) canImprove(chosen []candidate, length int) bool {
	if len(s.finished) < s.Width {
		return true
	}
	if s.EarlyStopping == generation.StopAtOnce {
		return false
	}
	if s.EarlyStopping == generation.StopImpossible && s.LengthPenalty > 0 {
		length = s.job.outputLimit
	}
	return slices.ContainsFunc(chosen, func(c candidate) bool {
		return s.penalized(c.path.cumLogProb, length) > s.finished[s.Width-1].score
	})
}

// abandon counts the living beams as hypotheses, when the search is cut short.
func (s *beamSearch) abandon(reason FinishReason) {
	for _, b := range s.ranked {
		if output := b.sequence.Output(); len(output) > 0 {
			s.keep(b.path, slices.Clone(output), reason)
		}
	}
}

// report fills outputs with the best hypotheses. Any that are left over end for the given reason.
func (s *beamSearch) report(outputs []Output, reason FinishReason) {
	for i := range outputs {
		output := &outputs[i]
		if output.Finish = reason; i >= len(s.finished) {
			continue
		}
		h := s.finished[i]
		output.Tokens, output.CumLogProb, output.BeamScore, output.Finish = h.tokens, h.path.cumLogProb, h.score, h.finish
		for l := h.path.last; l != nil; l = l.previous {
			output.record(&l.score, &s.job.report)
		}
		slices.Reverse(output.LogProbs)
		slices.Reverse(output.Top)
		slices.Reverse(output.Logits)
	}
}
