package batch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func openTiny(t *testing.T, options engine.Options) *engine.Engine {
	t.Helper()
	options.Device = "cpu"
	e, err := engine.Open(t.Context(), "../../../testdata/models/llama", options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

func linesOf(tb testing.TB, text string) []Line {
	tb.Helper()
	lines, err := Read(strings.NewReader(text))
	if err != nil {
		tb.Fatal(err)
	}
	return lines
}

func TestLinesWaitForMemoryThatUnreadResultsHold(t *testing.T) {
	e := openTiny(t, engine.Options{})
	// Each of these lines has 128 KB of logits, and the last would have 160 MB.
	const limit, count = 2 << 20, 40
	budget.Process().SetLimit(limit)
	line := `{"prompt_ids": [` + strings.Repeat("7,", 99) + `7], "max_tokens": 1, "context_logits": true}` + "\n"
	lines, err := Read(strings.NewReader(strings.Repeat(line, count) + `{"prompt_ids": [7], "n": 64, "max_tokens": 2000, "generation_logits": true}`))
	if err != nil {
		t.Fatal(err)
	}
	done := 0
	for result := range Run(t.Context(), e, lines, Options{}) {
		record, err := cmp.Or(result.Record, &Record{}), result.Err
		for stats := e.Stats(); stats.Queued+stats.Running > 0; stats = e.Stats() { // as a slow reader would let it
			runtime.Gosched()
		}
		if unread := e.Stats().FinishedRequests - int64(done); unread*100*int64(e.Info.Vocab)*4 > limit {
			t.Fatalf("%d results are unread", unread)
		}
		if done++; done <= count && len(record.ContextLogits) != 100 || done > count && (err == nil || !strings.Contains(err.Error(), "logits cannot be held")) {
			t.Errorf("line %d has %d rows of logits: %v", done, len(record.ContextLogits), err)
		}
	}
	if used, _ := budget.Process().Usage(); used != 0 || done != count+1 {
		t.Errorf("after %d lines, %d bytes are charged", done, used)
	}
}

func TestTheInputMayTakeAQuarterOfTheMemoryLimit(t *testing.T) {
	if _, err := ReadWithin(strings.NewReader(strings.Repeat("{}\n", 1000)), 8<<10); err == nil || !strings.Contains(err.Error(), "2.0 KiB") {
		t.Errorf("got %v", err)
	}
}

func TestOpenAIsLinesWaitForMemory(t *testing.T) {
	e := openTiny(t, engine.Options{})
	budget.Process().SetLimit(1 << 20)
	// Each line is charged some 300 KB, and its body alone 120 KB.
	line := `{"url": "/v1/completions", "body": {"prompt": [` + strings.Repeat("7,", 499) + `7], "max_tokens": 1, "echo": true, "logprobs": 20, "user": "` +
		strings.Repeat("u", 20_000) + `"}}` + "\n"
	for _, unordered := range []bool{false, true} {
		done := 0
		for result := range Run(t.Context(), e, linesOf(t, strings.Repeat(line, 10)), Options{OpenAI: true, Model: "m", Unordered: unordered}) {
			var text strings.Builder
			if done++; result.WriteJSON(&text) != nil || result.Err != nil || !json.Valid([]byte(text.String())) {
				t.Fatalf("%v: %.300s", result.Err, &text)
			}
		}
		if used, _ := budget.Process().Usage(); used != 0 || done != 10 {
			t.Errorf("after %d lines, %d bytes are charged", done, used)
		}
	}
}

func TestTheQueueRefusesNoLargeLine(t *testing.T) {
	e := openTiny(t, engine.Options{MaxBatchSize: 1, MaxQueueSize: 40})
	budget.Process().SetLimit(4 << 20)
	input := `{"prompt": "a", "max_tokens": 1000, "ignore_eos": true}` + "\n" + strings.Repeat(`{"prompt": "a", "max_tokens": 1}`+"\n", 38) +
		`{"prompt": "a", "max_tokens": 1000, "generation_logits": true}`
	for result := range Run(t.Context(), e, linesOf(t, input), Options{}) {
		if result.Err != nil {
			t.Error(result.Err)
		}
	}
}

func TestAResultNeedNotWaitForASlowerOne(t *testing.T) {
	e := openTiny(t, engine.Options{})
	for openAI, form := range map[bool]string{false: "%s\n", true: `{"url": "/v1/completions", "body": %s}` + "\n"} {
		lines := linesOf(t, fmt.Sprintf(form+form, `{"prompt": "a", "max_tokens": 4000, "n": 8, "ignore_eos": true}`, `{"prompt": "b", "max_tokens": 1}`))
		for result := range Run(t.Context(), e, lines, Options{Unordered: true, OpenAI: openAI, Model: "m"}) {
			if result.Number != 2 || result.Err != nil {
				t.Errorf("line %d came first, with %v", result.Number, result.Err)
			}
			break
		}
		servetest.Eventually(t, "leaving the loop refunds the memory", func() bool { used, _ := budget.Process().Usage(); return used == 0 })
	}
}
