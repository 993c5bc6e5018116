package executor

import (
	"math"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// NoLimit, as MaxTokens, generates until the context or the KV cache is full.
const NoLimit = math.MaxInt

// Limits on a Request, besides those of package op.
const (
	MaxBeamWidth       = op.MaxTop / 2
	MaxStopWordTokens  = 1024 // in all words together
	MaxRetentionRanges = 64
	// MaxLogitGiB bounds the host memory that one request's logits can come to.
	MaxLogitGiB = 8
	// MaxNoRepeatNGram bounds a search that costs every step the n-gram's length times the sequence's.
	MaxNoRepeatNGram = 256
	// MaxCopiedTokens bounds a prompt's length times its sequences, of which each has its own copy.
	MaxCopiedTokens = 1 << 24
)

// Request is a prompt and all that steers its output. Apart from Prompt and MaxTokens, a field's
// zero value means off. A comment gives a field's name in a FieldError where that is not obvious.
type Request struct {
	Prompt []int32
	// MaxTokens is lowered to what the context has room for. With 0 the prompt is only scored and cached.
	MaxTokens int
	// N is the number of sequences to return. They share the prompt's blocks.
	N int
	// Adapter is the request's LoRA adapter. Its DType and shapes are not checked.
	Adapter *op.Adapter

	Sampling Sampling
	Beam     Beam
	Report   Report

	// EndTokens end a sequence, and stay in its output.
	EndTokens []int32
	// StopWords end a sequence whose output ends with one of them, and stay in that output.
	StopWords [][]int32
	// MinTokens bans EndTokens and ignores StopWords while the output is shorter.
	MinTokens int

	// Guide constrains every sequence to a grammar. A sequence that is left with no token to sample ends
	// with StopWord if its text is complete, and otherwise fails the request with a *FieldError.
	Guide Guide
	// Drafts are draft tokens for the start of the output. MaxDraftLen lowers the limit on drafts per step.
	Drafts      []int32 // draft_ids
	MaxDraftLen int

	// Priority is within ±sched.MaxPriority. The highest starts first and is preempted last.
	Priority int
	// Deadline ends the request with TimedOut and the tokens it has, even in the queue.
	Deadline time.Time

	// CacheSalt partitions the prefix cache: requests with different salts share no blocks.
	CacheSalt string
	// Retention ranks the request's blocks for eviction. Where ranges overlap the highest counts.
	Retention []kv.Retention

	// firstIndex is added to each sequence's index when its random stream is derived from the seed.
	firstIndex int
	// drafting says that this request runs on a draft model, to make drafts for the target model.
	drafting bool
}

// Sampling says how tokens are chosen. The zero value is greedy. Package op defines the arithmetic.
type Sampling struct {
	// Temperature 0 is greedy, whatever the filters say.
	Temperature float64
	TopK        int
	TopP, MinP  float64
	// TopPDecay multiplies TopP after each token, down to TopPMin, until TopPResetID is generated.
	TopPDecay, TopPMin float64
	TopPResetID        *int32
	// Seed and a sequence's index fix its random numbers. 0 is a seed like any other.
	Seed uint64

	LogitBias map[int32]float64
	// RepetitionPenalty counts the prompt and the output, and is off at 1 too. The other two count
	// only the output.
	RepetitionPenalty, PresencePenalty, FrequencyPenalty float64
	BadWords                                             [][]int32
	NoRepeatNGram                                        int // no_repeat_ngram_size
}

// Beam asks for beam search when Width is above 1. It obeys Sampling's bias, penalties and bans and
// ignores the rest. The N best hypotheses come at the end, best first; an N of 0 means one.
type Beam struct {
	Width int // beam_width
	// A hypothesis scores its cumulative log-probability over its length to the power LengthPenalty.
	LengthPenalty float64
	EarlyStopping EarlyStopping
	// DiversityRate times the rank of its parent beam is added to a candidate when they are compared.
	DiversityRate float64 // beam_search_diversity_rate
}

// EarlyStopping says when a beam search that has Width finished hypotheses ends. The numbers are
// TensorRT-LLM's.
type EarlyStopping int

const (
	// StopUnlikely ends when no beam, at its present length, beats a hypothesis: transformers' False.
	StopUnlikely EarlyStopping = iota
	// StopAtOnce is transformers' True.
	StopAtOnce
	// StopImpossible ends when no beam could beat a hypothesis at any length: transformers' "never".
	StopImpossible
)

// Report says what to return besides tokens.
type Report struct {
	// LogProbs and Logits are for each output token.
	LogProbs, Logits bool
	// PromptLogProbs and PromptLogits fill Result.Prompt. Such a request computes its whole prompt.
	PromptLogProbs, PromptLogits bool
	// TopLogProbs is how many alternatives come with each token. It implies LogProbs.
	TopLogProbs int
}

// FieldError refuses a request because of one field.
type FieldError struct {
	// Field is the name in snake case, such as "top_p".
	Field string
	// Problem continues a sentence that starts with Field.
	Problem string
}

func (e *FieldError) Error() string { return e.Field + " " + e.Problem }
