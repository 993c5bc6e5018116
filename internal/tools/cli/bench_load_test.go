package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// benchReports runs a benchmark that must succeed, on a model or on the server at a URL.
func benchReports(t *testing.T, target string, flags ...string) []object {
	t.Helper()
	flags = append(flags, "--json")
	if !strings.HasPrefix(target, "http") {
		return objects(t, succeed(t, "", append([]string{"bench", target}, flags...)...))
	}
	o := benchURL(t, target, flags...)
	if o.status != 0 {
		t.Fatalf("got %+v", o)
	}
	return objects(t, o.stdout)
}

func TestBenchSendsOneMixedWorkloadHereToAServerAndFromItsFile(t *testing.T) {
	s, file := servetest.Start(t, tinyLlama, servetest.Options{}), filepath.Join(t.TempDir(), "w.jsonl")
	const mixed = "--input-len=30 --output-len=200 --requests=9 --random-range-ratio=0.8 --seed=3"
	want := benchReports(t, tinyLlama, append(strings.Fields(mixed), "--save-workload", file)...)[0]
	if want["input_tokens"] == 9*30.0 || want["output_tokens"] == 9*200.0 || want["random_range_ratio"] != 0.8 || want["seed"] != 3.0 {
		t.Errorf("got %v", want)
	}
	for _, got := range []object{benchReports(t, s.URL, strings.Fields(mixed)...)[0], benchReports(t, tinyLlama, "--dataset", file)[0]} {
		if got["input_tokens"] != want["input_tokens"] || got["output_tokens"] != want["output_tokens"] {
			t.Errorf("got %v, want the tokens of %v", got, want)
		}
		// Outputs merge when their reader is late, so there may be fewer gaps than tokens.
		if gaps := got["itl_ms"].(object)["count"].(float64); gaps == 0 || gaps > got["output_tokens"].(float64) || got["e2el_ms"].(object)["count"] != 9.0 {
			t.Errorf("got %v", got)
		}
	}
}

func TestBenchReusesOnlyTheSharedPrefixOfItsOwnRun(t *testing.T) {
	s := servetest.Start(t, tinyLlama, servetest.Options{})
	flags := []string{"--random-prefix-len=64", "--input-len=40,40", "--output-len=2", "--requests=4", "--concurrency=1"}
	for _, r := range append(benchReports(t, tinyLlama, flags...), benchReports(t, s.URL, flags...)...) {
		if r["input_tokens"] != 4*104.0 || r["cached_tokens"] != 3*64.0 {
			t.Errorf("got %v", r)
		}
	}
	if r := benchReports(t, tinyLlama, append(flags, "--no-prefix-reuse")...)[0]; r["cached_tokens"] != nil {
		t.Errorf("without reuse, got %v", r)
	}
	repeated := saved(t, "d.jsonl", strings.Repeat(`{"output_tokens": 1, "input_ids": [`+strings.Repeat("5, ", 70)+"5]}\n", 2))
	if r := benchReports(t, tinyLlama, "--dataset", repeated, "--concurrency=1")[0]; r["cached_tokens"] != nil {
		t.Errorf("without a shared prefix, got %v", r)
	}
}

func TestBenchTakesGoodputAsVLLMDoes(t *testing.T) {
	s := servetest.Start(t, tinyLlama, servetest.Options{})
	for limits, good := range map[string]float64{"ttft:1e9 tpot:1e9 e2el:1e9": 3, "ttft:1e9 e2el:1e-9": 0, "tpot:1e9,ttft:1e-9": 0} {
		for _, target := range []string{tinyLlama, s.URL} {
			r := benchReports(t, target, strings.Fields("--input-len=4 --output-len=4 --requests=3 --goodput "+limits)...)[0]
			if g := r["goodput"].(object); g["requests"] != good || len(g["limits_ms"].(object)) != strings.Count(limits, ":") {
				t.Errorf("%s on %s: got %v", limits, target, g)
			}
		}
	}
}

func TestBenchCountsTheExpertsOfAStep(t *testing.T) {
	const moe = "../../../testdata/models/qwen3-moe/config.json" // top 3 of 8
	for _, layout := range []string{"--tp-size=1", "--tp-size=2", "--pp-size=3"} {
		r := benchReports(t, moe, layout, "--input-len=1,30", "--output-len=5", "--requests=1,16")
		if many, _ := r[1]["experts_per_step"].(float64); r[0]["experts_per_step"] != 3.0 || many <= 3 || many > 8 {
			t.Errorf("%s: one request reads %v experts, and 16 read %v", layout, r[0]["experts_per_step"], many)
		}
	}
	if r := benchReports(t, tinyLlama, "--requests=1", "--output-len=1")[0]; r["experts_per_step"] != nil || r["goodput"] != nil {
		t.Errorf("a dense model without limits got %v", r)
	}
}

func TestBenchNamesWhatIsWrongWithALoad(t *testing.T) {
	for flags, want := range map[string]string{
		"--max-seq-len=300 --random-range-ratio=0.5": "up to 384 tokens",
		"--max-seq-len=300 --random-prefix-len=45":   "up to 301 tokens",
		"--goodput ttft:200 tpot:fast":               `"tpot:fast"`,
		"--goodput itl:5":                            `"itl:5"`,
		"--dataset=d --random-prefix-len=4":          "random-prefix-len",
		"--save-workload=w --requests=1,2":           "writes one case",
		"--save-workload=no/such/folder/w":           "--save-workload: ",
	} {
		if o := invoke(t, "", append([]string{"bench", tinyLlama}, strings.Fields(flags)...)...); o.status != 1 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: got %+v, want %q", flags, o, want)
		}
	}
}
