package serve_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	llama       = "../../testdata/models/llama"
	completions = "/v1/completions"
	short       = `{"prompt": "a", "max_tokens": 2, "ignore_eos": true}`
	stream      = `{"prompt": "a", "max_tokens": 2000, "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true}}`
)

func wantLiveAnd(t *testing.T, s *servetest.Server, ready string) {
	t.Helper()
	for path, want := range map[string]string{"/health": ready, "/health/live": "ok"} {
		response := s.Get(path)
		if got := response.JSON().At("status").String(); got != want || (response.Status == http.StatusOK) != (want == "ok") {
			t.Errorf("%s is %d %s, want %s", path, response.Status, got, want)
		}
	}
}

func wantError(t *testing.T, response *servetest.Response, status int, code string) {
	t.Helper()
	if response.JSON().At("error.code").String() != code || response.Status != status {
		t.Errorf("got %d %s, want %d %s", response.Status, response.Text(), status, code)
	}
}

// wantEnd reads a stream, whose last event must have a value at a path.
func wantEnd(t *testing.T, response *servetest.Response, path, want string) {
	t.Helper()
	events, done := response.Events()
	last := events[len(events)-1]
	if last.At(path).String() != want || done != (last.At("error").Any == nil) {
		t.Errorf("the stream ends with %v, done %v; want %s at %s", last, done, want, path)
	}
	if !done && strings.Contains(response.Text(), `"finish_reason":"`) {
		t.Errorf("a stream that failed seems to finish: %s", response.Text())
	}
}

// dial sends text on a connection of its own.
func dial(t *testing.T, s *servetest.Server, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
	return conn
}

func post(body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", completions, len(body), body)
}

func refusesConnections(s *servetest.Server) bool {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	if err == nil {
		conn.Close()
	}
	return err != nil
}

func TestProbesAnswerWhileLoading(t *testing.T) {
	loaded := make(chan struct{})
	s := servetest.Start(t, llama, servetest.Options{Loaded: loaded})
	wantLiveAnd(t, s, "loading")
	wantError(t, s.Post(completions, short), http.StatusServiceUnavailable, "loading")
	if got := s.Metric(`aloft_errors_total{code="loading"}`); got != 1 {
		t.Errorf("counted %v", got)
	}
	close(loaded)
	servetest.Eventually(t, "the model loads", func() bool { return s.Ready() == nil })
	wantLiveAnd(t, s, "ok")
}

func TestLoadingEnds(t *testing.T) {
	loaded := make(chan struct{})
	stopped, broken := servetest.Start(t, llama, servetest.Options{Loaded: make(chan struct{})}), servetest.Start(t, "./absent", servetest.Options{Loaded: loaded})
	stopped.Drain()
	close(loaded)
	if err := stopped.Wait(); err != nil {
		t.Errorf("told to stop: %v", err)
	}
	if err := broken.Wait(); err == nil || !strings.Contains(err.Error(), "absent") || !refusesConnections(broken) {
		t.Errorf("with no model: %v", err)
	}
}

func TestAPortThatNeverBeganToServeIsClosed(t *testing.T) {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		return listener
	}
	s, err := serve.New(serve.Config{Log: slog.New(slog.DiscardHandler), StallTimeout: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	late, nothing := listen(), func(context.Context) error { return nil }
	s.AddPort(serve.Port{Listener: late, Serve: func(context.Context, net.Listener) error { return nil }, Shutdown: nothing, Close: func() {}})
	err = s.Run(t.Context(), listen(), func(context.Context) error { return io.ErrUnexpectedEOF })
	if !errors.Is(err, io.ErrUnexpectedEOF) || !errors.Is(late.Close(), net.ErrClosed) {
		t.Errorf("want the load's error and a closed port, and got %v", err)
	}
}

func TestAFullQueueRefusesAndTheProbesPass(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Engine: engine.Options{MaxBatchSize: 1, MaxQueueSize: 2}})
	release := s.Hold()
	admitted := []*servetest.Response{s.Post(completions, stream)}
	servetest.Eventually(t, "one runs", func() bool { return s.Metric("aloft_requests_running") == 1 })
	admitted = append(admitted, s.Post(completions, stream), s.Post(completions, stream))

	refused := s.Post(completions, stream)
	wantError(t, refused, http.StatusTooManyRequests, "rate_limit_exceeded")
	if refused.Header.Get("Retry-After") != "1" || s.Metric("aloft_requests_waiting") != 2 || s.Metric("aloft_kv_usage_ratio") == 0 {
		t.Errorf("got %v and\n%s", refused.Header, s.Get("/metrics").Text())
	}
	wantLiveAnd(t, s, "ok")
	release()
	for _, response := range admitted {
		wantEnd(t, response, "usage.completion_tokens", "2000")
	}
}

