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

// drafter decides how far one sequence should guess ahead.
type drafter struct {
	job      *job
	sequence *sched.Sequence
	records  [sources]record
	// source is that of the latest drafts, and plan what the next would be.
	source source
	plan   plan
	// expected is what the request's own drafts say comes next. It is empty once they have been wrong.
	expected []int32
	// modelHas is how many of the sequence's tokens the draft model has been given. prefill is its work on many.
	modelHas int
	prefill  *Stream
}

// record counts a source's accepted and rejected drafts, with most weight on the latest.
type record struct{ hits, misses float64 }

const (
	// fading is what a source's next draft leaves of its record, and resting what any other token does,
	// so that a source that has failed is tried again in time.
	fading, resting = 0.95, 0.98
	// A source starts as if it had doubt misses, and as many hits as its evidence is worth.
	doubt           = 0.5
	requestEvidence = 100
	modelEvidence   = 2
	// matchEvidence is for each token of a match after the first.
	matchEvidence = 0.25
	// recomputedTokens is the mean of what a draft model runs again in each round: its last, partial block.
	recomputedTokens = op.MinBlockSize / 2
)

// plan is the drafts that a sequence wants.
type plan struct {
	source source
	count  int
	from   int // the position that a lookup copies
	// gain is how many tokens they should yield beyond their cost.
	gain float64
}

// worthwhile plans as many drafts, up to most, as are likelier to be accepted than cost.
func (d *drafter) worthwhile(s source, evidence, cost float64, most int) plan {
	p, r := plan{source: s}, d.records[s]
	each := (r.hits + evidence) / (r.hits + evidence + r.misses + doubt)
	for all := each; all > cost && p.count < most; all *= each {
		p.count, p.gain = p.count+1, p.gain+all-cost
	}
	return p
}

// bestPlan takes the cost of verifying a draft, in tokens.
func (d *drafter) bestPlan(s *Speculation, cost float64) (best plan) {
	j, q := d.job, d.sequence
	most := min(j.maxDraftLen, j.maxTokens-len(q.Output())-1)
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

// offer gives the sequence as many of tokens as it could accept.
func (d *drafter) offer(tokens []int32, vocab int) {
	if i := slices.IndexFunc(tokens, func(token int32) bool { return int(token) >= vocab }); i >= 0 {
		tokens = tokens[:i]
	}
	q := d.sequence
	if q.Drafts = tokens; d.job.followers != nil {
		q.Drafts = tokens[:d.job.followers[q.Index].follow()]
	}
	if len(q.Drafts) == 0 {
		d.records[d.source].misses++
	}
}

// learn hears of each new token, and of the draft for it, if there was one.
func (d *drafter) learn(token int32, drafts []int32) {
	for s, r := range d.records {
		switch {
		case len(drafts) == 0 || source(s) != d.source:
			d.records[s] = record{r.hits * resting, r.misses * resting}
		case drafts[0] == token:
			d.records[s] = record{r.hits*fading + 1, r.misses * fading}
		default:
			d.records[s] = record{r.hits * fading, r.misses*fading + 1}
		}
	}
	if len(d.expected) > 0 && d.expected[0] == token {
		d.expected = d.expected[1:]
	} else {
		d.expected = nil
	}
}
