package executor

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// instantRunner answers every row with token 0 at once, so that only the loop is timed.
type instantRunner struct {
	op.Runner
	scores []op.Score
	result op.Result
}

func (*instantRunner) Submit(*op.Step) error { return nil }

func (r *instantRunner) Wait() (*op.Result, error) {
	r.result.Scores = r.scores
	return &r.result, nil
}

const largeBatch = 2048

// newInstantLoop returns a loop that has no goroutine, so the caller drives it with mustTurn. Its cache holds
// largeBatch sequences of the given length. Any more groups must be recurrent.
func newInstantLoop(length int, reuse bool, more ...op.StateGroup) *loop {
	const blockSize = 32 // the engine's default
	blocks := append([]int{largeBatch * length / blockSize}, slices.Repeat([]int{kv.RecurrentPoolSize(largeBatch)}, len(more))...)
	return newLoop(&instantRunner{scores: make([]op.Score, largeBatch)}, Config{
		Runner:  op.Config{Slots: largeBatch, MaxTokens: 8192, MaxSeqLen: length, BlockSize: blockSize, Blocks: blocks},
		Groups:  append([]op.StateGroup{{}}, more...),
		Vocab:   vocab,
		NoReuse: !reuse,
	})
}

func (l *loop) mustTurn(tb testing.TB) {
	if l.readInbox(); l.turn() != nil {
		tb.Fatal("the runner failed")
	}
}

// decodeSteps is how long the sequences of startLargeBatch decode together.
const decodeSteps = 800

func startLargeBatch(tb testing.TB, l *loop, d generator) []*Stream {
	streams := make([]*Stream, largeBatch)
	for i := range streams {
		streams[i] = submit(tb, l.Executor, upTo(decodeSteps+64, d.tokens(d.between(64, 128), vocab)))
	}
	for l.mustTurn(tb); l.totals.LastStep.DecodeRows < largeBatch; {
		l.mustTurn(tb)
	}
	return streams
}

func cancelAll(tb testing.TB, l *loop, streams []*Stream) {
	for _, stream := range streams {
		stream.Cancel()
	}
	signal(l.wake) // so that the last turn does not sleep
	for l.inFlight > 0 {
		l.mustTurn(tb)
	}
	l.publish()
}

func TestStepsAllocateNothing(t *testing.T) {
	for _, l := range []*loop{newInstantLoop(1024, true), newInstantLoop(1024, true, recurrentGroup)} {
		startLargeBatch(t, l, generator{rand.New(rand.NewPCG(1, 0))})
		if allocations := testing.AllocsPerRun(64, func() { l.mustTurn(t) }); allocations > 0 {
			t.Errorf("a step of %d sequences in %d groups makes %v allocations", largeBatch, len(l.config.Groups), allocations)
		}
	}
}

// BenchmarkStep times the host's work for a decode step of 2,048 sequences: scheduling, the commit, and
// waking the callers, which either wait for the whole result or stream each token.
func BenchmarkStep(b *testing.B) {
	for _, c := range []struct{ reuse, streamed bool }{{false, false}, {true, false}, {true, true}} {
		b.Run(fmt.Sprintf("reuse=%v/streamed=%v", c.reuse, c.streamed), func(b *testing.B) {
			l, d := newInstantLoop(1024, c.reuse), generator{rand.New(rand.NewPCG(1, 0))}
			var streams []*Stream
			var readers sync.WaitGroup
			times := make([]time.Duration, 0, 1<<16)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i%decodeSteps == 0 {
					b.StopTimer()
					cancelAll(b, l, streams)
					streams = startLargeBatch(b, l, d)
					for _, stream := range streams {
						if c.streamed {
							readers.Go(func() { drain(stream) })
						}
					}
					runtime.Gosched()
					b.StartTimer()
				}
				if c.streamed {
					// As a device would, leave the readers time to go back to sleep.
					b.StopTimer()
					time.Sleep(3 * time.Millisecond)
					b.StartTimer()
				}
				start := time.Now()
				l.mustTurn(b)
				times = append(times, time.Since(start))
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2]), "p50-ns/op")
			cancelAll(b, l, streams)
			readers.Wait()
		})
	}
}

func drain(stream *Stream) {
	for range stream.Outputs() { //nolint:revive // reading is the point
	}
}

// BenchmarkQueue takes requests of 128 tokens in and 128 out from submission to their end, all queued at once.
func BenchmarkQueue(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("queued=", count), func(b *testing.B) {
			d := generator{rand.New(rand.NewPCG(1, 0))}
			for b.Loop() {
				l := newInstantLoop(256, true)
				for range count {
					submit(b, l.Executor, upTo(128, d.tokens(128, vocab)))
				}
				for l.totals.FinishedRequests < int64(count) {
					l.mustTurn(b)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/request")
		})
	}
}
