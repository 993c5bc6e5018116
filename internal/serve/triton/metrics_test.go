package triton

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

func TestGPUMetricsHaveTritonsUnits(t *testing.T) {
	var machine gpu.Machine
	const text = `{"devices": [{"uuid": "GPU-a", "utilization": {"core_percent": 25}, "power_milliwatts": 70500}, {"uuid": {"error": "lost"}}]}`
	if err := json.Unmarshal([]byte(text), &machine); err != nil {
		t.Fatal(err)
	}
	registry, page := prometheus.NewRegistry(), httptest.NewRecorder()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectGPUs(out, &machine) }))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	got := page.Body.String()
	if !strings.Contains(got, `nv_gpu_utilization{gpu_uuid="GPU-a"} 0.25`) || !strings.Contains(got, `nv_gpu_power_usage{gpu_uuid="GPU-a"} 70.5`) || strings.Contains(got, "memory") {
		t.Error(got)
	}
}

func TestTheGaugesShowAFullQueueWhichRefuses(t *testing.T) {
	f := startEdited(t, func(m *repository.Model) { m.Options.MaxBatchSize, m.Options.MaxQueueSize = 1, 1 })
	defer f.hold()()
	stream := f.send(t.Context(), message("runs", 4000))
	servetest.Eventually(t, "one request runs", func() bool { return f.engine().Stats().Running == 1 })
	_ = stream.Send(message("waits", 1))
	servetest.Eventually(t, "another waits", func() bool { return f.openRequests() == 2 })
	if r := f.Post(generateRoute, `{"text_input": "a", "max_tokens": 1}`); r.Status != http.StatusServiceUnavailable {
		t.Errorf("got %d %s", r.Status, r.Text())
	}
	for name, want := range map[string]float64{
		`nv_inference_pending_request_count{model="tensorrt_llm",version="1"}`:                          1,
		`nv_inference_request_failure{model="ensemble",reason="REJECTED",version="1"}`:                  1,
		`nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="active",version="1"}`:            2,
		`nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="waiting",version="1"}`:           1,
		`nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max",model="tensorrt_llm",version="1"}`: float64(16384 / f.engine().Info.TokensPerBlock),
	} {
		if got := f.Metric(name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}
