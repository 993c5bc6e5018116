package aloft

import (
	"time"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// Stats is a model's load after its last step, and its totals since it was opened.
type Stats struct {
	// Queued requests have not started. Paused ones are preempted, and have given up their KV cache blocks.
	Queued, Running, Paused int
	// Of the KV cache's blocks, the used ones belong to running requests and the cached ones are kept for
	// prefix caching.
	KVBlocks, UsedKVBlocks, CachedKVBlocks int
	// A model with recurrent layers also has blocks that each hold one sequence's state, or a cached snapshot of
	// it. If it has no attention, they count as its KV blocks too.
	StateBlocks, UsedStateBlocks, CachedStateBlocks int

	// The last step had GenerationRows decode rows of one token each, and ContextRows prefill rows with
	// ContextTokens tokens in all.
	GenerationRows, ContextRows, ContextTokens int

	Steps, FinishedRequests, Pauses int64 // Pauses counts preemptions
	// ReusedTokens is how many of the PromptTokens the prefix cache supplied.
	PromptTokens, ReusedTokens, GeneratedTokens int64
	// Of the DraftTokens that were verified, the accepted ones are among the GeneratedTokens.
	DraftTokens, AcceptedDraftTokens int64
}

// Stats returns at once, without disturbing the requests.
func (m *Model) Stats() Stats {
	s := m.engine.Stats()
	stats := Stats{
		Queued: s.Queued, Running: s.Running, Paused: s.Preempted,
		GenerationRows: s.LastStep.DecodeRows, ContextRows: s.LastStep.PrefillRows, ContextTokens: s.LastStep.PrefillTokens,
		Steps: s.Steps, FinishedRequests: s.FinishedRequests, Pauses: s.Preemptions,
		PromptTokens: s.PromptTokens, ReusedTokens: s.ReusedTokens, GeneratedTokens: s.GeneratedTokens,
		DraftTokens: s.DraftTokens, AcceptedDraftTokens: s.AcceptedDraftTokens,
	}
	blocks, states := kv.Sum(s.KV)
	stats.KVBlocks, stats.UsedKVBlocks, stats.CachedKVBlocks = blocks.Blocks, blocks.Used, blocks.Cached
	stats.StateBlocks, stats.UsedStateBlocks, stats.CachedStateBlocks = states.Blocks, states.Used, states.Cached
	return stats
}

// RequestStats says how far a request has come.
type RequestStats struct {
	// ID counts a model's requests from 1.
	ID uint64
	// Stage is "queued", "context" (prefill), "generation" (decode), "paused" (preempted) or "done".
	Stage string
	// ReusedTokens is how many of the PromptTokens the prefix cache supplied. GeneratedTokens sums over the
	// sequences.
	PromptTokens, ReusedTokens, GeneratedTokens int
	// Of the DraftTokens that were verified, the accepted ones are among the GeneratedTokens.
	DraftTokens, AcceptedDraftTokens int
	// Pauses is how often the request was preempted.
	Pauses int
	// Each time is zero until its event has happened.
	Arrived, Started, FirstToken, Finished time.Time
}

// Requests lists the open requests by ID, without disturbing them.
func (m *Model) Requests() []RequestStats { return convert(m.engine.Requests(), newRequestStats) }

func newRequestStats(s executor.RequestStats) RequestStats {
	return RequestStats{
		ID: s.ID, Stage: s.Stage.String(),
		PromptTokens: s.PromptTokens, ReusedTokens: s.ReusedTokens, GeneratedTokens: s.GeneratedTokens, Pauses: s.Preemptions,
		DraftTokens: s.DraftTokens, AcceptedDraftTokens: s.AcceptedDraftTokens,
		Arrived: s.Arrived, Started: s.Started, FirstToken: s.FirstToken, Finished: s.Finished,
	}
}
