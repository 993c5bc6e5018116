package cli

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// valuesOf reads lines of JSON.
func valuesOf(t *testing.T, text string) (values []servetest.Value) {
	t.Helper()
	for line := range strings.Lines(text) {
		values = append(values, servetest.Parse(t, line))
	}
	return values
}

// expectAt takes pairs of a path and the text that is to be found there.
func expectAt(t *testing.T, v servetest.Value, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := v.At(pairs[i]).String(); !strings.HasPrefix(got, pairs[i+1]) {
			t.Errorf("%s is %q, want %q, in %.500s", pairs[i], got, pairs[i+1], v)
		}
	}
}

func TestOpenAIsBatchGetsTheServersAnswers(t *testing.T) {
	calls := []struct{ url, fields, compared string }{
		{"/v1/chat/completions", `"messages": [{"role": "user", "content": "<é>"}], "max_tokens": 9, "seed": 1, "n": 2, "logprobs": true`, "choices"},
		{"/v1/completions", `"prompt": ["a", "b"], "seed": 2, "echo": true`, "choices"},
		{"/v1/responses", `"input": "hello", "max_output_tokens": 5, "seed": 3`, "output.0.content"},
		{"/v1/completions", `"prompt": "a", "top_p": 2`, "error"},
	}
	var input strings.Builder
	for i, c := range calls {
		fmt.Fprintf(&input, `{"custom_id": "r%d", "method": "POST", "url": %q, "body": {"model": "gpt-4o", "stream": true, "store": true, "trace": 1, %s}}`+"\n", i, c.url, c.fields)
	}
	o := invoke(t, input.String(), "run", tinyLlama, "--input=-")
	results, s := valuesOf(t, o.stdout), servetest.Start(t, tinyLlama, servetest.Options{})
	if len(results) != len(calls) || o.status != 1 || !strings.Contains(o.stderr, "1 of 4 requests failed") ||
		strings.Count(o.stderr, `names the model "gpt-4o"`) != 1 || strings.Count(o.stderr, "field=trace") != 1 {
		t.Fatalf("got %+v", o)
	}
	for i, c := range calls {
		served := s.Post(c.url, "{%s}", c.fields)
		if served.JSON().At(c.compared).Any == nil {
			t.Fatalf("the server answered %s", served.Text())
		}
		expectAt(t, results[i], "id", "batch_req_", "custom_id", fmt.Sprint("r", i), "error", "null",
			"response.status_code", fmt.Sprint(served.Status), "response.body."+c.compared, served.JSON().At(c.compared).String())
	}
	expectAt(t, results[0], "response.body.id", "chatcmpl-"+results[0].At("response.request_id").String(), "response.body.model", tinyLlama)
}

func TestABadLineOfOpenAIsBatchFailsAlone(t *testing.T) {
	o := invoke(t, `oops
{"custom_id": "a", "url": "/v1/load_lora_adapter", "body": {}}
{"custom_id": "b", "method": "GET", "url": "/v1/completions", "body": {}}
{"custom_id": "c", "url": "/v1/completions"}
{"id": 4, "prompt": "a"}
{"custom_id": "`+strings.Repeat("x", 1024)+`", "url": "/v1/completions", "body": {"prompt": "a"}}
{"custom_id": "d", "url": "/v1/completions", "body": {"prompt": "a", "a": `+strings.Repeat("[", 65)+strings.Repeat("]", 65)+`}}
{"url": "/v1/completions", "body": {"prompt": "a"}}`, "run", tinyLlama, "--input=-")
	results := valuesOf(t, o.stdout)
	if len(results) != 8 || !strings.Contains(o.stderr, "7 of 8 requests failed") {
		t.Fatalf("got %+v", o)
	}
	for i, want := range [][2]string{
		{"null", "not JSON"}, {"a", `url is "/v1/load_lora_adapter"`}, {"b", `method is "GET"`}, {"c", "body is required"},
		{"4", `unknown key "prompt", in a file of OpenAI's`}, {"null", "custom_id and id must have at most 1024 bytes"},
	} {
		expectAt(t, results[i], "custom_id", want[0], "response", "null", "error.code", "invalid_request", "error.message", fmt.Sprintf("line %d: %s", i+1, want[1]))
	}
	expectAt(t, results[6], "response.status_code", "400", "response.body.error.message", "the body nests deeper")
	expectAt(t, results[7], "response.status_code", "200")
}

