package functional

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aloft/aloft/internal/tools/harness/child"
	"github.com/aloft/aloft/internal/tools/harness/client"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

const example = `name: test_own
model: m
axes: {size: {small: 1, large: 2}, mode: ["", fast]}
skip: [{when: {size: large, mode: fast}, reason: too much}]
requests:
  - inputs: {max_tokens: "${size}"}
    expect: {text_output: {contains: b}}
`

func load(t *testing.T, definition string) (Catalogue, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "own.yml"), []byte(definition), 0o600); err != nil {
		t.Fatal(err)
	}
	c, _, err := Load([]string{dir})
	return c, err
}

func TestCatalogue(t *testing.T) {
	c, err := load(t, example)
	if err != nil {
		t.Fatal(err)
	}
	const start, end = "[test_basic-False-1-", "False-True-False-0-128-enableDecoupleMode-V1-disableTrtOverlap-"
	for id, want := range map[string]int{
		"test_own": 4, "test_own[small]": 1, "test_own[small-slow]": 0, "test_gpt_350m_ib": 384, "other.py::test_gpt_350m_ib": 0,
		"test_triton_llm.py::test_gpt_350m_ifb" + start + end + "guaranteed_no_evict-1-1-1-False-ensemble]":                         1,
		"triton_server/test_triton_llm.py::test_gpt_350m_ifb" + start + "--" + end + "-guaranteed_no_evict---1-1-1-False-ensemble]": 1,
	} {
		if got := len(c.Find(id)); got != want {
			t.Errorf("%s names %d cases", id, got)
		}
	}
	if skipped := c.Find("test_own[large-fast]")[0].Skipped(); !strings.HasSuffix(skipped, "too much") || c.Find("test_own[large]")[0].Skipped() != "" {
		t.Errorf("the wrong cases are skipped: %q", skipped)
	}
	if c, err = load(t, strings.Replace(example, "test_own", "test_gpt_350m_ifb", 1)); err != nil || len(c) != 4 {
		t.Errorf("a definition in place of the built-in one left %d cases: %v", len(c), err)
	}
}

func TestDefinitionFaults(t *testing.T) {
	for _, c := range [][3]string{
		{"model: m", "", "needs a model"},
		{"test_own", "../own", `the name is "../own"`},
		{"inputs", "input", `own.yml:6: unknown field "input"`},
		{"${size}", "${sise}", "own.yml:6: ${sise} names no axis"},
		{"size: large,", "size: huge,", `no axis size with the word "huge"`},
		{"{contains: b}", "{}", "request 1: text_output: expected one of"},
		{"contains: b", "matches: (", "missing closing )"},
		{"expect: {text_output: {contains: b}}", "id: x", "either expect or refused"},
		{"- inputs:", "- when: {size: small}\n    inputs:", "test_own[large] sends no request"},
		{`["", fast]`, "[fast, fast]", "two cases have the id"},
		{`["", fast]`, "[" + strings.Repeat("fast,", 5001) + "]", "limit of 10000 cases"},
		{"model: m", "model: m\nmetrics: [{name: x}]", "either equals or increase"},
	} {
		if _, err := load(t, strings.Replace(example, c[0], c[1], 1)); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.40q gave %v, want %s", c[1], err, c[2])
		}
	}
}

func TestEveryCheckCanFail(t *testing.T) {
	var answered atomic.Int64
	routes := http.NewServeMux()
	for route, answer := range map[string]string{
		"/v2/health/ready":                    "",
		"/v2/models/ensemble":                 `{"inputs": [{"name": "stream", "datatype": "BOOL"}]}`,
		"/v2/models/absent":                   "{}",
		"/v2/models/ensemble/generate":        `{"text_output": "abc", "scores": [[-1, -2]]}`,
		"/v2/models/ensemble/generate_stream": `data: {"text_output": "x", "batch_index": 1}` + "\n" + `data: {"text_output": "a"}` + "\n" + `data: {"text_output": "b"}`,
	} {
		routes.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				answered.Add(1)
			}
			fmt.Fprint(w, answer)
		})
	}
	routes.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "count{of=\"a\"} %d\nused 0\n", answered.Load())
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)

	run := func(t *testing.T, request string) error {
		d, err := parseDefinition(input.File{Text: "{name: t, model: m, requests: [{" + request + "}]}"}, "")
		if err != nil {
			t.Fatal(err)
		}
		return (&Runner{Aloft: child.Aloft{Log: io.Discard}, Remote: client.Triton{URL: server.URL}}).Run(t.Context(), &Case{definition: d}, false)
	}
	const metric = "expect: {scores: {count: 2}}}], metrics: [{name: "
	for _, c := range []struct{ request, holds, fails string }{
		{"expect: {text_output: {equals: %s}}", "abc", "ab"},
		{"expect: {text_output: {contains: %s}}", "b", "d"},
		{"expect: {text_output: {lacks: %s}}", "d", "b"},
		{"expect: {text_output: {matches: %s}}", "^a.c$", "^b"},
		{"expect: {%s: {lacks: d}}", "text_output", "absent_output"},
		{"expect: {scores: {count: %s}}", "2", "1"},
		{"expect: {scores: {at_least: %s}}", "-2", "-1.5"},
		{"expect: {scores: {at_most: %s}}", "-1", "-1.5"},
		{"inputs: {stream: true}, expect: {text_output: {equals: %s}}", "[ab, x]", "[x, ab]"},
		{"inputs: {stream: true}, accumulated: %s, expect: {text_output: {count: 2}}", "false", "true"},
		{"model: absent, refused: %s", "404", "400"},
		{"model: %s, refused: 404", "absent", "ensemble"},
		{metric + "count, labels: {of: a}, increase: %s", "1", "2"},
	} {
		if err := run(t, fmt.Sprintf(c.request, c.holds)); err != nil {
			t.Errorf("%s with %s: %v", c.request, c.holds, err)
		}
		if _, failed := errors.AsType[CheckError](run(t, fmt.Sprintf(c.request, c.fails))); !failed {
			t.Errorf("%s with %s did not fail", c.request, c.fails)
		}
	}
	metrics, _ := client.Triton{URL: server.URL}.Metrics(t.Context())
	for _, c := range []struct {
		name   string
		labels map[string]string
		equals float64
		holds  bool
	}{{"used", nil, 0, true}, {"used", nil, 1, false}, {"absent", nil, 0, false}, {"count", map[string]string{"of": "b"}, 0, false}} {
		if err := (metricCheck{Name: c.name, Equals: &c.equals}).check(c.labels, nil, metrics); (err == nil) != c.holds {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	if err := run(t, "inputs: {streem: true}, refused: x"); err == nil || !strings.Contains(err.Error(), "the nearest are stream") {
		t.Errorf("a misspelled input gave %v", err)
	}
}

func FuzzDefinition(f *testing.F) {
	f.Add(example)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDefinition(input.File{Text: text}, "")
		if err != nil {
			return
		}
		cases, _ := d.cases()
		for _, c := range cases[:min(len(cases), 10)] {
			if len(Catalogue(cases).Find(c.ID())) == 0 {
				t.Errorf("%s is not found by its id", c.ID())
			}
		}
	})
}
