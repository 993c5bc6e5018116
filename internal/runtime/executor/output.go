package executor

import (
	"time"

	"github.com/aloft/aloft/internal/op"
)

// Scores is a run of tokens. The other lists are parallel to Tokens, or are empty if the request's Report
// did not ask for them. All are read-only.
type Scores struct {
	Tokens []int32
	// LogProbs and Top come from the model's own distribution. In a beam search's output they
	// include the bias and the penalties.
	LogProbs []float32
	Top      [][]op.Candidate
	Logits   [][]float32
}

// Output is one sequence: the whole of it in a Result, and what is new in Stream.Outputs.
type Output struct {
	// Index counts the request's sequences from 0.
	Index int
	Scores
	// CumLogProb sums the sequence so far, if there are LogProbs or beams.
	CumLogProb float64
	// BeamScore is what ranks the hypotheses of a beam search.
	BeamScore float64
	Finish    FinishReason
}

// FinishReason says why a sequence ended. The first six numbers are TensorRT-LLM's.
type FinishReason uint8

// The reasons. Failed comes with an error.
const (
	NotFinished FinishReason = iota
	EndToken
	StopWord
	Length
	TimedOut
	Cancelled
	Failed
)

func (r FinishReason) String() string {
	return [...]string{"not_finished", "end_token", "stop_word", "length", "timed_out", "cancelled", "failed"}[r]
}

// Result is all that a request produced.
type Result struct {
	Outputs []Output
	// Prompt scores the prompt from its second token on. Its Logits has one more row, that after
	// the last token.
	Prompt Scores
	Stats  RequestStats
}

// RequestStats says how far a request has come.
type RequestStats struct {
	// ID counts the executor's requests from 1.
	ID    uint64
	Stage Stage

	PromptTokens int
	// ReusedTokens is how many prompt tokens hit the prefix cache when the request started.
	ReusedTokens int
	// GeneratedTokens sums over the sequences. It counts each step of a beam search once.
	GeneratedTokens int
	// Of the DraftTokens that were verified, the accepted ones are among the GeneratedTokens.
	DraftTokens, AcceptedDraftTokens int
	Preemptions                      int

	// Each time is zero until its event happens. A token's time is when its step committed.
	Arrived, Started, FirstToken, LastToken, Finished time.Time
}

// Stage is a part of a request's life.
type Stage uint8

// The stages. A Preempted request goes back to Prefilling to recompute its tokens.
const (
	Queued Stage = iota
	Prefilling
	Decoding
	Preempted
	Done
)

// String returns the stage's public name: "context" is prefill, "generation" decode and "paused" preempted.
func (s Stage) String() string {
	return [...]string{"queued", "context", "generation", "paused", "done"}[s]
}
