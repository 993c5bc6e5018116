package aloft

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/text/reply"
)

// Output is one sequence: the whole of it in a [Result], and what is new in [Model.Generate].
type Output struct {
	// Index counts the request's sequences from 0.
	Index int
	// Text is valid UTF-8. In a stream it can lag behind the tokens, and be empty.
	Text string
	// Reasoning and ToolCalls are kept out of Text in an answer to Messages.
	Reasoning string
	ToolCalls []ToolCall
	Scores
	// CumLogProb is the sequence's log-probability so far. It is set with log-probabilities or beam search.
	CumLogProb float64
	// BeamScore is what ranks the sequences of a beam search.
	BeamScore float64
	// FinishReason is "stop", "tool_calls", "length", "timeout", "cancelled" or "error", and empty
	// until the sequence ends.
	FinishReason string
}

// Scores is a run of tokens. The other lists are parallel to IDs, or are empty if the request's [Report] did
// not ask for them. They describe the model's own distribution, before any sampling setting, except that a
// beam's log-probabilities include the bias and the penalties. All are read-only.
type Scores struct {
	IDs         []int32
	LogProbs    []float32
	TopLogProbs [][]Candidate
	Logits      [][]float32
}

// Candidate is one of the likeliest tokens at a position.
type Candidate struct {
	ID      int32
	LogProb float32
}

// Result is all that a request produced.
type Result struct {
	Outputs   []Output
	PromptIDs []int32
	// Prompt scores the prompt from its second token on. Its Logits has one more row, that after the
	// last token.
	Prompt Scores
	Stats  RequestStats
}

func newResult(prompt []int32, r engine.Result) Result {
	return Result{Outputs: convert(r.Outputs, newOutput), PromptIDs: prompt, Prompt: newScores(r.Prompt), Stats: newRequestStats(r.Stats)}
}

func newOutput(o engine.Output) Output {
	return Output{
		Index: o.Index, Text: o.Text, Reasoning: o.Reasoning, Scores: newScores(o.Scores),
		ToolCalls:  convert(o.Calls, func(call reply.Call) ToolCall { return ToolCall(call) }),
		CumLogProb: o.CumLogProb, BeamScore: o.BeamScore, FinishReason: o.FinishReason(),
	}
}

func newScores(s executor.Scores) Scores {
	top := convert(s.Top, func(position []op.Candidate) []Candidate {
		return convert(position, func(c op.Candidate) Candidate { return Candidate{c.Token, c.LogProb} })
	})
	return Scores{IDs: s.Tokens, LogProbs: s.LogProbs, TopLogProbs: top, Logits: s.Logits}
}
