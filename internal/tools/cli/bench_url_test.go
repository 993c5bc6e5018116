package cli

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func benchURL(t *testing.T, url string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	status := Main(t.Context(), append([]string{"bench", "--url", url}, args...), nil, &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), status}
}

func saved(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBenchSweepsAServer(t *testing.T) {
	t.Setenv("ALOFT_API_KEY", "k")
	s := servetest.Start(t, tinyLlama, servetest.Options{Config: serve.Config{Keys: []string{"k"}}})
	chart := filepath.Join(t.TempDir(), "sweep.svg")
	o := benchURL(t, s.URL, "--json", "--input-len=70", "--output-len=10", "--requests=20", "--concurrency=3,17", "--n=2", "--top-p=0.9", "--chart", chart)
	reports := objects(t, o.stdout)
	if len(reports) != 2 || o.status != 0 {
		t.Fatalf("got %+v", o)
	}
	for _, r := range reports {
		if r["model"] != "tiny" || r["input_tokens"] != 1400.0 || r["output_tokens"] != 400.0 || r["cached_tokens"] != nil || r["ttft_ms"].(object)["count"] != 20.0 {
			t.Errorf("got %v", r)
		}
	}
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	text, err := os.ReadFile(chart)
	if err != nil || xml.Unmarshal(text, &svg) != nil || !slices.Contains(svg.Texts, "tiny") || !slices.Contains(svg.Texts, "17") {
		t.Errorf("the chart says %q: %v", svg.Texts, err)
	}
}

func TestBenchReadsADatasetHereAndOnAServer(t *testing.T) {
	s := servetest.Start(t, tinyLlama, servetest.Options{})
	flags := []string{"--json", "--rate=200", "--dataset", saved(t, "d.jsonl", `{"input_ids": [5, 6], "output_tokens": 3}`+"\n"+`{"prompt": "hello", "output_tokens": 40}`)}
	for _, o := range []outcome{benchURL(t, s.URL, flags...), invoke(t, "", append([]string{"bench", tinyLlama}, flags...)...)} {
		if r := objects(t, o.stdout); len(r) != 1 || r[0]["input_tokens"] != 5.0 || r[0]["output_tokens"] != 43.0 || r[0]["rate"] != 200.0 {
			t.Errorf("got %+v", o)
		}
	}
}

func TestBenchOfAServerNamesWhatIsWrong(t *testing.T) {
	s := servetest.Start(t, tinyLlama, servetest.Options{})
	dataset := "--dataset=" + saved(t, "d.jsonl", `{"prompt": "a", "output_tokens": 1}`)
	for flags, want := range map[string]string{
		"other":                      "16 failed",
		"--output-len=5000":          "context_length_exceeded",
		"--max-batch-size=4":         "cannot change the server",
		"--url=localhost:1":          "must be like",
		"--rate=inf --json":          "--rate is +Inf",
		"--rate=-1":                  "--rate is -1",
		"--chart=sweep.png":          ".svg",
		dataset + " --requests=2":    "holds 1",
		dataset + " --input-len=100": "input-len",
	} {
		if o := benchURL(t, s.URL, strings.Fields(flags)...); o.status != 1 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: got %+v, want %q", flags, o, want)
		}
	}
}
