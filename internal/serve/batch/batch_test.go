package batch

import (
	"runtime"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
)

func TestLinesWaitForMemoryThatUnreadResultsHold(t *testing.T) {
	e, err := engine.Open(t.Context(), "../../../testdata/models/llama", engine.Options{Device: "cpu"})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	// Each of these lines has 128 KB of logits, and the last would have 160 MB.
	const limit, count = 2 << 20, 40
	budget.Process().SetLimit(limit)
	line := `{"prompt_ids": [` + strings.Repeat("7,", 99) + `7], "max_tokens": 1, "context_logits": true}` + "\n"
	lines, err := Read(strings.NewReader(strings.Repeat(line, count) + `{"prompt_ids": [7], "n": 64, "max_tokens": 2000, "generation_logits": true}`))
	if err != nil {
		t.Fatal(err)
	}
	done := 0
	for record, err := range Run(t.Context(), e, lines, Options{}) {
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