func TestFlagsAreTheDefaultsOfOpenAIsBodies(t *testing.T) {
	results := valuesOf(t, succeed(t, `{"url": "/v1/completions", "body": {"prompt": "a"}}
{"url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "a"}], "max_completion_tokens": 2}}
{"url": "/v1/responses", "body": {"input": "a"}}`, "run", tinyLlama, "--input=-", "--max-tokens=3", `--logit-bias={"68": 100}`))
	expectAt(t, results[0], "response.body.choices.0.text", "aaa", "response.body.usage.completion_tokens", "3")
	expectAt(t, results[1], "response.body.choices.0.message.content", "aa", "response.body.usage.completion_tokens", "2")
	expectAt(t, results[2], "response.body.usage.output_tokens", "3")
}

func TestABodysModelChoosesItsAdapter(t *testing.T) {
	var input strings.Builder
	for _, model := range []string{"a", "typo", tinyLlama} {
		fmt.Fprintf(&input, `{"url": "/v1/completions", "body": {"prompt": "a", "model": %q}}`+"\n", model)
	}
	run := []string{"run", tinyLlama, "--input=-", firstAdapter}
	for i, want := range []string{"a", "a", tinyLlama} {
		expectAt(t, valuesOf(t, succeed(t, input.String(), run...))[i], "response.body.model", want)
	}
	expectAt(t, valuesOf(t, invoke(t, input.String(), append(run, secondAdapter)...).stdout)[1], "response.status_code", "404")
}

func TestLabelsAreCarriedThrough(t *testing.T) {
	o := invoke(t, `{"id": 9007199254740993, "prompt": "a"}
{"custom_id": "b\n", "id": ["c"], "prompt": "a", "top_p": 2}`, "run", tinyLlama, "--input=-", "--json", "--max-tokens=1")
	if !strings.HasPrefix(o.stdout, `{"id":9007199254740993,"prompt_ids":`) || !strings.Contains(o.stdout, "\n"+`{"custom_id":"b\n","id":["c"],"error":"line 2: top_p`) {
		t.Errorf("got %s", o.stdout)
	}
}

func TestARunResumesOnlyItsOwnOutputAndRetriesItsErrors(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.jsonl")
	input := `{"id": 1, "prompt_ids": [` + strings.Repeat("5,", 99) + `5]}` + "\n" + `{"id": 2, "prompt": "a"}`
	run := func(model string, flags ...string) (outcome, []servetest.Value) {
		o := invoke(t, input, append([]string{"run", model, "--input=-", "--output", path, "--max-tokens=20", "--temperature=2", "--ignore-eos"}, flags...)...)
		text, err := os.ReadFile(path)
		if err != nil || o.stdout != "" {
			t.Fatalf("%v after %+v", err, o)
		}
		return o, valuesOf(t, string(text))
	}
	o, first := run(tinyLlama, "--max-seq-len=64")
	if o.status != 1 || !strings.Contains(o.stderr, "line 1: prompt has 100 tokens, and the context holds 64\naloft: 1 of 2 requests failed; the same") {
		t.Errorf("got %+v", o)
	}
	expectAt(t, first[0], "id", "1", "error", "line 1: prompt has 100 tokens")

	for _, other := range [][]string{{tinyGPT2}, {tinyLlama, "--top-k=2"}, {tinyLlama, "--raw"}, {tinyLlama, "--chat-template=x"}, {tinyLlama, "--quantization=int8"}} {
		if o, left := run(other[0], other[1:]...); o.status != 1 || !strings.Contains(o.stderr, "another input, model or setting") || len(left) != 2 {
			t.Errorf("%v: got %+v", other, o)
		}
	}
	o, second := run(tinyLlama+"/.", "--max-batch-size=3")
	if o.status != 0 || !strings.Contains(o.stderr, "has the results of 1 of 2 requests") || len(second) != 2 {
		t.Fatalf("got %+v", o)
	}
	expectAt(t, second[0], "id", "1", "finish_reason", "length")
	expectAt(t, second[1], "output_ids", first[1].At("output_ids").String()) // which has no seed, so it did not run again

	refused := strings.Repeat(`{"url": "/v1/completions", "body": {"prompt": "a", "top_p": 2}}`+"\n", 9)
	if o := invoke(t, refused, "run", tinyLlama, "--input=-", "--output", path+"2"); strings.Count(o.stderr, ": top_p is 2") != maxShownErrors {
		t.Errorf("got %+v", o)
	}
	if o := invoke(t, "", "run", tinyLlama, "a", "--output", path); !strings.Contains(o.stderr, "--output needs --input") {
		t.Errorf("got %+v", o)
	}
}

func TestProgressIsLoggedWithoutATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		p := newBatchProgress(&log, newLog(&log, slog.LevelInfo), 90, 100)
		for i := range 5 {
			time.Sleep(4 * time.Second)
			p.count(i == 0)
		}
		if want := "aloft: 93 of 100 requests are done, of which 1 failed; about 28s left\n"; log.String() != want {
			t.Errorf("got %q", &log)
		}
	})
}
