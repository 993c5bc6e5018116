package gate

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/perf"
)

const shared = `perf_case_name,threshold,absolute_threshold,perf_metric,device_subtype,state,note
"L4-Perf/perf/test_perf.py::test_perf_metric_inference_time[m-bench-float16-input_output_len:1,1]",0.1,50,1,,,kept
"perf/test_perf.py::test_perf_metric_inference_time[m-bench-float16-maxbs:512-input_output_len:1,1]",0.1,50,2,H100_PCIe
"perf/test_perf.py::test_perf_metric_inference_time[m-bench-float16-input_output_len:1,1]",0.1,50,3,H100_PCIe,invalid
"test_perf_metric_total_output_throughput[m-bench-float16-input_output_len:1,1]",-0.2,10,4
`

func readBaseline(t *testing.T, path string, m Machine) *Baseline {
	t.Helper()
	file, err := input.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	b, err := ParseBaseline(file, m)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func lookUp(t *testing.T, b *Baseline, run perf.Name, m *perf.Measure) Row {
	t.Helper()
	r := Row{Measure: m, Run: run}
	b.apply(&r)
	return r
}

func TestMachinesShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "base.csv")
	if err := os.WriteFile(path, []byte(shared), 0o600); err != nil {
		t.Fatal(err)
	}
	expect := func(bases map[string]float64) {
		t.Helper()
		for hardware, want := range bases {
			if got := lookUp(t, readBaseline(t, path, Machine{Hardware: hardware}), run, duration); got.Base != want {
				t.Errorf("%s has %+v, want %v", hardware, got, want)
			}
		}
	}
	expect(map[string]float64{"L4": 1, "NVIDIA H100 PCIe": 2, "A10": 2})
	if got := lookUp(t, readBaseline(t, path, Machine{}), run, speed); got.Base != 4 || got.Threshold != 0.2 || got.Allowance != 10 {
		t.Errorf("got %+v", got)
	}

	for hardware, amount := range map[string]float64{"H100_PCIe": 5, "A10": 6} {
		if err := readBaseline(t, path, Machine{Hardware: hardware}).Store([]*Row{{Measure: duration, Run: run, Samples: []float64{amount}}}); err != nil {
			t.Fatal(err)
		}
	}
	expect(map[string]float64{"L4": 1, "H100_PCIe": 5, "A10": 6})
	if text, _ := os.ReadFile(path); strings.Count(string(text), "\r\n") != 6 || !strings.Contains(string(text), "kept") {
		t.Errorf("the file is now\n%s", text)
	}
}

func TestBaselineFaults(t *testing.T) {
	for _, c := range [][3]string{
		{"perf_metric,", "value,", "f:1: the header lacks perf_metric"},
		{",50,2,", ",50,NaN,", `f:3: perf_metric is "NaN"`},
		{",50,2,", `,50,"2,5",`, `f:3: perf_metric is "2,5"`},
		{"kept", "kept,more", "f:2: the row has 8 cells"},
		{"test_perf_metric_total", "total", "f:5: perf_case_name or test_name must be like"},
		{`]",-0.2`, "],-0.2", "f is not CSV"},
	} {
		if _, err := ParseBaseline(input.File{Name: "f", Text: strings.Replace(shared, c[0], c[1], 1)}, Machine{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s gave %v, want %s", c[1], err, c[2])
		}
	}
}

func TestTheOriginalsBaseline(t *testing.T) {
	path := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "reference", "test-lists", "base_perf.csv")
	if !input.Exists(path) {
		t.Skip("ALOFT_TEST_DATA has no base_perf.csv")
	}
	g := newGate()
	g.Baseline = readBaseline(t, path, Machine{Hardware: "H200"})
	listed, _ := perf.Parse("llama_v3.1_8b_instruct-bench-float16-input_output_len:128,128-reqs:8192")
	// By TensorRT-LLM's rule, a time regresses past (106778.6 + 50) / 0.9, and a throughput below (9820.4 - 10) / 1.1.
	for _, c := range []struct {
		measure *perf.Measure
		amount  float64
		want    Verdict
	}{{duration, 118690, Passed}, {duration, 118710, Regressed}, {speed, 8920, Passed}, {speed, 8917, Regressed}} {
		if r := g.Once(listed, []perf.Value{{Measure: c.measure, Amount: c.amount}}, nil)[0]; r.Verdict != c.want || r.Hardware != "H100_PCIe" {
			t.Errorf("%s on %s", r, r.Hardware)
		}
	}
}

func FuzzBaseline(f *testing.F) {
	f.Add(shared)
	f.Fuzz(func(t *testing.T, text string) {
		b, err := ParseBaseline(input.File{Text: text}, Machine{})
		if err != nil {
			return
		}
		if r := lookUp(t, b, run, duration); !(r.Base >= 0 && r.Threshold >= 0) || math.IsInf(r.Base, 0) {
			t.Errorf("got %+v", r)
		}
	})
}
