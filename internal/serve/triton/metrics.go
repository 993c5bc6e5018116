package triton

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// collector gives the metrics that Triton and its backend do, under their names.
type collector struct {
	*Service
	gpus func() (*gpu.Session, error)
}

func newCollector(s *Service) collector {
	return collector{s, sync.OnceValues(func() (*gpu.Session, error) { return gpu.Open() })}
}

// Describe sends no descriptors, since models are loaded and unloaded.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.collectModels(out)
	if session, err := c.gpus(); err == nil {
		if machine, err := session.Read(); err == nil {
			collectGPUs(out, machine)
		}
	}
}

// ModelMetrics returns a collector without the GPU metrics, which are slow to query.
func (s *Service) ModelMetrics() prometheus.Collector {
	return prometheus.CollectorFunc(s.collectModels)
}

func (s *Service) collectModels(out chan<- prometheus.Metric) {
	for _, m := range s.list() {
		own := series{out, prometheus.Labels{"model": m.name, "version": version}}
		sum, definition := m.tally.read(), m.definition.Load()
		own.requests(&sum)
		if weights, err := s.server.Model(definition.Engine); err == nil && definition.Kind == trtllm.Tokens {
			own.engine(weights)
			own.histogram("nv_llm_input_token_len", "Tokens in a prompt.", "total_input_tokens", sum.promptTokens)
			own.histogram("nv_llm_output_token_len", "Tokens generated for a prompt.", "total_output_tokens", sum.outputTokens)
		}
	}
}

// series makes the metrics that share some labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) with(label, value string) series {
	s.labels = maps.Clone(s.labels)
	s.labels[label] = value
	return s
}

func (s series) counter(name, help string, value uint64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.CounterValue, float64(value))
}

func (s series) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), prometheus.GaugeValue, value)
}

// gauges makes a family whose members differ in one label.
func (s series) gauges(name, help, label string, values map[string]float64) {
	for member, value := range values {
		s.with(label, member).gauge(name, help, value)
	}
}

func (s series) histogram(name, help, member string, h histogram) {
	buckets := map[float64]uint64{}
	for i, bound := range tokenBounds {
		buckets[bound] = h.upTo[i]
	}
	labels := s.with("response_metric_type", member).labels
	s.out <- prometheus.MustNewConstHistogram(prometheus.NewDesc(name, help, nil, labels), h.count, float64(h.sum), buckets)
}

func (s series) requests(sum *totals) {
	s.counter("nv_inference_request_success", "Requests that succeeded.", sum.successes)
	s.counter("nv_inference_exec_count", "Executions: one for each request that succeeded.", sum.successes)
	s.counter("nv_inference_count", "Rows in the requests that succeeded.", sum.rows)
	for i, reason := range reasons {
		s.with("reason", reason).counter("nv_inference_request_failure", "Requests that failed.", sum.failures[i])
	}
	for part, took := range map[string]time.Duration{
		"request": sum.successTime, "queue": sum.queue, "compute_input": sum.input, "compute_infer": sum.infer, "compute_output": 0,
	} {
		s.counter("nv_inference_"+part+"_duration_us", "Microseconds, summed over the requests that succeeded.", uint64(took.Microseconds()))
	}
}

func (s series) engine(weights *serve.Model) {
	stats, info := weights.Stats(), weights.Info
	step := stats.LastStep
	if stats.Running == 0 {
		step.PrefillRows, step.PrefillTokens, step.DecodeRows = 0, 0, 0
	}
	blocks, _ := kv.Sum(stats.KV)
	memory := map[string]float64{"cpu": float64(info.HostKVBytes), "gpu": 0, "pinned": 0}
	memory[map[string]string{"cpu": "cpu", "cuda": "gpu"}[info.Device]] += float64(info.WeightBytes + info.ScratchBytes + info.KVBytes)

	s.gauge("nv_inference_pending_request_count", "Requests that wait to start.", float64(stats.Queued))
	s.gauge("nv_model_load_duration_secs", "Time that the model took to load.", weights.Loaded.Sub(weights.Opened).Seconds())
	s.gauges("nv_trt_llm_runtime_memory_metrics", "Bytes in the engine's memory plan.", "memory_type", memory)
	s.gauges("nv_trt_llm_request_metrics", "Requests in the engine.", "request_type", map[string]float64{
		"active": float64(stats.Queued + stats.Running + stats.Preempted), "scheduled": float64(stats.Running),
		"waiting": float64(stats.Queued + stats.Preempted), "context": float64(step.PrefillRows), "max": float64(info.MaxBatchSize),
	})
	s.gauges("nv_trt_llm_kv_cache_block_metrics", "Blocks of the KV cache.", "kv_cache_block_type", map[string]float64{
		"max": float64(blocks.Blocks), "used": float64(blocks.Used), "free": float64(blocks.Blocks - blocks.Used), "reused": float64(blocks.Reused),
		"fraction": float64(blocks.Used) / float64(blocks.Blocks), "tokens_per": float64(info.TokensPerBlock),
	})
	s.gauges("nv_trt_llm_inflight_batcher_metrics", "The engine's last step.", "inflight_batcher_specific_metric", map[string]float64{
		"total_context_tokens": float64(step.PrefillTokens), "generation_requests": float64(step.DecodeRows), "paused_requests": float64(stats.Preempted),
	})
	s.gauges("nv_trt_llm_general_metrics", "The count and the time of the engine's last step.", "general_type", map[string]float64{
		"iteration_counter": float64(stats.Steps), "timestamp": float64(max(step.Committed.UnixMicro(), 0)),
	})
}

// collectGPUs leaves out what a GPU does not report.
func collectGPUs(out chan<- prometheus.Metric, machine *gpu.Machine) {
	for _, device := range machine.Devices {
		uuid, err := device.UUID.Get()
		if err != nil {
			continue
		}
		s := series{out, prometheus.Labels{"gpu_uuid": uuid}}
		if busy, err := device.Utilization.Get(); err == nil {
			s.gauge("nv_gpu_utilization", "The share of time that the GPU is busy.", float64(busy.CorePercent)/100)
		}
		if memory, err := device.Memory.Get(); err == nil {
			s.gauge("nv_gpu_memory_total_bytes", "The GPU's memory.", float64(memory.TotalBytes))
			s.gauge("nv_gpu_memory_used_bytes", "The GPU's memory that is in use.", float64(memory.UsedBytes))
		}
		if milliwatts, err := device.PowerMilliwatts.Get(); err == nil {
			s.gauge("nv_gpu_power_usage", "The GPU's power in watts.", float64(milliwatts)/1000)
		}
	}
}
