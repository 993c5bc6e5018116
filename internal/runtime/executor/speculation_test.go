package executor

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestLongestMatchEqualsAPlainSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := rapid.SliceOfN(rapid.Int32Range(0, 1), 1, 80).Draw(t, "tokens")
		var want [2]int
		for length := 1; length <= min(maxMatch, len(tokens)); length++ {
			for next := length; next < len(tokens); next++ {
				if slices.Equal(tokens[next-length:next], tokens[len(tokens)-length:]) {
					want = [2]int{length, next}
				}
			}
		}
		if length, next := longestMatch(tokens); [2]int{length, next} != want {
			t.Fatalf("got %d tokens before %d, want %v", length, next, want)
		}
	})
}

// copyModel always predicts the token that is period positions back.
func copyModel(period int) fakeModel {
	return func(tokens []int32, _ uint64) []float32 {
		logits := make([]float32, vocab)
		logits[tokens[len(tokens)-period]] = 1
		return logits
	}
}

func configWith(s Speculation) Config {
	config := testConfig(vocab)
	config.Speculation = s
	config.Speculation.Ridge = cmp.Or(s.Ridge, 10)
	return config
}

func TestLookupCopiesATextInFewSteps(t *testing.T) {
	for _, period := range []int{3, 100} {
		onFakeDevice(t, configWith(Speculation{Lookup: true}), copyModel(period), func(t *testing.T, e *Executor) {
			text := prompt(1, period)
			got := generate(t, e, upTo(100, text))
			if want := slices.Repeat(text, 40)[:100]; !slices.Equal(got.Outputs[0].Tokens, want) {
				t.Errorf("got %v, want %v", got.Outputs[0].Tokens, want)
			}
			if stats := e.Stats(); stats.Steps > 15 || stats.Steps+stats.AcceptedDraftTokens != 100 || stats.DraftTokens != stats.AcceptedDraftTokens {
				t.Errorf("period %d: %+v", period, stats)
			}
		})
	}
}

func TestALargeBatchDoesNotDraft(t *testing.T) {
	for batch, wantDrafts := range map[int]bool{2: true, 16: false} {
		onFakeDevice(t, configWith(Speculation{Lookup: true, Ridge: 1}), copyModel(5), func(t *testing.T, e *Executor) {
			if got := generate(t, e, Request{Prompt: prompt(1, 5), Settings: Settings{MaxTokens: 50, N: batch}}).Stats; got.DraftTokens > 0 != wantDrafts {
				t.Errorf("%d sequences: %+v", batch, got)
			}
		})
	}
}

func TestABatchKeepsItsOverlapWhenOneSequenceHasAFewDrafts(t *testing.T) {
	onFakeDevice(t, configWith(Speculation{Ridge: 100}), copyModel(5), func(t *testing.T, e *Executor) {
		r := Request{Prompt: prompt(1, 5), Settings: Settings{MaxTokens: 9, DraftIDs: prompt(1, 2)}}
		alone := generate(t, e, r).Stats.DraftTokens
		submit(t, e, Request{Prompt: prompt(2, 5), Settings: Settings{MaxTokens: 99, N: 15}})
		time.Sleep(steps(5))
		if beside := generate(t, e, r).Stats.DraftTokens; alone != 2 || beside != 1 {
			t.Errorf("%d drafts were verified alone, and %d beside others", alone, beside)
		}
	})
}

func TestDraftingFollowsTheDraftModelsAcceptanceRate(t *testing.T) {
	target := hashModel(vocab, 0)
	wrongAtFirst := func(tokens []int32, hash uint64) []float32 {
		logits := target(tokens, hash)
		if len(tokens) < 150 {
			slices.Reverse(logits)
		}
		return logits
	}
	synctest.Test(t, func(t *testing.T) {
		model := start(t, newFakeDevice(testConfig(vocab), wrongAtFirst), testConfig(vocab))
		config := configWith(Speculation{Model: model, ModelCost: 0.2})
		e := start(t, newFakeDevice(config, target), config)
		if got := generate(t, e, upTo(145, prompt(1, 5))).Stats; got.DraftTokens == 0 || got.DraftTokens > 145/5 {
			t.Errorf("while it is wrong: %+v", got)
		}
		if got := generate(t, e, upTo(245, prompt(1, 5))).Stats; got.AcceptedDraftTokens < 60 {
			t.Errorf("once it has become right: %+v", got)
		}
		// The draft model draws the same random numbers, for each sequence.
		got := generate(t, e, Request{Prompt: prompt(1, 150), Settings: Settings{MaxTokens: 50, N: 2, Sampling: Sampling{Temperature: new(1.0), Seed: new(uint64(3))}}}).Stats
		if got.DraftTokens < 50 || got.AcceptedDraftTokens != got.DraftTokens {
			t.Errorf("sampled: %+v", got)
		}
	})
}

