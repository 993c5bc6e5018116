package triton

import (
	"net/http"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

// outcome is how one request went.
type outcome struct {
	arrived time.Time
	rows    int
	results []engine.Result
	failure *serve.Error
}

// tally sums a model's outcomes, for its statistics and its metrics alike.
type tally struct {
	mu     sync.Mutex
	totals totals
}

type totals struct {
	last            time.Time
	successes, rows uint64
	failures        [len(reasons)]uint64
	// input, queue and infer sum to successTime. input ends when the first row is submitted, and queue when it
	// starts.
	successTime, failureTime, input, queue, infer time.Duration
	promptTokens, outputTokens                    histogram
}

// reasons are Triton's for a failure.
var reasons = [...]string{rejected: "REJECTED", canceled: "CANCELED", backend: "BACKEND", other: "OTHER"}

const (
	rejected = iota
	canceled
	backend
	other
)

func reasonOf(failure *serve.Error) int {
	switch failure.Status {
	case http.StatusServiceUnavailable:
		return rejected
	case serve.StatusClientLeft:
		return canceled
	case http.StatusInternalServerError:
		return backend
	default:
		return other
	}
}

var tokenBounds = [...]float64{10, 50, 100, 500, 1000}

// histogram counts the lengths up to each of tokenBounds.
type histogram struct {
	count, sum uint64
	upTo       [len(tokenBounds)]uint64
}

func (h *histogram) observe(tokens int) {
	h.count++
	h.sum += uint64(tokens)
	for i, bound := range tokenBounds {
		if float64(tokens) <= bound {
			h.upTo[i]++
		}
	}
}

func (t *tally) add(done *outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sum := &t.totals
	sum.last = time.Now()
	took := sum.last.Sub(done.arrived)
	if done.failure != nil {
		sum.failures[reasonOf(done.failure)]++
		sum.failureTime += took
		return
	}
	var input, queue time.Duration
	for i, result := range done.results {
		if stats := result.Stats; i == 0 {
			input, queue = stats.Arrived.Sub(done.arrived), max(stats.Started.Sub(stats.Arrived), 0)
		}
		sum.promptTokens.observe(result.Stats.PromptTokens)
		sum.outputTokens.observe(result.Stats.GeneratedTokens)
	}
	sum.successes++
	sum.rows += uint64(done.rows)
	sum.successTime += took
	sum.input += input
	sum.queue += queue
	sum.infer += took - input - queue
}

func (t *tally) read() totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}

func (m *model) statistics() *inference.ModelStatistics {
	sum := m.tally.read()
	over := func(d time.Duration) *inference.StatisticDuration {
		return &inference.StatisticDuration{Count: sum.successes, Ns: uint64(d)}
	}
	failed := &inference.StatisticDuration{Ns: uint64(sum.failureTime)}
	for _, count := range sum.failures {
		failed.Count += count
	}
	return &inference.ModelStatistics{
		Name: m.name, Version: version, LastInference: uint64(max(sum.last.UnixMilli(), 0)), InferenceCount: sum.rows, ExecutionCount: sum.successes,
		InferenceStats: &inference.InferStatistics{
			Success: over(sum.successTime), Fail: failed,
			Queue: over(sum.queue), ComputeInput: over(sum.input), ComputeInfer: over(sum.infer), ComputeOutput: over(0),
			CacheHit: &inference.StatisticDuration{}, CacheMiss: &inference.StatisticDuration{},
		},
	}
}
