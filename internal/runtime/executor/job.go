package executor

import (
	"context"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// job is the loop's state for a request. Only the loop writes its Stream, so the loop reads it without the
// lock.
type job struct {
	Stream
	stopCriteria
	report   generation.Report
	request  *sched.Request
	search   *beamSearch // or nil
	executor *Executor
	// unfinished counts the outputs without a Finish.
	unfinished int

	// bans is the first sequence's sampling settings. Every sequence has the same bans.
	bans *op.Sampling
	// cursors and drafters are indexed by sequence, or nil.
	cursors       []guideCursor
	drafting      bool
	drafters      []drafter
	maxDraftLen   int
	forDraftModel *Request

	// account is charged for the job until it ends. It may be nil.
	account        *budget.Account
	releaseAccount func()
	// countsInQueue is set for the one job of a list that counts in queueLen: the last to leave the queue.
	countsInQueue bool

	stopContext func() bool
	deadline    *time.Timer
}

func (e *Executor) newJob(r *Request) *job {
	spec := e.spec(r)
	j := &job{
		stopCriteria: stopCriteria{r.MinTokens, spec.OutputLimit, slices.Clone(r.StopTokenIDs), generation.CloneWords(r.StopWordIDs)},
		report:       r.Report,
		request:      e.scheduler.NewRequest(spec),
		executor:     e,
		bans:         &spec.Samplings[0],
		drafting:     r.drafting,
		unfinished:   max(r.N, 1),
	}
	j.report.LogProbs = r.LogProbs || r.TopLogProbs > 0
	j.job, j.request.Owner = j, j
	j.news, j.done = make(chan struct{}, 1), make(chan struct{})
	j.result.Stats = RequestStats{PromptTokens: len(r.Prompt), Arrived: time.Now()}
	j.result.Outputs = make([]Output, j.unfinished)
	for i := range j.result.Outputs {
		j.result.Outputs[i].Index = i
	}
	if r.Width > 1 {
		j.search = newBeamSearch(r.Beam, j)
	}
	if r.Guide != nil {
		j.cursors = newGuideCursors(j, r.Guide)
	}
	e.config.Speculation.speculate(j, r)
	return j
}

// steered reports whether the job's steps need masks or drafts from the host.
func (j *job) steered() bool { return j.cursors != nil || j.drafters != nil }

// watch arranges for a message to the loop when ctx ends or the deadline passes, so the loop need not poll.
func (j *job) watch(ctx context.Context, deadline time.Time) {
	j.stopContext = context.AfterFunc(ctx, func() {
		j.tell(message{finish: Cancelled, sequence: allSequences, err: context.Cause(ctx)})
	})
	if !deadline.IsZero() {
		j.deadline = time.AfterFunc(time.Until(deadline), func() {
			j.tell(message{finish: TimedOut, sequence: allSequences})
		})
	}
}

func (j *job) unwatch() {
	j.stopContext()
	if j.deadline != nil {
		j.deadline.Stop()
	}
}

// recordPrompt keeps the scores of the prompt's next positions.
func (j *job) recordPrompt(scores []op.Score) {
	report := generation.Report{LogProbs: j.report.PromptLogProbs, Logits: j.report.PromptLogits}
	if report.LogProbs {
		report.TopLogProbs = j.report.TopLogProbs
	}
	for i := range scores {
		j.result.Prompt.Tokens = append(j.result.Prompt.Tokens, scores[i].Token)
		j.result.Prompt.record(&scores[i], &report)
	}
}

// recordPromptEnd keeps the logits after the prompt, which every sequence's first Score holds.
func (j *job) recordPromptEnd(score *op.Score) {
	if prompt := &j.result.Prompt; j.report.PromptLogits && len(prompt.Logits) < j.result.Stats.PromptTokens {
		prompt.Logits = append(prompt.Logits, score.Logits)
	}
}

// recordToken adds a sampled token to its sequence, and returns the reason if that ends it.
func (j *job) recordToken(q *sched.Sequence, score *op.Score, now time.Time) FinishReason {
	if j.outputLimit == 0 {
		return Length
	}
	reason := j.after(q.Output(), score.Token)
	q.Append(score.Token)
	output := &j.result.Outputs[q.Index]
	output.Tokens = q.Output()
	output.record(score, &j.report)
	j.chargeOutput(len(output.Tokens))
	if j.report.LogProbs {
		output.CumLogProb += float64(score.LogProb)
	}
	j.countToken(now)
	return reason
}

func (j *job) countToken(now time.Time) {
	stats := &j.result.Stats
	if stats.GeneratedTokens++; stats.GeneratedTokens == 1 {
		stats.FirstToken = now
	}
	stats.LastToken = now
}

// record appends what report asks for, besides the token.
func (s *Scores) record(score *op.Score, report *generation.Report) {
	if report.LogProbs {
		s.LogProbs = append(s.LogProbs, score.LogProb)
	}
	if report.TopLogProbs > 0 {
		s.Top = append(s.Top, slices.Clone(score.Top[:min(len(score.Top), report.TopLogProbs)]))
	}
	if report.Logits {
		s.Logits = append(s.Logits, score.Logits)
	}
}
