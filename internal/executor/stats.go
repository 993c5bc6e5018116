package executor

import (
	"time"

	"github.com/aloft/aloft/internal/kv"
)

// Stats is the executor's state after its last step, and its totals since it started.
type Stats struct {
	// Queued requests have not started. Running ones hold slots, and Paused ones have lost theirs.
	Queued, Running, Paused int
	// KV has an entry for each group.
	KV       []kv.Stats
	LastStep StepStats

	Steps, FinishedRequests, Pauses int64
	// PromptTokens sums the prompts that have started, and ReusedTokens their cached parts.
	PromptTokens, ReusedTokens int64
	// ContextTokens were computed, for the first time or after a pause.
	ContextTokens, GeneratedTokens   int64
	DraftTokens, AcceptedDraftTokens int64
}

// StepStats describes one step.
type StepStats struct {
	Submitted, Committed time.Time
	// GenerationRows each ran one token that the model had generated, and any drafts after it. The others are ContextRows.
	GenerationRows, ContextRows int
	ContextTokens               int
}
