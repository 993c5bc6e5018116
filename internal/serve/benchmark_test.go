package serve_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// BenchmarkStreams compares 256 streams over HTTP with the same in process. A sleep stands in for a
// GPU's step, so that each token is a chunk of its own.
func BenchmarkStreams(b *testing.B) {
	const streams, tokens = 256, 100
	s := servetest.Start(b, llama, servetest.Options{Engine: engine.Options{
		MaxBatchSize: streams, OnStep: func(executor.StepStats) { time.Sleep(10 * time.Millisecond) },
	}})
	request := engine.Request{Prompt: []int32{5}, NoText: true}
	request.MaxTokens, request.IgnoreEOS = tokens, true
	measure := func(name string, ask func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var clients sync.WaitGroup
				for range streams {
					clients.Go(func() {
						if err := ask(); err != nil {
							b.Error(err)
						}
					})
				}
				clients.Wait()
			}
			b.ReportMetric(float64(b.N*streams*tokens)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	measure("in process", func() error {
		_, err := s.Engine().Complete(b.Context(), request)
		return err
	})
	measure("HTTP", func() error {
		response, err := s.HTTP.Post(s.URL+completions, "", strings.NewReader(`{"prompt": [5], "max_tokens": 100, "ignore_eos": true, "stream": true}`))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
			b.Error(response.Status)
		}
		return err
	})
}