func TestMetricsCountRecurrentStateApart(t *testing.T) {
	for model, hasKV := range map[string]bool{"qwen3.5": true, "mamba2": false} {
		o := engine.Options{MaxSeqLen: 64, KVCache: engine.KVCacheOptions{Tokens: 128}}
		s := servetest.Start(t, "../../testdata/models/"+model, servetest.Options{Engine: o})
		prompt := "[" + strings.Repeat("5, ", 29) + "5]"
		if response := s.Post(completions, `{"max_tokens": 1, "prompt": `+prompt+`}`); response.Status != http.StatusOK {
			t.Fatal(response.Text())
		}
		servetest.Eventually(t, "the request has ended", s.Idle)
		blocks, states := s.Metric("aloft_kv_blocks"), s.Metric("aloft_state_blocks")
		if states != 4 || s.Metric("aloft_state_blocks_cached") != 1 || s.Metric("aloft_kv_usage_ratio") != 0 || hasKV && blocks != 8 || !hasKV && blocks != states {
			t.Errorf("%s has\n%s", model, s.Get("/metrics").Text())
		}
	}
}

func TestTheDrainDelayKeepsAdmitting(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{DrainDelay: time.Hour}})
	s.Drain()
	servetest.Eventually(t, "the server drains", func() bool { return s.Ready() != nil })
	wantLiveAnd(t, s, "draining")
	response, err := http.ReadResponse(bufio.NewReader(dial(t, s, post(short))), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || !response.Close {
		t.Errorf("got %+v", response)
	}
	s.Engine().Close() // to spare the test the hour
}

func TestTheDrainFinishesOpenStreams(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{DrainTimeout: time.Hour}})
	release := s.Hold()
	open := s.Post(completions, stream)
	s.Drain()
	servetest.Eventually(t, "the port closes", func() bool { return refusesConnections(s) })
	release()
	wantEnd(t, open, "usage.completion_tokens", "2000")
	if err := s.Wait(); err != nil {
		t.Error(err)
	}
}

func TestTheDrainTimeoutEndsStreamsWithAnError(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{DrainTimeout: time.Millisecond}})
	release := s.Hold()
	open := s.Post(completions, stream)
	s.Drain()
	servetest.Eventually(t, "the drain times out", func() bool { return strings.Contains(s.Log(), "timed out") })
	release()
	wantEnd(t, open, "error.code", "shut_down")
	if err := s.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAStalledEngineFailsTheProbesAndThenTheServer(t *testing.T) {
	t.Parallel()
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{StallTimeout: 3 * time.Second}})
	s.Hold()
	s.Post(completions, stream)
	servetest.Eventually(t, "the server is not ready", func() bool { return s.Ready() != nil })
	wantLiveAnd(t, s, "engine_stalled")
	if err := s.Wait(); err == nil || !strings.Contains(err.Error(), "finished no step") || s.Live() == nil {
		t.Errorf("got %v", err)
	}
}

func TestAnIdleEngineIsNotStalled(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{StallTimeout: time.Nanosecond}})
	wantLiveAnd(t, s, "ok")
}

func TestAnEngineThatEndsFailsItsStreamsAndTheServer(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	release := s.Hold()
	open := s.Post(completions, stream)
	go s.Engine().Executor.Close()
	servetest.Eventually(t, "the engine ends", func() bool { return s.Live() != nil })
	release()
	wantEnd(t, open, "error.type", "server_error")
	if err := s.Wait(); err == nil || errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "the engine has stopped") {
		t.Errorf("got %v", err)
	}
}
