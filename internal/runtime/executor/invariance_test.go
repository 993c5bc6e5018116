package executor

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/sched"
)

// These tests check that a request's output depends on neither the rest of the batch nor the state of the
// cache.

func TestTheRestOfTheBatchChangesNoOutput(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		for _, sampling := range []Sampling{{}, {Temperature: new(0.9), Seed: new(uint64(11))}} {
			r := Request{Prompt: prompt(0, 20), Settings: Settings{MaxTokens: 64, Sampling: sampling}}
			alone := generate(t, e, r).Outputs
			var copies []*Stream
			for i := range 6 {
				submit(t, e, Request{Prompt: prompt(uint64(i), 7*i+1), Settings: Settings{MaxTokens: 30, Sampling: Sampling{Temperature: new(float64(i % 2)), Seed: new(uint64(i))}}})
				copies = append(copies, submit(t, e, r))
				if _, err := e.Submit(t.Context(), Request{Prompt: r.Prompt, Settings: Settings{MaxTokens: 1, Sampling: Sampling{Temperature: new(-1.0)}}}); err == nil {
					t.Error("a negative temperature was accepted")
				}
				time.Sleep(steps(1.5))
			}
			for _, stream := range copies {
				if got := wait(t, stream).Outputs; !reflect.DeepEqual(got, alone) {
					t.Errorf("got %v, and alone %v", got, alone)
				}
			}
		}
	})
}

func TestExtremeSamplingSettingsActAsGreedyOrUnfiltered(t *testing.T) {
	greedy, unfiltered := Sampling{}, Sampling{Temperature: new(1.0), Seed: new(uint64(11))}
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		run := func(s Sampling) []Output {
			return generate(t, e, Request{Prompt: prompt(1, 5), Settings: Settings{MaxTokens: 40, Sampling: s, Report: Report{TopLogProbs: 4}}}).Outputs
		}
		if reflect.DeepEqual(run(greedy), run(unfiltered)) {
			t.Fatal("sampling is greedy")
		}
		for _, pair := range [][2]Sampling{
			{{Temperature: new(3e-5)}, greedy}, {{Temperature: new(1e-9)}, greedy}, {{Temperature: new(1e-42)}, greedy},
			{{Temperature: new(1.0), TopP: new(1e-9)}, greedy}, {{Temperature: new(1.0), TopP: new(1e-60)}, greedy}, {{Temperature: new(0.02), TopK: new(1)}, greedy},
			{{Temperature: new(1.0), Seed: new(uint64(11)), TopK: new(vocab + 1)}, unfiltered}, {{Temperature: new(1.0), Seed: new(uint64(11)), TopK: new(1<<32 + 1)}, unfiltered},
			{{Temperature: new(1.0), Seed: new(uint64(11)), NoRepeatNGramSize: new(1<<32 + 1)}, unfiltered},
		} {
			got := run(pair[0])
			if want := run(pair[1]); !reflect.DeepEqual(got, want) {
				t.Errorf("%+v gives %v, want %v", pair[0], got[0].Tokens, want[0].Tokens)
			}
			for _, c := range slices.Concat(got[0].Top...) {
				if math.IsInf(float64(c.LogProb), 0) || math.IsNaN(float64(c.LogProb)) {
					t.Errorf("%+v reports %v", pair[0], c)
				}
			}
		}
	})
}

func TestPreemptionChangesNoOutput(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Blocks, config.Policy.Capacity = []int{256 / blockSize}, sched.MaxUtilization
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		request := func(i uint64) Request {
			return Request{Prompt: prompt(i, 16), Settings: Settings{MaxTokens: 100, Sampling: Sampling{Temperature: new(float64(i % 2)), Seed: new(i)}}}
		}
		var streamed [6]chan []Output
		for i := range streamed {
			stream := submit(t, e, request(uint64(i)))
			streamed[i] = make(chan []Output, 1)
			go func() {
				var outputs []Output
				for output := range stream.Outputs() {
					outputs = append(outputs, output)
				}
				streamed[i] <- join(outputs, 1)
			}()
		}
		time.Sleep(time.Hour)
		if e.Stats().Preemptions == 0 {
			t.Fatal("nothing was preempted")
		}
		for i := range streamed {
			if got, alone := <-streamed[i], generate(t, e, request(uint64(i))).Outputs; !reflect.DeepEqual(got, alone) || len(got[0].Tokens) != 100 {
				t.Errorf("request %d got %v, and alone %v", i, got, alone)
			}
		}
	})
}

func TestPromptScoresOnACachedPrefix(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		for length, reusable := range map[int]int{2 * blockSize: blockSize, 2*blockSize + 1: 2 * blockSize} {
			r := Request{Prompt: prompt(uint64(length), length), Settings: Settings{MaxTokens: 8, Report: Report{PromptLogProbs: true, TopLogProbs: 1}}}
			cold, warm := generate(t, e, r), generate(t, e, r)
			if len(cold.Prompt.LogProbs) != length-1 || !reflect.DeepEqual(cold.Prompt, warm.Prompt) || !reflect.DeepEqual(cold.Outputs, warm.Outputs) {
				t.Errorf("cold: %+v\nwarm: %+v", cold, warm)
			}
			r.PromptLogProbs = false
			if got := generate(t, e, r); got.Stats.ReusedTokens != reusable || !reflect.DeepEqual(got.Outputs, cold.Outputs) {
				t.Errorf("without scores, got %+v, want %d tokens reused and %v", got, reusable, cold.Outputs)
			}
		}
	})
}

func TestSequencesDifferAndShareTheirPrompt(t *testing.T) {
	config := testConfig(vocab)
	config.NoReuse = true
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		r := Request{Prompt: prompt(1, 100), Settings: Settings{MaxTokens: 10, Sampling: Sampling{Temperature: new(1.0)}, Report: Report{LogProbs: true}}}
		single := generate(t, e, r).Outputs[0]
		before := e.Stats()
		r.N = 3
		got := generate(t, e, r).Outputs
		if !reflect.DeepEqual(got[0], single) || slices.Equal(got[0].Tokens, got[1].Tokens) || slices.Equal(got[1].Tokens, got[2].Tokens) {
			t.Errorf("got %v, and alone %v", got, single)
		}
		sum := 0.0
		for _, logProb := range got[2].LogProbs {
			sum += float64(logProb)
		}
		after := e.Stats()
		tokens, blocks := after.PrefillTokens-before.PrefillTokens, after.KV[0].Allocated-before.KV[0].Allocated
		if tokens != 99+3 || blocks != 6+3 || got[2].CumLogProb != sum {
			t.Errorf("%d prefill tokens, %d blocks, and a cumulative log-probability of %v for %v", tokens, blocks, got[2].CumLogProb, got[2].LogProbs)
		}
	})
}
