package main

import (
	"bufio"
	"io"
	"strings"
	"syscall"
	"testing"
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
