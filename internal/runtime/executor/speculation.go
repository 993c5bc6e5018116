package executor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

// Speculation configures speculative decoding: sequences propose draft tokens, and one step verifies them
// together. A draft is accepted when it equals the token that is sampled at its position, so no output
// changes. docs/speculation.md explains the costs. The zero value never drafts.
type Speculation struct {
	// Lookup is n-gram drafting: it proposes what followed the same tokens earlier in the sequence.
	Lookup bool
	// Model runs a draft model with the same tokenizer. ModelCost is its step time over the target model's.
	Model     *Executor
	ModelCost float64
	// MaxDraftLen limits a sequence's drafts in one step. 0 means defaultDraftLen.
	MaxDraftLen int
	// Ridge is how many tokens take as long to compute as the weights take to read.
	Ridge int
}

const (
	defaultDraftLen = 16
	// stepCost is the fraction by which having any drafts slows a step, because such a step overlaps no
	// other and does not run as a CUDA graph.
	stepCost = 0.1
	// draftPatience bounds the wait for the guides that drafts start from. The device is idle meanwhile.
	draftPatience = 500 * time.Microsecond
)

// plan sets the plan of each drafter in a step, and reports whether drafting would pay overall. Costs are in
// tokens, where one token is the step's time divided by its rows.
func (s *Speculation) plan(f *flight) bool {
	rows, gain := float64(len(f.Sequences)), 0.0
	for _, d := range f.drafters {
		d.plan = d.bestPlan(s, rows/(rows+float64(s.Ridge)))
		gain += d.plan.gain
	}
	return gain > stepCost*rows
}

// speculate gives a job a drafter for each sequence, if it has a source of drafts.
func (s *Speculation) speculate(j *job, r *Request) {
	j.maxDraftLen = min(cmp.Or(s.MaxDraftLen, defaultDraftLen), cmp.Or(r.MaxDraftLen, math.MaxInt))
	if j.search != nil || !s.Lookup && s.Model == nil && len(r.DraftIDs) == 0 {
		return
	}
	expected := slices.Clone(r.DraftIDs)
	for i := range j.request.Sequences {
		j.drafters = append(j.drafters, drafter{job: j, sequence: &j.request.Sequences[i], expected: expected})
	}
	if s.Model != nil {
		j.forDraftModel = &Request{drafting: true}
		j.forDraftModel.Sampling, j.forDraftModel.CacheSalt = r.ForDraftModel(), r.CacheSalt
	}
}

// holdsBack reports whether the next step should wait for f to commit. Drafting needs the last token on the
// host, so steps overlap only while no drafts are expected to pay. Nor do they overlap when either may be
// abandoned.
func (l *loop) holdsBack(f *flight) bool {
	return f.Drafts > 0 || l.scheduler.ShouldAwait(&f.Batch) || l.config.Speculation.plan(f)
}

// draft gives the sequences of a committed step their drafts.
func (l *loop) draft(f *flight) error {
	s := &l.config.Speculation
	if !s.plan(f) {
		return nil
	}
	l.awaitGuides(f.cursors, min(l.stepTime/2, draftPatience))
	asked := map[*drafter]*Stream{}
	for _, d := range f.drafters {
		p, q := d.plan, d.sequence
		switch d.source = p.source; {
		case p.count == 0 || len(q.Drafts) > 0 || d.job.cursors != nil && len(d.job.cursors[q.Index].known) == 0:
		case p.source == fromRequest:
			d.offer(append(q.Drafts[:0], d.expected[:p.count]...), l.config.Vocab)
		case p.source == fromLookup:
			d.offer(appendFrom(q.Drafts[:0], q.Tokens, p.from, p.count), l.config.Vocab)
		case len(q.Tokens)-d.modelHas > s.Model.config.Runner.MaxTokens:
			d.prefill = d.ask(s.Model, 0) // more than a step's work, which the batch must not wait for
		default:
			asked[d] = d.ask(s.Model, p.count)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	l.publish()
	for d, stream := range asked {
		var tokens []int32
		if stream != nil {
			result, _ := stream.Wait() // the tokens before an error are still usable drafts
			tokens = result.Outputs[0].Tokens
		}
		d.offer(tokens, l.config.Vocab)
	}
	if err := s.Model.Err(); err != nil {
		return fmt.Errorf("the draft model: %w", err)
	}
	return nil
}

// ask has the draft model continue the sequence, with the same random numbers. Its prefix cache supplies all
// but the last block. The stream is nil if the sequence exceeds that model's limits.
func (d *drafter) ask(model *Executor, count int) *Stream {
	r, q := *d.job.forDraftModel, d.sequence
	r.Prompt, r.MaxTokens, r.ScoreOnly, r.firstIndex = q.Tokens, count, count == 0, q.Index
	if d.modelHas = len(q.Tokens); d.job.cursors != nil {
		r.Guide, r.StopTokenIDs = d.job.cursors[q.Index].known[0], d.job.endTokens
	}
	stream, _ := model.Submit(context.Background(), r)
	return stream
}

func (s *Stream) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}
