package serve_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// question is a request, with the text that it gave alone. With no answer, any text will do.
type question struct{ path, fields, answer string }

// features are the fields that the questions take in turn.
var features = []string{
	`"top_k": 0`,
	`"model": "qv"`,
	`"model": "rslora", "top_p": 0.8, "min_p": 0.01`,
	`"model": "patterns", "guided_regex": "[a-z]{40}"`,
	`"guided_json": {"type": "array", "items": {"type": "integer"}, "minItems": 20}`,
	`"n": 3, "top_k": 20`,
	`"repetition_penalty": 1.3, "frequency_penalty": 0.5, "no_repeat_ngram_size": 2, "bad_words": ["e"]`,
	`"logit_bias": {"70": 100}, "stop": ["never"], "priority": 1`, // repeats, which lookup drafts
	`"draft_ids": [70, 71, 72], "cache_salt": "pepper"`,
	`"use_beam_search": true, "best_of": 2`,
	`"logprobs": true`,
}

// TestSoak runs at its full size, 100,000 requests on 1,000 connections, if ALOFT_TEST_SOAK is set.
func TestSoak(t *testing.T) {
	connections, each := 100, 20
	if os.Getenv("ALOFT_TEST_SOAK") != "" {
		connections, each = 1000, 100
	}
	soakServer(t, engine.Options{Device: "cpu"}, connections, each, 0)
}

func TestSoakOnAGPU(t *testing.T) {
	if _, err := cuda.BusIDs(); err != nil {
		gputest.NoGPU(t, err)
	}
	var least time.Duration
	if os.Getenv("ALOFT_TEST_SOAK") != "" {
		least = 3 * time.Minute
	}
	t.Run("deterministic", func(t *testing.T) {
		soakServer(t, engine.Options{Device: "cuda", Deterministic: true}, 1000, 10, least)
	})
	t.Run("graphs", func(t *testing.T) {
		soakServer(t, engine.Options{Device: "cuda"}, 1000, 10, least)
	})
}

// soakServer sends waves of requests for at least some time, to a server that is short of KV blocks and of LoRA slots.
func soakServer(t *testing.T, options engine.Options, connections, each int, least time.Duration) {
	options.MaxBatchSize, options.MaxNumTokens, options.MaxSeqLen = 64, 128, 1024
	options.Policy.Capacity, options.Speculation.Lookup, options.LoRA.MaxLoRAs = sched.MaxUtilization, true, 2
	options.KVCache = engine.KVCacheOptions{Tokens: 1280, TokensPerBlock: 16, HostBytes: 16 << 20}
	for _, name := range []string{"qv", "rslora", "patterns"} {
		options.LoRA.Adapters = append(options.LoRA.Adapters, engine.NamedAdapter{Name: name, Dir: "../../testdata/adapters/llama-" + name})
	}
	s := servetest.Start(t, llama, servetest.Options{Engine: options, Config: serve.Config{Log: slog.New(slog.DiscardHandler)}})
	questions := askAlone(t, s, options.Device == "cpu" || options.Deterministic)

	// The first wave grows what is grown once: pools, the runtime's spare goroutines, the prefix index.
	idleGoroutines := settle(t, s, runtime.NumGoroutine())
	soak(t, s, questions, connections, min(each, 10))
	settle(t, s, idleGoroutines)
	idleHeap, sent := liveHeap(), 0
	for start := time.Now(); sent == 0 || time.Since(start) < least && !t.Failed(); sent += connections * each {
		soak(t, s, questions, connections, each)
	}
	goroutines, heap := settle(t, s, idleGoroutines), liveHeap()

	t.Logf("after %d requests: %d goroutines and %d KiB of heap, from %d and %d", sent, goroutines, heap>>10, idleGoroutines, idleHeap>>10)
	if heap > idleHeap+2<<20 {
		t.Errorf("the heap grew from %d to %d bytes", idleHeap, heap)
	}
	metrics := s.Get("/metrics").Text()
	if strings.Contains(metrics, `status="5`) || !strings.Contains(metrics, `status="499"`) {
		t.Errorf("want no 5xx, and some clients that left, in\n%s", metrics)
	}
	for _, counter := range []string{"pauses", "kv_blocks_evicted", "prompt_tokens_cached", "draft_tokens_accepted"} {
		if !regexp.MustCompile(`aloft_` + counter + `_total\S* [1-9]`).MatchString(metrics) {
			t.Errorf("the soak had no %s", counter)
		}
	}
}

