package executor

import (
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// Limits on a Request, besides those of its settings.
const (
	// MaxLogitGiB bounds the host memory that one request's logits can come to.
	MaxLogitGiB = 8
	// MaxCopiedTokens bounds a prompt's length times its sequences, of which each has its own copy.
	MaxCopiedTokens = 1 << 24
)

// Request is a prompt and all that steers its output.
//
// The executor reads no setting that is text. Its caller has added the model's end tokens to StopTokenIDs and
// the spellings of BadWords to BadWordIDs, and has turned Adapter, Guiding and Timeout into LoRA, Guide and
// Deadline.
type Request struct {
	Prompt []int32
	generation.Settings

	// LoRA is the request's adapter, or nil. Its DType and shapes are not checked.
	LoRA *op.Adapter
	// Guide constrains every sequence to a grammar. A sequence that is left with no token to sample ends
	// with StopWord if its text is complete, and otherwise fails the request with a *invalid.FieldError.
	Guide Guide
	// Deadline, unless it is zero, ends the request with TimedOut and the tokens it has, even in the queue.
	Deadline time.Time
	// MaxDraftLen, unless it is 0, lowers the limit on drafts per step.
	MaxDraftLen int

	// firstIndex is added to each sequence's index when its random stream is derived from the seed.
	firstIndex int
	// drafting says that this request runs on a draft model, to make drafts for the target model.
	drafting bool
}
