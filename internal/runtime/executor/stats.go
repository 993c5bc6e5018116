package executor

import (
	"time"

	"github.com/aloft/aloft/internal/runtime/kv"
)

// Stats is the executor's state after its last step, and its totals since it started.
type Stats struct {
	// Queued requests have not started. Running ones hold slots, and Preempted ones have lost theirs.
	Queued, Running, Preempted int
	// KV has an entry for each group.
	KV       []kv.Stats
	LastStep StepStats

	Steps, FinishedRequests, Preemptions int64
	// PromptTokens sums the prompts that have started, and ReusedTokens their cached parts.
	PromptTokens, ReusedTokens int64
	// PrefillTokens were computed, for the first time or after a preemption.
	PrefillTokens, GeneratedTokens   int64
	DraftTokens, AcceptedDraftTokens int64
}

// StepStats describes one step.
type StepStats struct {
	Submitted, Committed time.Time
	// DecodeRows each ran one token that the model had generated, and any drafts after it. With recurrent
	// state, that may follow tokens that run again after a rejected draft. The others are PrefillRows.
	DecodeRows, PrefillRows int
	PrefillTokens           int
}
