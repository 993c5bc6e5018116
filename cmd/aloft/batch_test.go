package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// Lines 2 and 15 run for longer than the test. Line 1 takes more steps than the 12 short lines between
// them, so once its result is printed, theirs are finished and are waiting behind line 2.
func TestASignalLosesNoFinishedResult(t *testing.T) {
	const endless = `{"prompt": "a", "max_tokens": 4000, "beam_width": 24}` + "\n"
	input := `{"prompt": "a", "max_tokens": 100}` + "\n" + endless + strings.Repeat(`{"prompt": "b", "max_tokens": 2}`+"\n", 12) + endless
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		cmd := command(t, nil, "run "+tinyLlama+" --device=cpu --threads=1 --raw --ignore-eos --input=- --json")
		var log strings.Builder
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), &log
		pipe, err := cmd.StdoutPipe()
		if err != nil || cmd.Start() != nil {
			t.Fatal("cannot start", err)
		}
		stdout := bufio.NewReader(pipe)
		if _, err := stdout.ReadString('\n'); err != nil || cmd.Process.Signal(signal) != nil {
			t.Fatal(err, cmd.Wait(), log.String())
		}
		rest, _ := io.ReadAll(stdout)
		_ = cmd.Wait() // the status is checked below
		const first, last = `{"error":"line 2: interrupted before it had finished"}` + "\n", `{"error":"line 15: interrupted before it had finished"}` + "\n"
		if got := string(rest); !strings.HasPrefix(got, first) || strings.Count(got, `"finish_reason":"length"`) != 12 || !strings.HasSuffix(got, last) {
			t.Errorf("%v: got %.2000s", signal, got)
		}
		if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(log.String(), "2 of 15 requests were interrupted, on lines 2, 15") {
			t.Errorf("%v: ended with %v and %s", signal, cmd.ProcessState, log.String())
		}
	}
}

// Nothing has a seed, so a request that ran twice would change its stored result.
func TestKilledRunsLoseAndRepeatNothing(t *testing.T) {
	const count = 60
	for format, line := range map[string]string{
		"aloft":  `{"custom_id": "r%d", "prompt": "a", "max_tokens": %d}`,
		"OpenAI": `{"custom_id": "r%d", "method": "POST", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": %d}}`,
	} {
		var input strings.Builder
		for i := range count {
			fmt.Fprintf(&input, line+"\n", i, 1+i*37%200)
		}
		path := filepath.Join(t.TempDir(), "out.jsonl")
		stored := func() (whole []string) {
			text, _ := os.ReadFile(path) // it may not exist yet
			return slices.DeleteFunc(slices.Collect(strings.Lines(string(text))), func(line string) bool { return !strings.HasSuffix(line, "\n") })
		}
		var before []string
		// Signal 0 does nothing, so the last run ends by itself.
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL, 0} {
			cmd := command(t, nil, "run "+tinyLlama+" --device=cpu --threads=1 --max-batch-size=3 --temperature=2 --ignore-eos --input=- --output="+path)
			var log strings.Builder
			cmd.Stdin, cmd.Stderr = strings.NewReader(input.String()), &log
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			if signal != 0 {
				servetest.Eventually(t, "more results are stored", func() bool { return len(stored()) >= min(len(before)+4, count) })
			}
			_ = cmd.Process.Signal(signal) // on a busy machine, the run may have ended
			err, after := cmd.Wait(), stored()
			if err != nil && signal == 0 || before == nil && len(after) == count {
				t.Fatalf("%s: the run ended with %v and %d results: %s", format, err, len(after), &log)
			}
			for _, line := range before {
				if !slices.Contains(after, line) {
					t.Fatalf("%s: %v lost or changed %s", format, signal, line)
				}
			}
			before = after
		}
		if len(before) != count {
			t.Fatalf("%s: there are %d results", format, len(before))
		}
		for i, line := range before {
			result := servetest.Parse(t, line)
			tokens := len(result.At("output_ids").List()) + int(result.At("response.body.usage.completion_tokens").Number())
			if result.At("custom_id").String() != fmt.Sprint("r", i) || tokens != 1+i*37%200 {
				t.Errorf("%s: result %d is %.300s", format, i, line)
			}
		}
	}
}
