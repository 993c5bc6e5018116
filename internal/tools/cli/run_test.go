package cli

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
)

func TestRunGivesOneAnswerHoweverThePromptComes(t *testing.T) {
	run := []string{"run", tinyLlama, "--max_tokens=12", "--temperature=0.9", "--seed=11"}
	line := succeed(t, "", append(run, "we\nsail", "--json")...)
	want := objects(t, line)[0]
	if keys := slices.Sorted(maps.Keys(want)); !slices.Equal(keys, []string{"finish_reason", "output_ids", "prompt_ids", "text"}) ||
		count(want["output_ids"]) != 12 || want["finish_reason"] != "length" {
		t.Fatalf("got %s", line)
	}
	if got := succeed(t, "", append(run, "we\nsail")...); got != fmt.Sprintln(want["text"]) {
		t.Errorf("streamed %q, want %q", got, want["text"])
	}
	if got := succeed(t, "\uFEFFwe\r\nsail\r\n", append(run, "--json")...); got != line {
		t.Errorf("from standard input: %s", got)
	}
	ids := strings.ReplaceAll(fmt.Sprint(want["prompt_ids"]), " ", ",")
	input := `{"prompt": "we\nsail"}` + "\n" + `{"messages": [{"role": "user", "content": "we\nsail"}]}` + "\n" + `{"prompt_ids": ` + ids + `}`
	if got := succeed(t, input, append(run, "--json", "--input=-")...); got != strings.Repeat(line, 3) {
		t.Errorf("from a file: %s", got)
	}
}

func TestRunSkipsTheTemplateIfRawOrAbsent(t *testing.T) {
	for model, want := range map[string]int{tinyLlama: 2, tinyGPT2: 1} {
		raw := fmt.Sprint("--raw=", model == tinyLlama)
		if got := objects(t, succeed(t, "", "run", model, "x", raw, "--max-tokens=1", "--json"))[0]; count(got["prompt_ids"]) != want {
			t.Errorf("%s: got %v", model, got)
		}
	}
}

func TestRunKeepsOrderAndOutlivesBadLines(t *testing.T) {
	input := `{"prompt": "slow", "max_tokens": 300}
{"prompt": oops}

{"prompt": ""}
{"prompt_ids": [5, 320]}
{"messages": [{"role": "user", "content": "hi"}]}
{"prompt": "a", "prompt_ids": [5]}
{"prompt": "quick", "max_tokens": 1}
`
	o := invoke(t, input, "run", tinyGPT2, "--input=-", "--json", "--ignore-eos", "--max-queue-size=2")
	got := objects(t, o.stdout)
	if o.status != 1 || len(got) != 7 || !strings.Contains(o.stderr, "5 of 7 requests failed") {
		t.Fatalf("got %+v", o)
	}
	if count(got[0]["prompt_ids"])+count(got[0]["output_ids"]) != 256 || count(got[6]["output_ids"]) != 1 {
		t.Errorf("the good lines gave %v and %v", got[0], got[6])
	}
	for i, want := range []string{"line 2: not JSON", "line 4: prompt is empty", "line 5: prompt has token id 320", "line 6: messages cannot be used: the model has no chat", "line 7: expected exactly one"} {
		if message, _ := got[i+1]["error"].(string); !strings.HasPrefix(message, want) {
			t.Errorf("got %v, want %q", got[i+1], want)
		}
	}

	plain := invoke(t, input, "run", tinyGPT2, "--input=-", "--ignore-eos")
	if want := fmt.Sprint(got[0]["text"], "\n\n", got[6]["text"], "\n\n"); plain.status != 1 || plain.stdout != want || !strings.Contains(plain.stderr, "line 7") {
		t.Errorf("without --json: %+v", plain)
	}
}

func TestALineMayLowerALimitThatWouldNotFit(t *testing.T) {
	got := objects(t, succeed(t, `{"prompt": "x", "max_tokens": 2}`, "run", tinyLlama, "--input=-", "--json", "--n=4", "--kv-cache-tokens=512"))
	if count(got[0]["outputs"]) != 4 {
		t.Errorf("got %v", got)
	}
}

func TestRunPrintsIDsForAModelWithoutATokenizer(t *testing.T) {
	got := succeed(t, `{"prompt_ids": [5]}`, "run", tinyLlama+"-sharded", "--input=-", "--max-tokens=3", "--ignore-eos")
	if count(objects(t, got)[0]["output_ids"]) != 3 {
		t.Errorf("got %q", got)
	}
}

func TestRunSeeds(t *testing.T) {
	input := strings.Repeat(`{"prompt": "x"}`+"\n", 2)
	for flag, wantSame := range map[string]bool{"--seed=0": true, "--json": false} {
		got := objects(t, succeed(t, input, "run", tinyLlama, "--input=-", "--json", "--top-p=0.99", "--max-tokens=16", "--ignore-eos", flag))
		if reflect.DeepEqual(got[0], got[1]) != wantSame {
			t.Errorf("%s: got %v", flag, got)
		}
	}
}

