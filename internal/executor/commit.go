package executor

import (
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/sched"
)

// commit hands a step's scores to their requests.
func (l *loop) commit(f *flight, scores []op.Score) {
	contexts := f.Step.Rows[f.GenerationRows:]
	step := StepStats{Submitted: f.submitted, Committed: time.Now(), GenerationRows: f.GenerationRows, ContextRows: len(contexts)}
	for _, row := range contexts {
		step.ContextTokens += int(row.Count)
	}
	l.totals.LastStep = step
	l.totals.Steps++
	l.totals.ContextTokens += int64(step.ContextTokens)
	if l.config.OnStep != nil {
		l.config.OnStep(step)
	}

	for i, row := range f.Step.Rows {
		q := f.Sequences[i]
		if row.Sample {
			q.Commit()
		}
		if j := q.Request.Owner.(*job); j.unfinished > 0 {
			j.mu.Lock()
			l.commitRow(j, q, row, scores[:row.Scored], step.Committed)
			j.mu.Unlock()
		}
		scores = scores[row.Scored:]
	}
}

func (l *loop) commitRow(j *job, q *sched.Sequence, row op.Row, scores []op.Score, now time.Time) {
	// A sequence that has ended may have run one step too far. That row is dropped.
	sampled := row.Sample && (j.search != nil || j.result.Outputs[q.Index].Finish == NotFinished)
	prompt := scores
	if row.Sample {
		prompt = scores[:len(scores)-1]
	}
	if !sampled {
		scores = prompt
	}
	if slices.ContainsFunc(scores, func(score op.Score) bool { return score.Token == op.NoToken }) {
		l.finishAll(j, Failed, ErrNoToken, now)
		return
	}

	if stats := &j.result.Stats; stats.Stage == InContext {
		stats.ComputedTokens = max(stats.ComputedTokens, min(int(row.Start+row.Count), stats.PromptTokens))
		if sampled {
			l.setStage(j, Generating)
		}
	}
	if len(prompt) > 0 {
		j.recordPrompt(prompt)
	}
	if !sampled {
		return
	}

	score, before := &scores[len(prompt)], j.result.Stats.GeneratedTokens
	j.recordPromptEnd(score)
	if j.search == nil {
		if reason := j.recordToken(q, score, now); reason != NotFinished {
			l.finish(j, q.Index, reason, now)
		}
		signal(j.news)
	} else if j.search.score(q, score); j.request.AwaitsChoice() {
		j.countToken(now)
		if !j.search.advance(l.scheduler) {
			l.finishAll(j, Length, nil, now)
		}
	}
	l.totals.GeneratedTokens += int64(j.result.Stats.GeneratedTokens - before)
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

// finishAll ends the unfinished outputs for one reason, except that beams bring their own.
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
	// From the last, so that no sequence hands its prompt to one that is about to end.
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
	l.ended = append(l.ended, j)
}
