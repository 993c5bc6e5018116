package perf

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/tools/bench"
	"github.com/aloft/aloft/internal/tools/harness/client"
)

// measureServed starts a server, and adds the measures taken at its client.
func (e *Engine) measureServed(ctx context.Context, v *values, run Name) error {
	args := append(e.open(run), "--no-prefix-reuse", "--max-queue-size=0")
	server, err := e.aloft.Serve(ctx, args...)
	if err != nil {
		return err
	}
	defer server.Stop()
	if run.Dialect != Main {
		v.command = e.aloft.Line(append([]string{"serve"}, args...)...)
		return v.addLatency(ctx, client.Triton{URL: server.URL}, run)
	}
	load, _ := run.load()
	reports, command, err := e.bench(ctx, append(load, flag("url", server.URL))...)
	if err != nil {
		return err
	}
	v.command = command
	return v.addTimes(run, reports)
}

// MeasureAt measures the latency of a run in one of the Triton backend's dialects, on a server that is already up.
func MeasureAt(ctx context.Context, server client.Triton, run Name) ([]Value, error) {
	var v values
	err := v.addLatency(ctx, server, run)
	return v.list, err
}

// addLatency adds the mean time for a batch or, in the in-flight dialect, the time for all requests.
func (v *values) addLatency(ctx context.Context, server client.Triton, run Name) error {
	sends, atOnce, rows, divisor := run.Repeats, 1, run.batch(), run.Repeats
	if run.Dialect == Inflight {
		sends, atOnce, rows, divisor = inflightRequests, run.Concurrency, 1, 1
	}
	if err := send(ctx, server, rows, run.length()); err != nil { // to warm up
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	start := time.Now()
	for range sends {
		group.Go(func() error { return send(ctx, server, rows, run.length()) })
	}
	err := group.Wait()
	v.add(latency, 1e3*time.Since(start).Seconds()/float64(divisor))
	return err
}

// send requests one batch. Its prompts are new each time, so that they miss the server's prefix cache.
func send(ctx context.Context, server client.Triton, rows int, length Length) error {
	ids := make([]int32, rows*length.Input)
	for i := range ids {
		ids[i] = rand.Int32N(bench.CommonVocab)
	}
	column := func(name string, value int) client.Tensor {
		return client.Tensor{Name: name, Type: "INT32", Shape: []int{rows, 1}, Data: slices.Repeat([]int32{int32(value)}, rows)}
	}
	lengths, err := server.Infer(ctx, "tensorrt_llm", []client.Tensor{
		{Name: "input_ids", Type: "INT32", Shape: []int{rows, length.Input}, Data: ids},
		column("input_lengths", length.Input), column("request_output_len", length.Output), column("end_id", -1),
	}, "sequence_length")
	if err != nil {
		return err
	}
	// The length that a server reports may or may not include the prompt.
	short := func(n int32) bool { return int(n) != length.Output && int(n) != length.Input+length.Output }
	if len(lengths) != rows || slices.ContainsFunc(lengths, short) {
		return fmt.Errorf("%d rows of %d new tokens came back with the lengths %v", rows, length.Output, lengths)
	}
	return nil
}