func askAlone(t *testing.T, s *servetest.Server, repeatable bool) (questions []question) {
	t.Helper()
	for i := range 200 {
		text := strings.Repeat("we sail at dawn ", i%9) + fmt.Sprint(i) // some share cached blocks
		feature := features[i%len(features)]
		q := question{path: completions, fields: fmt.Sprintf(`"prompt": %q`, text)}
		if i%2 == 0 {
			q = question{path: "/v1/chat/completions", fields: fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, text)}
		} else {
			feature = strings.Replace(feature, `"logprobs": true`, `"logprobs": 5, "echo": true`, 1)
		}
		if !strings.Contains(feature, "guided") {
			feature += `, "ignore_eos": true`
		}
		if !strings.Contains(feature, "beam") {
			feature += fmt.Sprintf(`, "seed": %d, "temperature": %d`, i, i%3)
		}
		q.fields += fmt.Sprintf(`, "max_tokens": %d, %s`, 4+i%7, feature)
		body := s.Post(q.path, "{"+q.fields+"}").Text()
		answer, err := textOf(body)
		if err != nil {
			t.Fatalf("%s: %s %v", q.fields, body, err)
		}
		if repeatable {
			q.answer = answer
		}
		questions = append(questions, q)
	}
	return questions
}

func soak(t *testing.T, s *servetest.Server, questions []question, connections, each int) {
	var clients sync.WaitGroup
	for seed := range connections {
		clients.Go(func() {
			client, random := &http.Client{Transport: &http.Transport{}, Timeout: 5 * time.Minute}, rand.New(rand.NewPCG(uint64(seed), uint64(each)))
			defer client.CloseIdleConnections()
			for i := 0; i < each && !t.Failed(); i++ {
				if err := ask(t.Context(), client, s.URL, questions[random.IntN(len(questions))], seed+i, random); err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
}

// ask abandons the request on one turn in ten, and spoils it on another.
func ask(ctx context.Context, client *http.Client, url string, q question, turn int, random *rand.Rand) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	body, wantStatus := fmt.Sprintf(`{%s, "stream": %t}`, q.fields, random.IntN(2) == 0), http.StatusOK
	switch turn % 10 {
	case 0:
		body = body[:len(body)-1] + `, "max_tokens": 800}`
		delay := time.Duration(random.ExpFloat64() * float64(100*time.Millisecond))
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { time.AfterFunc(delay, leave) }})
	case 1:
		spoilt := []string{body[:random.IntN(len(body))], "\xff" + body, strings.Replace(body, `"max_tokens": `, `"max_tokens": -`, 1), `{"prompt": [320]}`}
		body, wantStatus = spoilt[random.IntN(len(spoilt))], http.StatusBadRequest
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+q.path, strings.NewReader(body))
	if err != nil {
		return err
	}
	var whole []byte
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		whole, err = io.ReadAll(response.Body)
	}
	switch {
	case turn%10 == 0:
		return nil // the server's own count shows any 5xx
	case err != nil:
		return err
	case response.StatusCode != wantStatus:
		return fmt.Errorf("%s: %s %s", body, response.Status, whole)
	}
	if text, err := textOf(string(whole)); wantStatus == http.StatusOK && (err != nil || q.answer != "" && text != q.answer) {
		return fmt.Errorf("%s: got %s, want %q", body, whole, q.answer)
	}
	return nil
}

// textOf joins the text of a response, streamed or not, choice after choice.
func textOf(body string) (string, error) {
	texts := make([]string, 3)
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "\n\n") {
		var chunk struct {
			Error   any
			Choices []struct {
				Index          int
				Text           string
				Message, Delta struct{ Content string }
			}
		}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk); err != nil {
			return "", err
		}
		if chunk.Error != nil {
			return "", fmt.Errorf("%v", chunk.Error)
		}
		for _, choice := range chunk.Choices {
			texts[choice.Index] += choice.Text + choice.Message.Content + choice.Delta.Content
		}
	}
	return strings.Join(texts, ""), nil
}

// settle waits until no block is held and no more goroutines are left than a number, and counts them.
func settle(t *testing.T, s *servetest.Server, goroutines int) int {
	t.Helper()
	s.HTTP.CloseIdleConnections()
	servetest.Eventually(t, "requests, blocks and goroutines are back at their idle level", func() bool {
		return s.Idle() && len(s.Engine().Requests()) == 0 && runtime.NumGoroutine() <= goroutines
	})
	return runtime.NumGoroutine()
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // the first only ages the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
