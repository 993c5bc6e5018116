package cli

import (
	"encoding/json"
	"strings"
	"testing"
)

const (
	tinyLlama = "../../../testdata/models/llama"
	tinyGPT2  = "../../../testdata/models/gpt2"
)

type outcome struct {
	stdout, stderr string
	status         int
}

// invoke runs a command line. A model stays on the CPU, where its answers are exact.
func invoke(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	if args[0] == "run" || args[0] == "bench" {
		args = append(args, "--device=cpu")
	}
	var stdout, stderr strings.Builder
	status := Main(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), status}
}

func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	o := invoke(t, stdin, args...)
	if o.status != 0 {
		t.Fatalf("%v: %s", args, o.stderr)
	}
	return o.stdout
}

// object is a line of JSON, read without the types that wrote it so that a renamed field shows.
type object = map[string]any

func objects(t *testing.T, text string) []object {
	t.Helper()
	var list []object
	for line := range strings.Lines(text) {
		var o object
		if err := json.Unmarshal([]byte(line), &o); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		list = append(list, o)
	}
	return list
}

func count(list any) int {
	items, _ := list.([]any)
	return len(items)
}

func TestMistakesGetOneLine(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	for line, want := range map[string]string{
		"run":                                            "usage: aloft run MODEL [PROMPT]",
		"tset":                                           "Did you mean this? test",
		"run M why is the sky blue":                      "got 6 arguments",
		"run M hi --colour":                              "unknown flag: --colour; see aloft run --help",
		"run M hi --top-k many":                          `"many" for "--top-k"`,
		"run M hi --memory-limit 1,5GB":                  "expected a size",
		"run M hi --logit-bias [1]":                      "--logit-bias",
		"run M hi --early-stopping maybe":                "true, false or never",
		"run M hi --input x.jsonl":                       "not both",
		"run M --input absent.jsonl":                     "absent.jsonl",
		"run M --input -":                                "no requests",
		"run M":                                          "standard input is empty",
		"run ./absent hi":                                "./absent",
		"run M hi --top-p 2":                             "top_p is 2",
		"run M hi --max-seq-len 8":                       "context length is 8 tokens",
		"run M hi --kv-cache-tokens 32 --n 4":            "prompt has 15 tokens",
		"run nobody/nothing hi --revision v9":            `revision "v9"`,
		"pull nobody/nothing --revision v9":              `revision "v9"`,
		"run M hi --dtype float64":                       "--dtype",
		"run M/config.json hi":                           "no tokenizer",
		"run M hi --batching-type a --chunking-policy b": `"b"`,
		"pull nobody/nothing":                            "nobody/nothing",
		"bench M --input-len 1,2,3 --requests 1,2":       "--requests has 2 values",
		"bench M --input-len 4000 --output-len 97":       "pass the context of 4096",
	} {
		args := strings.Fields(strings.Replace(line, "M", tinyLlama, 1))
		if args[0] != "pull" {
			args = append(args, "--log-level=error")
		}
		o := invoke(t, "", args...)
		if o.status != 1 || o.stdout != "" || !strings.Contains(o.stderr, want) || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("%s: got %+v, want %q", line, o, want)
		}
	}
}

func TestPullPrintsTheFolder(t *testing.T) {
	if got := succeed(t, "", "pull", tinyLlama); got != tinyLlama+"\n" {
		t.Errorf("got %q", got)
	}
	if got := objects(t, succeed(t, "", "pull", tinyLlama, "--json")); got[0]["path"] != tinyLlama {
		t.Errorf("got %v", got)
	}
}
