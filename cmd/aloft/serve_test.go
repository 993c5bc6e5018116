package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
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
	t.Run("several models", aloft.servesSeveralModels)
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

func (b binary) servesSeveralModels(t *testing.T) {
	const gpt2, limitBytes = "../../testdata/models/gpt2", 280 << 20
	flags := []string{"--device=cpu", "--port=0", fmt.Sprint("--memory-limit=", limitBytes), "--max-num-seqs", "4"}
	serve := func(args ...string) *process {
		return startServer(t, exec.CommandContext(t.Context(), string(b), slices.Concat([]string{"serve"}, args, flags)...))
	}
	complete := func(server *process, model string, tokens int) string {
		const body = `{"model": "%s", "prompt": "hello", "max_tokens": %d, "temperature": 0, "ignore_eos": true, "logprobs": 0}`
		return server.Post("/v1/completions", body, model, tokens).JSON().At("choices.0.logprobs.token_logprobs").String()
	}
	both := serve(tinyLlama, gpt2, "--served-model-name", "first", "second")
	for i, c := range []struct {
		model, name string
		tokens      int
	}{{tinyLlama, "first", 3}, {gpt2, "second", 5}} {
		alone := serve(c.model, "--served-model-name", "tiny")
		if got, want := complete(both, c.name, c.tokens), complete(alone, "tiny", c.tokens); got != want || strings.Count(got, "-") < c.tokens {
			t.Errorf("%s answers %s, and alone %s", c.name, got, want)
		}
		if got := both.Get("/v1/models").JSON().At(fmt.Sprintf("data.%d.id", i)).String(); got != c.name {
			t.Errorf("model %d is listed as %s", i, got)
		}
		for metric, want := range map[string]int{"output_tokens_total": c.tokens, "request_duration_seconds_count": 1, "time_between_tokens_seconds_count": c.tokens - 1} {
			if line := fmt.Sprintf("aloft_%s{model=%q} %d\n", metric, c.name, want); !strings.Contains(both.Get("/metrics").Text(), line) {
				t.Errorf("the metrics lack %q", line)
			}
		}
		// Alone, the Llama's cache takes all that the limit leaves.
		if shared, whole := both.Metric(`aloft_kv_blocks{model="first"}`), alone.Metric("aloft_kv_blocks"); i == 0 && (shared >= whole || shared < 0.4*whole) {
			t.Errorf("%s has %v KV blocks, and alone %v", c.name, shared, whole)
		}
	}
	if text := both.Post("/v1/completions", `{"model": "third", "prompt": "a"}`).Text(); !strings.Contains(text, `\"first\" and \"second\" are`) {
		t.Errorf("an unknown model gets %s", text)
	}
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
