package executor

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// source is where drafts come from.
type source int

const (
	fromRequest source = iota
	fromLookup
	fromModel
	sources
)

// drafter decides how many draft tokens one sequence should propose, and from which source.
type drafter struct {
	job      *job
	sequence *sched.Sequence
	records  [sources]record
	// source is where the latest drafts came from, and plan describes the next ones.
	source source
	plan   plan
	// expected is the rest of the drafts that came with the request. It is emptied at the first rejection.
	expected []int32
	// modelHas is how many of the sequence's tokens the draft model has been given. prefill is the draft
	// model's request for a long prefill, which runs in the background.
	modelHas int
	prefill  *Stream
}

// record counts a source's accepted and rejected drafts, with most weight on the latest.
type record struct{ hits, misses float64 }

const (
	// A source's record is multiplied by draftDecay for each of its drafts that is verified, and by
	// idleDecay for any other token, so that a source that has failed is eventually tried again.
	draftDecay, idleDecay = 0.95, 0.98
	// A source's acceptance rate has a prior of priorMisses rejections, and as many acceptances as its
	// evidence.
	priorMisses     = 0.5
	requestEvidence = 100
	modelEvidence   = 2
	// matchEvidence is for each token of a match after the first.
	matchEvidence = 0.25
	// recomputedTokens is the mean size of the last, partial block, which a draft model recomputes each
	// round.
	recomputedTokens = op.MinBlockSize / 2
	// maxReplay is the most tokens that a row may run again, on a model with recurrent state, and still have
	// drafts. Each rejection adds to them, and a row without drafts catches up.
	maxReplay = 16
)

// plan is the drafts that a sequence wants.
type plan struct {
	source source
	count  int
	from   int // the position that a lookup copies
	// gain is how many tokens they should yield beyond their cost.
	gain float64
}

// worthwhile plans up to most drafts. It adds one while the probability that all are accepted exceeds cost.
func (d *drafter) worthwhile(s source, evidence, cost float64, most int) plan {
	p, r := plan{source: s}, d.records[s]
	each := (r.hits + evidence) / (r.hits + evidence + r.misses + priorMisses)
	all, accepted := 1.0, 0.0
	for all*each > cost && p.count < most {
		all *= each
		p.count, accepted = p.count+1, accepted+all
	}
	p.gain = accepted - cost*float64(p.count)
	if d.job.executor.recurrent {
		// After a rejection the next row runs this one's tokens again, up to the last accepted draft.
		replay := d.sequence.Replay()
		if p.gain -= cost * (accepted - all*float64(p.count) + (1-all)*float64(replay+1)); p.gain <= 0 || replay > maxReplay {
			return plan{source: s}
		}
	}
	return p
}

// bestPlan picks a source and a number of drafts. cost is that of verifying one draft, in tokens.
func (d *drafter) bestPlan(s *Speculation, cost float64) (best plan) {
	j, q := d.job, d.sequence
	most := min(j.maxDraftLen, j.outputLimit-len(q.Output())-1)
	if most <= 0 || j.result.Outputs[q.Index].Finish != NotFinished || q.Held() {
		return best
	}
	if len(d.expected) > 0 {
		return d.worthwhile(fromRequest, requestEvidence, cost, min(most, len(d.expected)))
	}
	if s.Lookup {
		if length, from := longestMatch(q.Tokens); length > 1 {
			best = d.worthwhile(fromLookup, matchEvidence*float64(length-1), cost, most)
			best.from = from
		}
	}
	if s.Model != nil && (d.prefill == nil || d.prefill.ended()) {
		p := d.worthwhile(fromModel, modelEvidence, cost+s.ModelCost, most)
		if p.gain -= recomputedTokens * cost * s.ModelCost; p.gain > best.gain {
			return p
		}
	}
	return best
}

// offer sets the sequence's drafts to tokens, up to the first that is outside the vocabulary or the guide.
func (d *drafter) offer(tokens []int32, vocab int) {
	if i := slices.IndexFunc(tokens, func(token int32) bool { return int(token) >= vocab }); i >= 0 {
		tokens = tokens[:i]
	}
	q := d.sequence
	if q.Drafts = tokens; d.job.cursors != nil {
		q.Drafts = tokens[:d.job.cursors[q.Index].follow()]
	}
	if len(q.Drafts) == 0 {
		d.records[d.source].misses++
	}
}

// learn updates the records with a new token. drafts starts with the draft for its position, or is empty.
func (d *drafter) learn(token int32, drafts []int32) {
	for s, r := range d.records {
		switch {
		case len(drafts) == 0 || source(s) != d.source:
			d.records[s] = record{r.hits * idleDecay, r.misses * idleDecay}
		case drafts[0] == token:
			d.records[s] = record{r.hits*draftDecay + 1, r.misses * draftDecay}
		default:
			d.records[s] = record{r.hits * draftDecay, r.misses*draftDecay + 1}
		}
	}
	if len(d.expected) > 0 && d.expected[0] == token {
		d.expected = d.expected[1:]
	} else {
		d.expected = nil
	}
}
