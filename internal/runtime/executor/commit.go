package executor

import (
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// commit hands a step's scores to their requests.
func (l *loop) commit(f *flight, scores []op.Score) {
	if f.unmasked {
		panic("executor: a step was sampled without its masks")
	}
	prefills := f.Step.Rows[f.DecodeRows:]
	step := StepStats{Submitted: f.submitted, Committed: time.Now(), DecodeRows: f.DecodeRows, PrefillRows: len(prefills)}
	for _, row := range prefills {
		step.PrefillTokens += int(row.Count)
	}
	l.noteStepTime(step)
	l.totals.LastStep = step
	l.totals.Steps++
	l.totals.PrefillTokens += int64(step.PrefillTokens)
	if l.config.OnStep != nil {
		l.config.OnStep(step)
	}

	for i, row := range f.Step.Rows {
		q, prompt, chosen := f.Sequences[i], scores[:int(row.Scored)-choices(row)], choices(row)
		if f.Step.Masked {
			chosen -= f.late[i]
		}
		if chosen > 0 {
			q.Commit()
		}
		if j := q.Request.Owner.(*job); j.unfinished > 0 {
			j.mu.Lock()
			l.commitRow(j, q, prompt, scores[len(prompt):][:chosen], step.Committed)
			j.mu.Unlock()
		}
		scores = scores[row.Scored:]
	}
}

func (l *loop) commitRow(j *job, q *sched.Sequence, prompt, chosen []op.Score, now time.Time) {
	if j.search == nil && j.result.Outputs[q.Index].Finish != NotFinished {
		chosen = nil // the sequence has run one step too far
	}
	if slices.ContainsFunc(prompt, func(score op.Score) bool { return score.Token == op.NoToken }) {
		l.finishAll(j, Failed, ErrNoToken, now)
		return
	}

	stats := &j.result.Stats
	if stats.Stage == Prefilling && len(chosen) > 0 {
		l.setStage(j, Decoding)
	}
	if len(prompt) > 0 {
		j.recordPrompt(prompt)
	}
	if len(chosen) == 0 {
		return
	}

	before := stats.GeneratedTokens
	if j.search == nil {
		l.commitTokens(j, q, chosen, now)
		signal(j.news)
	} else {
		l.commitBeam(j, q, &chosen[0], now)
	}
	l.totals.GeneratedTokens += int64(stats.GeneratedTokens - before)
}

// commitTokens appends a row's first sampled token, and each later one while the drafts before it were
// accepted.
func (l *loop) commitTokens(j *job, q *sched.Sequence, scores []op.Score, now time.Time) {
	drafts := q.Drafts[:len(scores)-1]
	if j.drafters != nil && len(q.Output()) == 0 {
		// The last prefill row has no drafts, but its sampled token verifies the request's first draft.
		expected := j.drafters[q.Index].expected
		drafts = expected[:min(len(expected), 1, j.outputLimit)]
	}
	j.result.Stats.DraftTokens += len(drafts)
	l.totals.DraftTokens += int64(len(drafts))

	for i := range scores {
		score := &scores[i]
		if score.Token == op.NoToken {
			l.noToken(j, q, score, now)
			return
		}
		if i > 0 {
			q.Accept()
		}
		accepted := i < len(drafts) && drafts[i] == score.Token
		if accepted {
			j.result.Stats.AcceptedDraftTokens++
			l.totals.AcceptedDraftTokens++
		}
		if j.drafters != nil {
			j.drafters[q.Index].learn(score.Token, drafts[i:])
		}
		j.recordPromptEnd(score)
		if reason := j.recordToken(q, score, now); reason != NotFinished {
			l.finish(j, q.Index, reason, now)
			return
		}
		if j.cursors != nil {
			j.cursors[q.Index].advance(accepted)
		}
		if !accepted {
			break
		}
	}
	if j.cursors != nil {
		j.cursors[q.Index].follow()
	}
}

func (l *loop) noToken(j *job, q *sched.Sequence, score *op.Score, now time.Time) {
	if err := l.whyNoToken(j, q); err != nil {
		l.finishAll(j, Failed, err, now)
		return
	}
	j.recordPromptEnd(score)
	l.finish(j, q.Index, StopWord, now)
}

func (l *loop) commitBeam(j *job, q *sched.Sequence, score *op.Score, now time.Time) {
	if score.Token == op.NoToken {
		l.finishAll(j, Failed, l.whyNoToken(j, q), now)
		return
	}
	j.recordPromptEnd(score)
	if j.search.score(q, score); j.request.AwaitsChoice() {
		j.countToken(now)
		if !j.search.advance(l.scheduler) {
			l.finishAll(j, Length, nil, now)
		}
	}
}

// interrupt ends a request, or one of its sequences, from outside.
func (l *loop) interrupt(m message) {
	j := m.job
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.unfinished == 0:
	case m.sequence == allSequences:
		if j.search != nil {
			j.search.abandon(m.finish)
		}
		l.finishAll(j, m.finish, m.err, time.Now())
	default:
		l.finish(j, m.sequence, m.finish, time.Now())
		signal(j.news)
	}
}

// finishAll ends all unfinished outputs with reason. A beam search's hypotheses keep their own reasons.
func (l *loop) finishAll(j *job, reason FinishReason, err error, now time.Time) {
	j.err = err
	if j.search != nil {
		j.search.report(j.result.Outputs, reason)
		for i := range j.request.Sequences {
			l.scheduler.Stop(&j.request.Sequences[i])
		}
		l.end(j, now)
		return
	}
	// Finish in reverse order, so that no sequence hands its prefill over to one that is about to end.
	for i := range slices.Backward(j.result.Outputs) {
		l.finish(j, i, reason, now)
	}
}

func (l *loop) finish(j *job, index int, reason FinishReason, now time.Time) {
	output := &j.result.Outputs[index]
	if output.Finish != NotFinished {
		return
	}
	output.Finish = reason
	if j.cursors != nil {
		j.cursors[index].stop()
	}
	if j.drafters != nil && j.drafters[index].prefill != nil {
		j.drafters[index].prefill.Cancel()
	}
	l.scheduler.Stop(&j.request.Sequences[index])
	if j.unfinished--; j.unfinished == 0 {
		l.end(j, now)
	}
}

func (l *loop) end(j *job, now time.Time) {
	j.unfinished, j.result.Stats.Finished = 0, now
	j.unwatch()
	l.setStage(j, Done)
	l.totals.FinishedRequests++
	if j.steered() {
		l.steered--
	}
	l.ended = append(l.ended, j)
}
