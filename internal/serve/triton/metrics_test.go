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
