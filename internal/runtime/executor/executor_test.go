package executor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

func TestTimingsAndCounts(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.MaxTokens = 32
	var observed []StepStats
	config.OnStep = func(step StepStats) { observed = append(observed, step) }
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		time.Sleep(time.Hour)
		now := time.Now()
		at := func(step float64) time.Time { return now.Add(steps(step)) }
		stream := submit(t, e, upTo(3, prompt(1, 40)))

		time.Sleep(steps(1.5))
		if open := e.Requests(); len(open) != 1 || open[0].Stage != Prefilling || e.Stats().Running != 1 {
			t.Errorf("after one step: %+v and %+v", open, e.Stats())
		}
		want := RequestStats{
			ID: 1, Stage: Done, PromptTokens: 40, GeneratedTokens: 3,
			Arrived: now, Started: now, FirstToken: at(2), LastToken: at(4), Finished: at(4),
		}
		if got := wait(t, stream).Stats; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		// Each step but the first is submitted while the one before it runs.
		wantSteps := []StepStats{{at(0), at(1), 0, 1, 32}, {at(0), at(2), 0, 1, 8}, {at(1), at(3), 1, 0, 0}, {at(2), at(4), 1, 0, 0}}
		if !slices.Equal(observed, wantSteps) {
			t.Errorf("got %+v, want %+v", observed, wantSteps)
		}

		generate(t, e, upTo(1, prompt(1, 40)))
		s := e.Stats()
		got := []int64{s.Steps, s.FinishedRequests, s.PromptTokens, s.ReusedTokens, s.PrefillTokens, s.GeneratedTokens}
		if want := []int64{5, 2, 80, 32, 48, 4}; !slices.Equal(got, want) {
			t.Errorf("got totals %v, want %v", got, want)
		}
	})
}

func TestWorkStopsWhenTheClientLeaves(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Slots, config.Runner.MaxTokens = 1, 8
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		for round := range uint64(100) {
			for stage, delay := range map[Stage]float64{Prefilling: 1.5, Decoding: 9.5} {
				ctx, leave := context.WithCancel(t.Context())
				r := upTo(128, prompt(2*round+uint64(stage), 40))
				running, _ := e.Submit(ctx, r)
				queued, _ := e.Submit(ctx, r)
				time.Sleep(steps(delay))
				if open := e.Requests(); open[0].Stage != stage || open[1].Stage != Queued {
					t.Fatalf("want one request in %v and one queued, got %+v", stage, open)
				}
				before := e.Stats().Steps
				leave()
				for _, stream := range []*Stream{running, queued} {
					if result, err := stream.Wait(); !errors.Is(err, context.Canceled) || result.Outputs[0].Finish != Cancelled {
						t.Fatalf("got %+v and error %v", result.Outputs, err)
					}
				}
				time.Sleep(steps(10))
				if s := e.Stats(); s.Steps > before+2 || s.Running+s.Queued+s.KV[0].Used > 0 {
					t.Fatalf("cancelled at step %d, and now: %+v", before, s)
				}
			}
		}
	})
}

func TestBreakingOutOfTheStreamCancelsTheRequest(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		stream := submit(t, e, upTo(100, prompt(1, 4)))
		for range stream.Outputs() {
			break
		}
		if got := wait(t, stream).Outputs[0]; got.Finish != Cancelled || len(got.Tokens) > 3 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestSlowReaderDelaysNobody(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		stream, read := submit(t, e, upTo(200, prompt(1, 4))), 0
		for output := range stream.Outputs() {
			read += len(output.Tokens)
			time.Sleep(time.Hour)
		}
		if stats := wait(t, stream).Stats; read != 200 || stats.Finished.Sub(stats.Arrived) != steps(200) {
			t.Errorf("read %d tokens of a request that took %v", read, stats.Finished.Sub(stats.Arrived))
		}
	})
}

func TestQueueBoundPriorityAndDeadline(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Slots, config.MaxQueue = 1, 3
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		r := upTo(20, prompt(1, 4))
		submit(t, e, r)
		synctest.Wait()
		plain := submit(t, e, r)
		urgent := submit(t, e, Request{Prompt: r.Prompt, Settings: Settings{MaxTokens: 20, Scheduling: Scheduling{Priority: 1}}})
		late := submit(t, e, Request{Prompt: r.Prompt, Deadline: time.Now().Add(steps(4.5)), Settings: Settings{MaxTokens: 20}})
		if _, err := e.Submit(t.Context(), r); !errors.Is(err, ErrQueueFull) {
			t.Errorf("a fourth waiting request got %v", err)
		}
		if got := wait(t, late); got.Outputs[0].Finish != TimedOut || !got.Stats.Started.IsZero() || got.Stats.Finished.Sub(got.Stats.Arrived) != steps(5) {
			t.Errorf("the request with a deadline got %+v", got)
		}
		submit(t, e, r) // the request that timed out has left room in the queue
		if first, second := wait(t, urgent).Stats.Started, wait(t, plain).Stats.Started; !first.Before(second) {
			t.Errorf("priority 1 started at %v, and priority 0 at %v", first, second)
		}
	})
}

