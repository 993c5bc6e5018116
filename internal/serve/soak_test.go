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
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// question is a request, with the text that it gave alone.
type question struct{ path, fields, answer string }

// TestSoak runs at its full size, 100,000 requests on 1,000 connections, if ALOFT_TEST_SOAK is set.
func TestSoak(t *testing.T) {
	connections, each := 100, 20
	if os.Getenv("ALOFT_TEST_SOAK") != "" {
		connections, each = 1000, 100
	}
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Log: slog.New(slog.DiscardHandler)}})
	questions := askAlone(t, s)

	// The first wave grows what is grown once: pools, the runtime's spare goroutines, the prefix index.
	idleGoroutines := settle(t, s, runtime.NumGoroutine())
	soak(t, s, questions, connections, each/10)
	settle(t, s, idleGoroutines)
	idleHeap := liveHeap()
	soak(t, s, questions, connections, each)
	goroutines, heap := settle(t, s, idleGoroutines), liveHeap()

	t.Logf("after %d requests: %d goroutines and %d KiB of heap, from %d and %d", connections*each, goroutines, heap>>10, idleGoroutines, idleHeap>>10)
	if heap > idleHeap+2<<20 {
		t.Errorf("the heap grew from %d to %d bytes", idleHeap, heap)
	}
	if metrics := s.Get("/metrics").Text(); strings.Contains(metrics, `status="5`) || !strings.Contains(metrics, `status="499"`) {
		t.Errorf("want no 5xx, and some clients that left, in\n%s", metrics)
	}
}

func askAlone(t *testing.T, s *servetest.Server) (questions []question) {
	t.Helper()
	for i := range 200 {
		text := strings.Repeat("we sail at dawn ", i%9) + fmt.Sprint(i) // some share cached blocks
		q := question{path: completions, fields: fmt.Sprintf(`"prompt": %q`, text)}
		if i%2 == 0 {
			q = question{path: "/v1/chat/completions", fields: fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, text)}
		}
		q.fields += fmt.Sprintf(`, "seed": %d, "temperature": %d, "max_tokens": %d, "ignore_eos": true`, i, i%3, 4+i%7)
		var err error
		if q.answer, err = textOf(s.Post(q.path, "{"+q.fields+"}").Text()); err != nil || q.answer == "" {
			t.Fatalf("%+v: %v", q, err)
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
		body = body[:len(body)-1] + `, "max_tokens": 3000}`
		delay := time.Duration(random.ExpFloat64() * float64(100*time.Millisecond))
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { time.AfterFunc(delay, leave) }})
	case 1:
		spoilt := []string{body[:random.IntN(len(body))], "\xff" + body, strings.Replace(body, `"seed": `, `"top_k": -7`, 1), `{"prompt": [320]}`}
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
	if text, err := textOf(string(whole)); wantStatus == http.StatusOK && (err != nil || text != q.answer) {
		return fmt.Errorf("%s: got %s, want %q", body, whole, q.answer)
	}
	return nil
}

// textOf joins the text of a response, streamed or not.
func textOf(body string) (string, error) {
	var text strings.Builder
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "\n\n") {
		var chunk struct {
			Choices [1]struct {
				Text           string
				Message, Delta struct{ Content string }
			}
		}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk); err != nil {
			return "", err
		}
		choice := chunk.Choices[0]
		text.WriteString(choice.Text + choice.Message.Content + choice.Delta.Content)
	}
	return text.String(), nil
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