func TestRunReports(t *testing.T) {
	got := objects(t, succeed(t, "", "run", tinyGPT2, "xyz", "--max-tokens=4", "--ignore-eos", "--beam-width=3", "--n=2",
		"--logprobs", "--top-logprobs=2", "--prompt-logprobs", "--context-logits", "--generation-logits", "--stats"))[0]
	for key, want := range map[string]int{
		"outputs": 2, "logprobs": 4, "top_logprobs": 4, "generation_logits": 4, "prompt_logprobs": 3, "prompt_top_logprobs": 3, "context_logits": 3,
	} {
		if count(got[key]) != want {
			t.Fatalf("%s has %d entries, want %d", key, count(got[key]), want)
		}
	}
	if got["prompt_logprobs"].([]any)[0] != nil || got["beam_score"] == nil || got["cum_logprob"] == nil || got["stats"].(object)["ttft_ms"].(float64) <= 0 {
		t.Errorf("got %v", got)
	}

	line := succeed(t, "", "run", tinyGPT2, "x", "--max-tokens=0", "--logprobs")
	if !strings.Contains(line, `"output_ids":[],"text":"","finish_reason":"length","logprobs":[]`) {
		t.Errorf("with no output: %s", line)
	}
}

func TestRunSaysWhenItsOwnLimitCutsAnAnswer(t *testing.T) {
	if o := invoke(t, "", "run", tinyLlama, "x", "--ignore-eos"); !strings.Contains(o.stderr, "cut short (length) after 1024 tokens") {
		t.Errorf("got %q", o.stderr)
	}
}

func TestEngineFlagsTakeTensorRTSpellings(t *testing.T) {
	o := invoke(t, "", "run", tinyLlama, "x", "--max_tokens=1", "--scheduler_policy=MAX_UTILIZATION", "--kv_cache_tokens=64", "--host_cache_size=1MiB")
	if o.status != 0 || !strings.Contains(o.stderr, "KV cache for 64 tokens, 1.0 MiB of host cache") || !strings.Contains(o.stderr, "warning: the context is lowered") {
		t.Errorf("got %+v", o)
	}
}

// A line's keys are promised to be the flags' names.
func TestEverySettingHasAFlagOfItsName(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[generation.Settings]()) {
		if field.Anonymous || field.Name == "ScoreOnly" { // which is --max-tokens 0
			continue
		}
		var settings generation.Settings
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		addRequestFlags(flags, &settings)
		target := reflect.ValueOf(&settings).Elem().FieldByIndex(field.Index)
		before := fmt.Sprint(reflect.Indirect(target))
		name := strings.ReplaceAll(cmp.Or(strings.Trim(field.Tag.Get("json"), "-"), "max_tokens"), "_", "-")
		accepted := slices.ContainsFunc([]string{"7", "true", "7s", "[7]", "[[7]]", `{"7": 7}`, "[{}]"}, func(text string) bool {
			return flags.Set(name, text) == nil
		})
		if !accepted || fmt.Sprint(reflect.Indirect(target)) == before {
			t.Errorf("--%s does not set %s", name, field.Name)
		}
	}
}

func TestChatRemembersUntilCleared(t *testing.T) {
	e, err := engine.Open(t.Context(), tinyLlama, engine.Options{Device: "cpu", MaxSeqLen: 128})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	r := runCommand{engine: e, json: true, cmd: newRun()}
	r.MaxTokens = 2
	var stdout, stderr strings.Builder
	r.cmd.SetContext(t.Context())
	r.cmd.SetIn(strings.NewReader("one\n\n" + strings.Repeat("x", 200) + "\ntwo\n/clear\none\n"))
	r.cmd.SetOut(&stdout)
	r.cmd.SetErr(&stderr)
	if err := r.chat(); err != nil {
		t.Fatal(err)
	}
	turns := objects(t, stdout.String())
	if len(turns) != 3 || !reflect.DeepEqual(turns[0], turns[2]) || !strings.Contains(stderr.String(), "context length is 128 tokens") {
		t.Fatalf("got %v and %q", turns, &stderr)
	}
	want, err := e.MessagesRequest(t.Context(), []engine.Message{
		{Role: "user", Content: "one"}, {Role: "assistant", Content: turns[0]["text"].(string)}, {Role: "user", Content: "two"},
	})
	if err != nil || fmt.Sprint(turns[1]["prompt_ids"]) != fmt.Sprint(want.Prompt) {
		t.Errorf("the second prompt is %v, want %v, %v", turns[1]["prompt_ids"], want.Prompt, err)
	}
}