func TestBanningEveryTokenFailsOnlyThatRequest(t *testing.T) {
	onFakeDevice(t, testConfig(2), hashModel(2, 0), func(t *testing.T, e *Executor) {
		neighbour := submit(t, e, upTo(20, []int32{0}))
		// The vocabulary has two tokens and no token may repeat, so after 0 and 1 all are banned.
		result, err := submit(t, e, Request{Prompt: []int32{0}, Settings: Settings{MaxTokens: 20, Sampling: Sampling{NoRepeatNGramSize: new(1)}}}).Wait()
		if got := result.Outputs[0]; fmt.Sprint(err) != "no_repeat_ngram_size bans every token at position 1 of the output" || got.Finish != Failed || !slices.Equal(got.Tokens, []int32{1}) {
			t.Errorf("got %+v and error %v", got, err)
		}
		if got := wait(t, neighbour).Outputs[0]; len(got.Tokens) != 20 {
			t.Errorf("its neighbour got %+v", got)
		}
	})
}

func TestADeviceFaultOrCloseFailsEveryRequest(t *testing.T) {
	for cause, failAt := range map[error]int{errFault: 3, ErrClosed: 0} {
		synctest.Test(t, func(t *testing.T) {
			config := testConfig(vocab)
			config.Runner.Slots = 1
			device := newFakeDevice(config, hashModel(vocab, 0))
			device.failAt = failAt
			e := start(t, device, config)
			r := upTo(100, prompt(1, 4))
			streams := []*Stream{submit(t, e, r), submit(t, e, r)}
			time.Sleep(steps(5.5))
			e.Close()

			for _, stream := range streams {
				var last error
				for _, last = range stream.Outputs() { //nolint:revive // only the last item matters
				}
				if result, err := stream.Wait(); !errors.Is(err, cause) || !errors.Is(last, cause) || result.Outputs[0].Finish != Failed {
					t.Errorf("got %+v and errors %v and %v, want %v", result.Outputs, last, err, cause)
				}
			}
			if _, err := e.Submit(t.Context(), r); !errors.Is(err, cause) || !errors.Is(e.Err(), cause) {
				t.Errorf("a later request got %v, want %v", err, cause)
			}
			if failAt == 0 && len(device.inFlight) > 0 {
				t.Error("Close left steps in flight")
			}
		})
	}
}

// hungRunner blocks in Wait until resume is closed.
type hungRunner struct {
	op.Runner
	resume chan struct{}
}

func (r hungRunner) Wait() (*op.Result, error) {
	<-r.resume
	return r.Runner.Wait()
}

func TestStalledTellsAHangFromIdleness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := testConfig(vocab)
		runner := hungRunner{newFakeDevice(config, hashModel(vocab, 0)), make(chan struct{})}
		e := start(t, runner, config)
		time.Sleep(time.Hour)
		idle := e.Stalled()
		submit(t, e, upTo(100, prompt(1, 4)))
		time.Sleep(time.Minute)
		hung := e.Stalled()
		close(runner.resume)
		time.Sleep(steps(50.5))
		if busy := e.Stalled(); idle != 0 || hung != time.Minute || busy != steps(0.5) {
			t.Errorf("stalled for %v when idle, %v when hung and %v when busy", idle, hung, busy)
		}
	})
}

// A finished request must be collectable, since it can hold gigabytes of logits, or an adapter that has been
// unloaded.
func TestAnIdleLoopKeepsNoRequest(t *testing.T) {
	for name, policy := range map[string]sched.Policy{"default": {}, "separate": {Batching: sched.Separate}, "static": {Batching: sched.Static}} {
		t.Run(name, func(t *testing.T) {
			config := testConfig(vocab)
			config.Policy, config.Speculation = policy, Speculation{Lookup: true, Ridge: 8}
			onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
				var jobs []weak.Pointer[job]
				for seed := range uint64(8) {
					jobs = append(jobs, weak.Make(submit(t, e, upTo(4, prompt(seed, 20))).job))
				}
				time.Sleep(steps(100))
				runtime.GC()
				if kept := slices.DeleteFunc(jobs, func(j weak.Pointer[job]) bool { return j.Value() == nil }); len(kept) > 0 || e.Stats().FinishedRequests != 8 {
					t.Errorf("%d of %d finished requests are still in memory", len(kept), e.Stats().FinishedRequests)
				}
			})
		})
	}
}
