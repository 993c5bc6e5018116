package batch

import (
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/text/reply"
)

// Record is the outcome of one request. Its JSON is a contract.
type Record struct {
	PromptIDs []int32 `json:"prompt_ids"`
	// Sequence is the first of the outputs, which are all listed if there are several.
	Sequence
	Outputs []Sequence `json:"outputs,omitempty"`
	// The prompt's log-probabilities start with null, since nothing predicts its first token.
	PromptLogProbs    []*float32    `json:"prompt_logprobs,omitempty"`
	PromptTopLogProbs [][]Candidate `json:"prompt_top_logprobs,omitempty"`
	ContextLogits     [][]float32   `json:"context_logits,omitempty"`
	Stats             *Stats        `json:"stats,omitempty"`
}

// Sequence is one output. What was not asked for is left out.
type Sequence struct {
	OutputIDs        []int32          `json:"output_ids"`
	Text             string           `json:"text"`
	Reasoning        string           `json:"reasoning_content,omitempty"`
	ToolCalls        []reply.WireCall `json:"tool_calls,omitempty"`
	FinishReason     string           `json:"finish_reason"`
	LogProbs         []float32        `json:"logprobs,omitzero"`
	CumLogProb       *float64         `json:"cum_logprob,omitempty"`
	TopLogProbs      [][]Candidate    `json:"top_logprobs,omitempty"`
	BeamScore        *float64         `json:"beam_score,omitempty"`
	GenerationLogits [][]float32      `json:"generation_logits,omitempty"`
}

// Candidate is one of the likeliest tokens at a position.
type Candidate struct {
	Token   int32   `json:"id"`
	LogProb float32 `json:"logprob"`
}

// Stats holds a request's timings and counts. Times count from its arrival, and are 0 for what never happened.
type Stats struct {
	QueueMS             float64 `json:"queue_ms"`
	TTFTMS              float64 `json:"ttft_ms"`
	TotalMS             float64 `json:"total_ms"`
	ReusedTokens        int     `json:"reused_tokens"`
	Preemptions         int     `json:"pauses"`
	DraftTokens         int     `json:"draft_tokens"`
	AcceptedDraftTokens int     `json:"accepted_draft_tokens"`
}

// NewRecord describes a request's result. Stats is left out unless asked for, as it differs between runs.
func NewRecord(request engine.Request, result engine.Result, withStats bool) Record {
	r := Record{PromptIDs: request.Prompt, ContextLogits: result.Prompt.Logits}
	for _, output := range result.Outputs {
		r.Outputs = append(r.Outputs, newSequence(&request, output))
	}
	if r.Sequence = r.Outputs[0]; len(r.Outputs) == 1 {
		r.Outputs = nil
	}
	if request.PromptLogProbs {
		r.PromptLogProbs = []*float32{nil}
		for _, logProb := range result.Prompt.LogProbs {
			r.PromptLogProbs = append(r.PromptLogProbs, &logProb)
		}
		if len(result.Prompt.Top) > 0 {
			r.PromptTopLogProbs = append([][]Candidate{nil}, candidates(result.Prompt.Top)...)
		}
	}
	if s := result.Stats; withStats {
		since := func(t time.Time) float64 { return max(t.Sub(s.Arrived).Seconds(), 0) * 1e3 }
		r.Stats = &Stats{since(s.Started), since(s.FirstToken), since(s.Finished), s.ReusedTokens, s.Preemptions, s.DraftTokens, s.AcceptedDraftTokens}
	}
	return r
}

func newSequence(request *engine.Request, o engine.Output) Sequence {
	s := Sequence{
		OutputIDs: append([]int32{}, o.Tokens...), Text: o.Text, FinishReason: o.FinishReason(),
		Reasoning: o.Reasoning, ToolCalls: reply.Wire(o.Calls...), TopLogProbs: candidates(o.Top), GenerationLogits: o.Logits,
	}
	if request.LogProbs || request.TopLogProbs > 0 {
		s.LogProbs, s.CumLogProb = append([]float32{}, o.LogProbs...), &o.CumLogProb
	}
	if request.Width > 1 {
		s.BeamScore, s.CumLogProb = &o.BeamScore, &o.CumLogProb
	}
	return s
}

func candidates(top [][]op.Candidate) [][]Candidate {
	lists := make([][]Candidate, len(top))
	for i, position := range top {
		for _, c := range position {
			lists[i] = append(lists[i], Candidate(c))
		}
	}
	return lists
}
