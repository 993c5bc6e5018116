package report

import (
	"encoding/csv"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/perf"
)

const hostile = `=cmd|"a",<script>&]]>: #[x]`

// written records cases as a run that is then killed would, and returns a reader of its files.
func written(t *testing.T, cases ...Case) func(name string) string {
	t.Helper()
	w := Writer{Dir: t.TempDir(), Formats: Formats, Machine: gate.Machine{Prefix: "@stage"}, Properties: Fields{{"binary", hostile}}}
	for _, c := range cases {
		if err := w.Add(c); err != nil {
			t.Fatal(err)
		}
	}
	return func(name string) string {
		text, err := os.ReadFile(filepath.Join(w.Dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
}

func measured(id, model string) Case {
	run, _ := perf.Parse(model + "-bs:1-input_output_len:1,1-num_runs:1")
	speed := &perf.Measure{Name: "token_throughput", HigherIsBetter: true}
	row := &gate.Row{Measure: speed, Run: run, Samples: []float64{1e-5}, Threshold: 0.1, Base: 2e-5, Change: 1, Verdict: gate.Regressed}
	return Case{ID: id, Outcome: Failed, Reason: id, Reproduce: id, Start: time.Now(), End: time.Now(), State: Valid, Rows: []*gate.Row{row}}
}

func TestTextStaysText(t *testing.T) {
	read := written(t, measured(hostile, "a"), measured("123", "b"))

	rows, err := csv.NewReader(strings.NewReader(read("perf_script_test_results.csv"))).ReadAll()
	if err != nil || len(rows) != 3 {
		t.Fatalf("got %v, %v", rows, err)
	}
	const result = "test_perf_metric_token_throughput[a-bs:1-input_output_len:1,1-num_runs:1]"
	for column, want := range map[string]string{
		"original_test_name": "'" + hostile, "threshold": "-0.1", "perf_metric": "0.00001", "metric_type": "TOKEN_THROUGHPUT", "test_name": result,
		"perf_case_name": "'@stage/perf/test_perf.py::TestPythonBackendPerf::" + result, "state": "valid", "sm_clk": "",
	} {
		if got := rows[1][slices.Index(rows[0], column)]; got != want {
			t.Errorf("%s is %s, want %s", column, got, want)
		}
	}

	var results map[string]struct {
		Result map[string]any `yaml:"test_result"`
	}
	err = yaml.Unmarshal([]byte(read("perf_script_test_results.yaml")), &results)
	if r := results[result].Result; err != nil || r["original_test_name"] != hostile || r["perf_metric"] != 1e-5 ||
		results[strings.Replace(result, "[a", "[b", 1)].Result["original_test_name"] != "123" {
		t.Errorf("got %v, %v", results, err)
	}
	var properties map[string]string
	if err := yaml.Unmarshal([]byte(read("session_data.yml")), &properties); err != nil || properties["binary"] != hostile {
		t.Errorf("got %v, %v", properties, err)
	}

	var suites junitSuites
	if err := xml.Unmarshal([]byte(read("results.xml")), &suites); err != nil || suites.Suite.Cases[0].Name != hostile || suites.Suite.Cases[0].Failure.Text != hostile {
		t.Errorf("got %+v, %v", suites, err)
	}
	if page := read("report.html"); strings.Contains(page, "<script") || strings.Count(page, "&lt;script&gt;") != 4 || strings.Count(page, "<svg") != 2 {
		t.Errorf("the page is\n%s", page)
	}
}

func TestJUnitTellsOutcomesApart(t *testing.T) {
	var cases []Case
	for _, outcome := range Outcomes {
		cases = append(cases, Case{ID: "a/b.py::C::d[e::f]", Outcome: outcome, Start: time.Now()})
	}
	text := written(t, cases...)("results.xml")
	for part, count := range map[string]int{
		`tests="5" failures="1" errors="1" skipped="2"`: 1, `classname="@stage.a.b.C" name="d[e::f]"`: 5, "<failure ": 1, "<error ": 1, "<skipped ": 2,
	} {
		if strings.Count(text, part) != count {
			t.Errorf("%s is not %d times in\n%s", part, count, text)
		}
	}
}
