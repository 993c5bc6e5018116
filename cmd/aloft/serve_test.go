package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// TestServe tests the built binary with the tools that its users run against it.
func TestServe(t *testing.T) {
	aloft := binary(filepath.Join(t.TempDir(), "aloft"))
	servetest.Output(t, "go", "build", "-buildvcs=false", "-o", string(aloft), ".")
	t.Run("SIGTERM", aloft.drains)
	t.Run("openai", aloft.servesTheOpenAIPackage)
	t.Run("LoRA", aloft.servesAdapters)
	t.Run("promtool", aloft.satisfiesPromtool)
	t.Run("confined", aloft.servesConfined)
	t.Run("nginx", aloft.isReplacedUnderLoad)
}

func (b binary) drains(t *testing.T) {
	server := b.serve(t, []string{"ALOFT_DRAIN_DELAY=0s", "ALOFT_DRAIN_TIMEOUT=10m"})
	stream := server.Post("/v1/completions", `{"prompt": "a", "max_tokens": 4000, "ignore_eos": true, "stream": true}`)
	terminate(t, server.cmd)
	if events, done := stream.Events(); !done {
		t.Errorf("the stream ends with %v", events[len(events)-1])
	}
	if err := server.cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func (b binary) servesTheOpenAIPackage(t *testing.T) {
	python := servetest.Python(t)
	server := b.serve(t, []string{"ALOFT_API_KEY=sesame"})
	greedy := servetest.Output(t, string(b), "run", tinyLlama, "hello", "--device=cpu", "--max-tokens=12", "--json", "--log-level=error")
	servetest.Output(t, python, "testdata/openai_client.py", server.URL, "sesame", greedy)
}

func (b binary) satisfiesPromtool(t *testing.T) {
	check := exec.CommandContext(t.Context(), servetest.Program(t, "promtool"), "check", "metrics")
	server := b.serve(t, nil)
	server.Post("/v1/completions", `{"prompt": "a"}`).Text()
	server.Post("/v1/completions", `{}`).Text()
	// Triton's names break Prometheus's conventions, and dashboards depend on them.
	check.Stdin = strings.NewReader(regexp.MustCompile(`(?m)^(# \w+ )?nv_.*\n`).ReplaceAllString(server.Get("/metrics").Text(), ""))
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
