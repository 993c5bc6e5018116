package cli

import (
	"fmt"
	"strings"
	"testing"
)

const (
	firstAdapter  = "--lora=a=../../../testdata/adapters/llama-qv"
	secondAdapter = "--lora=b=../../../testdata/adapters/llama-rslora"
)

func TestRunChoosesAdaptersByFlagAndByLine(t *testing.T) {
	run := func(stdin string, args ...string) (answers []string) {
		for _, line := range objects(t, succeed(t, stdin, append([]string{"run", tinyLlama, "--json", "--max-tokens=8"}, args...)...)) {
			answers = append(answers, fmt.Sprint(line["output_ids"]))
		}
		return answers
	}
	plain, a, b := run("hi")[0], run("hi", firstAdapter)[0], run("hi", firstAdapter, secondAdapter, "--adapter=b")[0]
	lines := `{"prompt": "hi", "adapter": "b"}` + "\n" + `{"prompt": "hi"}` + "\n" + `{"prompt": "hi", "adapter": "a"}`
	if got := run(lines, firstAdapter, secondAdapter, "--input=-"); fmt.Sprint(got) != fmt.Sprint([]string{b, plain, a}) || a == plain || a == b {
		t.Errorf("got %v, and one by one %v, %v and %v", got, b, plain, a)
	}
}

func TestBenchSpreadsRequestsOverAdapters(t *testing.T) {
	bench := []string{"bench", tinyLlama + "/config.json", "--json", "--input-len=4", "--output-len=300", "--requests=3", "--loras=3", "--lora-rank=4"}
	// With one LoRA slot, requests can be batched together only if they use the same adapter.
	for flag, batch := range map[string]float64{"--max-loras=1": 1, "--max-loras=0": 3} {
		if report := objects(t, succeed(t, "", append(bench, flag)...))[0]; report["step_batch"] != batch || report["loras"] != 3.0 || report["lora_rank"] != 4.0 {
			t.Errorf("%s: got %v", flag, report)
		}
	}
}

func TestBadAdapterFlagsNameTheFault(t *testing.T) {
	for line, want := range map[string]string{
		"run M hi --lora a":                        "NAME=DIR",
		"run M hi --adapter b " + firstAdapter:     `no adapter is loaded as "b"`,
		"bench M --loras -1":                       "--loras is -1",
		"bench M --loras 1 --lora-rank 0":          "--lora-rank is 0",
		"serve M --served-model-name a --lora a=b": "the model's own name",
	} {
		if o := invoke(t, "", strings.Fields(strings.Replace(line, "M", tinyLlama, 1))...); o.status == 0 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: got %+v, want %q", line, o, want)
		}
	}
}
