package executor

import (
	"context"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// job is the loop's side of a request. Only the loop writes its Stream, and so reads it unlocked.
type job struct {
	Stream
	ending
	report   Report
	request  *sched.Request
	search   *beamSearch // or nil
	executor *Executor
	// unfinished counts the outputs without a Finish.
	unfinished int

	// bans are the settings of the first sequence, whose bans all share.
	bans *op.Sampling
	// followers and drafters are by sequence, or nil.
	followers     []follower
	drafting      bool
	drafters      []drafter
	maxDraftLen   int
	forDraftModel *Request

	// account is charged for the job until it ends. It may be nil.
	account        *budget.Account
	releaseAccount func()
	// holdsPlace is set for the last job of a list, which is the last to leave the queue.
	holdsPlace bool

	stopContext func() bool
	deadline    *time.Timer
}

func (e *Executor) newJob(r *Request) *job {
	spec := e.spec(r)
	j := &job{
		ending:     ending{r.MinTokens, spec.MaxTokens, slices.Clone(r.EndTokens), cloneWords(r.StopWords)},
		report:     r.Report,
		request:    e.scheduler.NewRequest(spec),
		executor:   e,
		bans:       &spec.Samplings[0],
		drafting:   r.drafting,
		unfinished: max(r.N, 1),
	}
	j.report.LogProbs = r.Report.LogProbs || r.Report.TopLogProbs > 0
	j.job, j.request.Owner = j, j
	j.news, j.done = make(chan struct{}, 1), make(chan struct{})
	j.result.Stats = RequestStats{PromptTokens: len(r.Prompt), Arrived: time.Now()}
	j.result.Outputs = make([]Output, j.unfinished)
	for i := range j.result.Outputs {
		j.result.Outputs[i].Index = i
	}
	if r.Beam.Width > 1 {
		j.search = newBeamSearch(r.Beam, j)
	}
	if r.Guide != nil {
		j.followers = newFollowers(j, r.Guide)
	}
	e.config.Speculation.speculate(j, r)
	return j
}

// steered reports whether the host has a say in the job's steps, by masks or drafts.
func (j *job) steered() bool { return j.followers != nil || j.drafters != nil }

// watch has the end of ctx and the deadline reported to the loop, at no cost to it until then.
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
	report := Report{LogProbs: j.report.PromptLogProbs, Logits: j.report.PromptLogits}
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
	if j.maxTokens == 0 {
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
func (s *Scores) record(score *op.Score, report *Report) {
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