func TestAFaultOfTheDraftModelsDeviceFailsTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := newFakeDevice(testConfig(vocab), hashModel(vocab, 0))
		device.failAt = 2
		config := configWith(Speculation{Model: start(t, device, testConfig(vocab))})
		e := start(t, newFakeDevice(config, hashModel(vocab, 0)), config)
		if _, err := submit(t, e, upTo(50, prompt(1, 5))).Wait(); !errors.Is(err, errFault) {
			t.Errorf("got %v", err)
		}
	})
}

func TestARequestsOwnDraftsAreAcceptedUpToTheFirstWrongOne(t *testing.T) {
	onFakeDevice(t, configWith(Speculation{}), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		r := upTo(9, prompt(1, 5))
		want := generate(t, e, r).Outputs[0].Tokens
		for _, right := range []int{0, 1, 5, 8} {
			r.DraftIDs = slices.Clone(want[:8])
			if right < 8 {
				r.DraftIDs[right] ^= 1
			}
			before := e.Stats().Steps
			got := generate(t, e, r)
			steps, wantSteps := e.Stats().Steps-before, int64(9-max(right-1, 0))
			if !slices.Equal(got.Outputs[0].Tokens, want) || got.Stats.AcceptedDraftTokens != right || steps != wantSteps {
				t.Errorf("%d right: got %v in %d steps, %+v", right, got.Outputs[0].Tokens, steps, got.Stats)
			}
		}
	})
}

func TestStepsOverlapWhileLookupFindsNoDraft(t *testing.T) {
	counting := func(tokens []int32, _ uint64) []float32 {
		logits := make([]float32, vocab)
		logits[len(tokens)] = 1
		return logits
	}
	config := configWith(Speculation{Lookup: true})
	var all []StepStats
	config.OnStep = func(step StepStats) { all = append(all, step) }
	onFakeDevice(t, config, counting, func(t *testing.T, e *Executor) {
		generate(t, e, upTo(40, []int32{0}))
		for i, step := range all[1:] {
			if !step.Submitted.Before(all[i].Committed) {
				t.Fatalf("step %d waited for the one before", i+1)
			}
		}
	})
}

// The draft model needs 50 steps for the long prompt, and each mask of the slow guide takes as long.
func TestTheBatchDoesNotWaitForADraftModelsSlowWork(t *testing.T) {
	for name, neighbour := range map[string]Request{
		"a long prompt": {Prompt: prompt(1, 200), Settings: Settings{MaxTokens: 50}},
		"a slow guide":  {Prompt: prompt(1, 3), Guide: slowGuide(steps(50)), Settings: Settings{MaxTokens: 5}},
	} {
		synctest.Test(t, func(t *testing.T) {
			small := testConfig(vocab)
			small.Runner.MaxTokens = 4
			config := configWith(Speculation{Model: start(t, newFakeDevice(small, hashModel(vocab, 0)), small), MaxDraftLen: 2, Ridge: 100})
			var last time.Time
			config.OnStep = func(step StepStats) {
				if gap := step.Committed.Sub(last); !last.IsZero() && gap > steps(25) {
					t.Errorf("beside %s, %v passed between two steps", name, gap)
				}
				last = step.Committed
			}
			e := start(t, newFakeDevice(config, hashModel(vocab, 0)), config)
			submit(t, e, neighbour)
			if got := generate(t, e, upTo(200, prompt(2, 3))).Stats; got.AcceptedDraftTokens == 0 {
				t.Errorf("beside %s, no draft was accepted", name)
			}
			e.Close()
			time.Sleep(hangTimeout) // for the draft model's last steps
		})
	}
}
