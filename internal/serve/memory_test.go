package serve_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	mib      = 1 << 20
	inUse    = "aloft_request_memory_bytes"
	streamed = `"max_tokens": 4, "stream": true`
)

func startWithin(t *testing.T, bytes int64) *servetest.Server {
	return servetest.Start(t, llama, servetest.Options{Config: serve.Config{Memory: budget.New(bytes)}})
}

func wantRefunded(t *testing.T, s *servetest.Server) {
	t.Helper()
	servetest.Eventually(t, "all is refunded", func() bool { return s.Metric(inUse) == 0 })
}

// ids is the JSON of a prompt of so many tokens.
func ids(count int) string { return "[" + strings.Repeat("7,", count-1) + "7]" }

func TestWhatCanNeverFitIsRefusedBeforeItRuns(t *testing.T) {
	s := startWithin(t, 16*mib)
	wantError(t, s.Post(completions, `{"prompt": "a", "user": "%s"}`, strings.Repeat("u", 4*mib)), http.StatusRequestEntityTooLarge, "request_too_large")
	wantError(t, s.Post("/v1/chat/completions", `{"messages": [%s{}]}`, strings.Repeat("{},", 50_000)), http.StatusRequestEntityTooLarge, "request_too_large")
	wantError(t, s.Post("/tokenize", `{"prompt": "%s"}`, strings.Repeat("a ", mib/2)), http.StatusBadRequest, "invalid_value")
	for field, body := range map[string]string{
		"cache_salt":   `{"prompt": "a", "cache_salt": "` + strings.Repeat("s", mib) + `"}`,
		"logprobs":     `{"prompt": "a", "n": 64, "max_tokens": 1000, "logprobs": 20}`,
		"guided_regex": `{"prompt": "a", "n": 64, "guided_regex": "a+"}`,
	} {
		response := s.Post(completions, body)
		if wantError(t, response, http.StatusBadRequest, "invalid_value"); response.JSON().At("error.param").String() != field {
			t.Errorf("too much of %s: got %s", field, response.Text())
		}
	}
	if steps, limit := s.Metric("aloft_steps_total"), s.Metric("aloft_request_memory_limit_bytes"); steps != 0 || limit != 16*mib {
		t.Errorf("%v steps have run, under a limit of %v", steps, limit)
	}
	wantRefunded(t, s)
}

func TestAFloodOfLargeRequestsStaysWithinTheBudgetAndLetsSmallOnesIn(t *testing.T) {
	const limit = 32 * mib
	for name, body := range map[string]func(i int) string{
		"bodies": func(int) string { return `"user": "` + strings.Repeat("u", mib) + `", "prompt": "a"` },
		"schemas": func(i int) string {
			var properties []string
			for j := range 150 {
				properties = append(properties, fmt.Sprintf(`"field_%d_%d": {"type": "string", "maxLength": %d}`, i, j, 20+j))
			}
			return `"prompt": "a", "guided_json": {"type": "object", "properties": {` + strings.Join(properties, ",") + `}}`
		},
		"lists":   func(int) string { return `"prompt": [` + strings.Repeat(`"a",`, 500) + `"a"]` },
		"prompts": func(int) string { return `"n": 64, "echo": true, "logprobs": 20, "prompt": ` + ids(2000) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startWithin(t, limit)
			s.Hold()
			s.Post(completions, `{%s, %s}`, body(0), streamed) // which builds all that is built once
			before, first, admitted := liveHeap(), s.Metric(inUse), 1
			response := s.Post(completions, `{%s, %s}`, body(admitted), streamed)
			for ; response.Status == http.StatusOK && admitted < 1000; admitted++ {
				response = s.Post(completions, `{%s, %s}`, body(admitted+1), streamed)
			}
			wantError(t, response, http.StatusTooManyRequests, serve.MemoryInUse)
			if grown, charged := int64(liveHeap()-before), s.Metric(inUse); charged > limit || float64(grown) > charged-first || response.Header.Get("Retry-After") == "" {
				t.Errorf("%d requests took %d bytes of the heap, and were charged %.0f", admitted, grown, charged-first)
			}
			for range 10 {
				if small := s.Post(completions, `{"prompt": "a", %s}`, streamed); small.Status != http.StatusOK {
					t.Fatalf("a small request got %s", small.Text())
				}
			}
		})
	}
}

func TestClientsThatLeaveAreRefunded(t *testing.T) {
	s := startWithin(t, 64*mib)
	sending := dial(t, s, fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", completions, 4*mib, strings.Repeat(" ", 1000)))
	servetest.Eventually(t, "the body is being read", func() bool { return s.Metric(inUse) > serve.CallBytes })
	if charged := s.Metric(inUse); charged > 2*serve.CallBytes {
		t.Errorf("a client that has sent little holds %.0f bytes", charged)
	}
	sending.Close()
	release := s.Hold()
	s.Post(completions, stream).Leave()
	release()
	wantRefunded(t, s)
}

func TestListsOfPromptsCountOnceEachInTheQueue(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Engine: engine.Options{MaxQueueSize: serve.DefaultQueueSize}})
	s.Hold()
	for range 3 {
		if list := s.Post(completions, `{"prompt": [%s"a"], %s}`, strings.Repeat(`"a",`, 2047), streamed); list.Status != http.StatusOK {
			t.Fatalf("a list got %s", list.Text())
		}
	}
	if bystander := s.Post(completions, stream); bystander.Status != http.StatusOK {
		t.Errorf("the bystander got %s", bystander.Text())
	}
}

func TestALargeAnswerIsNeverWholeInMemory(t *testing.T) {
	s := startWithin(t, 32*mib)
	before := liveHeap()
	response, err := s.HTTP.Post(s.URL+completions, "", strings.NewReader(`{"n": 24, "echo": true, "logprobs": 20, "max_tokens": 1, "prompt": `+ids(2000)+`}`))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	grown := int64(liveHeap() - before) // while the server waits for this client to read
	size, err := io.Copy(io.Discard, response.Body)
	if err != nil || size < 16*mib || grown > size/4 {
		t.Errorf("an answer of %d bytes took %d of the heap: %v", size, grown, err)
	}
	wantRefunded(t, s)
}

func TestWriteJSONGivesTheTextOfEncodingJSON(t *testing.T) {
	type value struct {
		Text    string             `json:"text,omitempty"`
		Numbers []float32          `json:"numbers"`
		Keys    map[string]float64 `json:"keys,omitzero"`
		Raw     json.RawMessage    `json:"raw"`
		Null    any                `json:"null,omitempty"`
	}
	rapid.Check(t, func(t *rapid.T) {
		v := value{
			rapid.String().Draw(t, "text"), rapid.SliceOf(rapid.Float32()).Draw(t, "numbers"),
			rapid.MapOf(rapid.String(), rapid.Float64()).Draw(t, "keys"), json.RawMessage(`{ "a": [1.0, "<"] }`), (*int)(nil),
		}
		var got, want bytes.Buffer
		encoder := json.NewEncoder(&want)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(v); err != nil || serve.WriteJSON(&got, v) != nil || got.String()+"\n" != want.String() {
			t.Errorf("got %s, want %s", &got, &want)
		}
	})
}
