package serve

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// secondsBuckets run from a fast GPU's TPOT to a long request's duration, and are finest in the range of TPOT.
var secondsBuckets = []float64{
	.001, .002, .003, .005, .0075, .01, .015, .02, .03, .05, .075, .1, .15, .2, .3, .5, .75, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300, 600,
}

type metrics struct {
	registry                     *prometheus.Registry
	responses, errors, sequences *prometheus.CounterVec

	queueTime, firstToken, betweenTokens, requestTime *prometheus.HistogramVec
}

// modelMetrics is the series that have one model's name for a label.
type modelMetrics struct {
	sequences *prometheus.CounterVec

	queueTime, firstToken, betweenTokens, requestTime prometheus.Observer
}

func (m *metrics) of(model string) *modelMetrics {
	return &modelMetrics{
		sequences: m.sequences.MustCurryWith(prometheus.Labels{"model": model}),
		queueTime: m.queueTime.WithLabelValues(model), firstToken: m.firstToken.WithLabelValues(model),
		betweenTokens: m.betweenTokens.WithLabelValues(model), requestTime: m.requestTime.WithLabelValues(model),
	}
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, value func() int64) {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("aloft_request_memory_bytes", "Host memory that requests are charged for.", func() int64 { used, _ := s.Memory().Usage(); return used })
	gauge("aloft_request_memory_limit_bytes", "Host memory that requests may hold together.", func() int64 { _, limit := s.Memory().Usage(); return limit })
	registry.MustRegister(engineCollector{s})
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string) *prometheus.HistogramVec {
		return promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: secondsBuckets}, []string{"model"})
	}
	m := &metrics{
		registry:      registry,
		responses:     counter("aloft_http_responses_total", "Responses. A stream that fails counts under its error's status.", "route", "status"),
		errors:        counter("aloft_errors_total", "Requests that were refused, failed or were abandoned.", "code"),
		sequences:     counter("aloft_finished_sequences_total", "Sequences that ran to their end.", "model", "reason"),
		queueTime:     seconds("aloft_queue_time_seconds", "Time in the queue, of the requests that have finished."),
		firstToken:    seconds("aloft_time_to_first_token_seconds", "Time from a request's arrival to its first token."),
		betweenTokens: seconds("aloft_time_between_tokens_seconds", "Time between one token of a running sequence and the next."),
		requestTime:   seconds("aloft_request_duration_seconds", "Time from a request's arrival to its last token."),
	}
	// The counters start at 0, because an alert on a counter's increase would otherwise miss the first error.
	for _, code := range []string{"internal_error", "rate_limit_exceeded", MemoryInUse, "too_many_connections", "invalid_api_key", errClientLeft.Code} {
		m.errors.WithLabelValues(code)
	}
	return m
}

func (m *metrics) countResponse(route string, status int) {
	m.responses.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

// stepObserver measures inter-token latency in the engine's loop, so that a slow client cannot inflate it.
func (m *modelMetrics) stepObserver() func(executor.StepStats) {
	var lastCommit time.Time
	return func(step executor.StepStats) {
		gap := step.Committed.Sub(lastCommit).Seconds()
		for range step.DecodeRows {
			m.betweenTokens.Observe(gap)
		}
		lastCommit = step.Committed
	}
}

// engineCollector reads each engine's statistics once for each scrape.
type engineCollector struct{ server *Server }

// Describe sends no descriptors, since there are no metrics until a model is loaded.
func (engineCollector) Describe(chan<- *prometheus.Desc) {}

func (e engineCollector) Collect(out chan<- prometheus.Metric) {
	for _, model := range e.server.Models() {
		model.collect(out)
	}
}

func (model *Model) collect(out chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, prometheus.Labels{"model": model.Name}), kind, value)
	}
	gauge := func(name, help string, value int) { add(prometheus.GaugeValue, name, help, float64(value)) }
	counter := func(name, help string, value int64) { add(prometheus.CounterValue, name, help, float64(value)) }

	stats := model.Stats()
	gauge("aloft_requests_waiting", "Requests in the queue.", stats.Queued)
	gauge("aloft_requests_running", "Requests in the batch.", stats.Running)
	gauge("aloft_requests_paused", "Preempted requests, which gave up their KV blocks and wait to resume.", stats.Preempted)
	counter("aloft_steps_total", "Steps of the engine.", stats.Steps)
	counter("aloft_pauses_total", "Times that a request was preempted.", stats.Preemptions)
	counter("aloft_prompt_tokens_total", "Tokens in the prompts that have started.", stats.PromptTokens)
	counter("aloft_prompt_tokens_cached_total", "Prompt tokens that the KV cache supplied.", stats.ReusedTokens)
	counter("aloft_output_tokens_total", "Tokens generated.", stats.GeneratedTokens)
	counter("aloft_draft_tokens_total", "Draft tokens verified.", stats.DraftTokens)
	counter("aloft_draft_tokens_accepted_total", "Draft tokens that became output.", stats.AcceptedDraftTokens)

	blocks, states := kv.Sum(stats.KV)
	gauge("aloft_kv_blocks", "Blocks in the KV cache.", blocks.Blocks)
	gauge("aloft_kv_blocks_used", "KV blocks that requests hold.", blocks.Used)
	gauge("aloft_kv_blocks_cached", "KV blocks that wait to be reused.", blocks.Cached)
	counter("aloft_kv_blocks_evicted_total", "Cached KV blocks that made room for others.", blocks.Evicted)
	add(prometheus.GaugeValue, "aloft_kv_usage_ratio", "The share of the KV cache that requests hold, in its fullest pool.", kv.Usage(stats.KV))
	if states.Blocks > 0 {
		gauge("aloft_state_blocks", "Blocks of recurrent state.", states.Blocks)
		gauge("aloft_state_blocks_used", "Blocks of recurrent state that requests hold.", states.Used)
		gauge("aloft_state_blocks_cached", "Snapshots of recurrent state that wait to be reused.", states.Cached)
		counter("aloft_state_blocks_evicted_total", "Snapshots of recurrent state that made room for others.", states.Evicted)
	}
}
