package serve_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func TestWorkEndsWhenTheClientLeaves(t *testing.T) {
	// The engine takes one step for each turn that the test gives it.
	turns := make(chan struct{})
	s := servetest.Start(t, llama, servetest.Options{Engine: engine.Options{
		MaxBatchSize: 1, MaxNumTokens: 32, KVCache: engine.KVCacheOptions{NoReuse: true},
		OnStep: func(executor.StepStats) { <-turns },
	}})
	defer close(turns)
	stepUntil := func(what string, done func() bool) {
		servetest.Eventually(t, what, func() bool {
			select {
			case turns <- struct{}{}:
			default:
			}
			return done()
		})
	}
	e := s.Engine()
	prompt := "[" + strings.Repeat("5,", 400) + "5]"
	var moreSteps []int64
	for round := range 100 {
		stage, streamed := []executor.Stage{executor.Prefilling, executor.Decoding}[round%2], round%4 < 2
		request := post(fmt.Sprintf(`{"prompt": [%s, %[1]s], "max_tokens": 2048, "ignore_eos": true, "stream": %t}`, prompt, streamed))
		conn := dial(t, s, request)
		stepUntil("one prompt runs and the other waits", func() bool {
			open := e.Requests()
			return len(open) == 2 && open[0].Stage >= stage
		})
		conn.Close()
		before := e.Stats().Steps
		stepUntil("the engine is idle", s.Idle)
		moreSteps = append(moreSteps, e.Stats().Steps-before)
	}
	// Two steps are in flight. A busy machine may now and then be slow to tell the server of the close.
	if slices.Sort(moreSteps); moreSteps[25] > 3 || moreSteps[99] > 1000 {
		t.Errorf("steps after the client had left: %v", moreSteps)
	}
	servetest.Eventually(t, "all are counted", func() bool { return s.Metric(`aloft_errors_total{code="client_left"}`) == 100 })
}

func TestAClientThatDoesNotReadHoldsUpNobody(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	// The answer is several times what the sockets' buffers hold.
	conn := dial(t, s, post(`{"prompt": "a", "n": 64, "max_tokens": 400, "logprobs": 20, "ignore_eos": true, "stream": true}`))
	servetest.Eventually(t, "the engine finishes", func() bool { return s.Engine().Stats().FinishedRequests == 1 && s.Idle() })
	wantEnd(t, s.Post(completions, stream), "usage.completion_tokens", "2000")
	if strings.Contains(s.Log(), `"output_tokens":25600`) {
		t.Error("the client was sent everything, so it never blocked a write")
	}
	conn.Close()
	servetest.Eventually(t, "the handler ends", func() bool { return strings.Contains(s.Log(), "client_left") })
}

func TestMetrics(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	for range 2 {
		s.Post(completions, `{"prompt": [%s5], "max_tokens": 5, "n": 2, "ignore_eos": true}`, strings.Repeat("5,", 32)).Text()
	}
	s.Post(completions, `{"prompt": []}`).Text()
	s.Get("/secret/path").Text()
	servetest.Eventually(t, "all are recorded", func() bool { return strings.Count(s.Log(), `"msg":"request"`) == 4 })
	for name, want := range map[string]float64{
		"aloft_prompt_tokens_total":                       66,
		"aloft_prompt_tokens_cached_total":                32,
		"aloft_output_tokens_total":                       20,
		"aloft_time_to_first_token_seconds_count":         2,
		"aloft_time_between_tokens_seconds_count":         16,
		"aloft_queue_time_seconds_count":                  2,
		"aloft_request_duration_seconds_count":            2,
		`aloft_finished_sequences_total{reason="length"}`: 4,
		`aloft_errors_total{code="invalid_value"}`:        1,

		`aloft_http_responses_total{route="POST /v1/completions",status="200"}`: 2,
		`aloft_http_responses_total{route="/",status="404"}`:                    1,
	} {
		if got := s.Metric(name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	if between, whole := s.Metric("aloft_time_between_tokens_seconds_sum"), s.Metric("aloft_request_duration_seconds_sum"); between <= 0 || between > 2*whole {
		t.Errorf("two sequences at a time spent %v s between tokens, in %v s", between, whole)
	}
}
