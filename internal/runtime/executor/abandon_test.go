package executor

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALightRequestMakesTheDeviceAbandonAHeavyStep(t *testing.T) {
	heavy := Request{Prompt: prompt(1, 200), Settings: Settings{MaxTokens: 2, Report: Report{PromptLogProbs: true}}}
	var want Result
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) { want = generate(t, e, heavy) })

	for name, c := range map[string]struct {
		arrival   Request
		ridge     int
		abandoned int
	}{
		"light":                      {Request{Prompt: prompt(2, 4), Settings: Settings{ScoreOnly: true}}, 8, 1},
		"of a similar size":          {Request{Prompt: prompt(2, 60), Settings: Settings{ScoreOnly: true}}, 8, 0},
		"with many sequences":        {Request{Prompt: prompt(2, 4), Settings: Settings{ScoreOnly: true, N: 8}}, 8, 0},
		"of a lower priority":        {Request{Prompt: prompt(2, 4), Settings: Settings{ScoreOnly: true, Scheduling: Scheduling{Priority: -1}}}, 8, 0},
		"on a GPU, whose Ridge is 0": {Request{Prompt: prompt(2, 4), Settings: Settings{ScoreOnly: true}}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				config := testConfig(vocab)
				config.Runner.MaxTokens, config.Policy.Ridge = 64, c.ridge
				device := newFakeDevice(config, hashModel(vocab, 0))
				e := start(t, device, config)
				stream := submit(t, e, heavy)
				time.Sleep(steps(1.5))
				generate(t, e, c.arrival)
				got := wait(t, stream)
				if e.Close(); device.abandonedSteps != c.abandoned {
					t.Errorf("%d steps were abandoned, want %d", device.abandonedSteps, c.abandoned)
				}
				if !reflect.DeepEqual(got.Outputs, want.Outputs) || !reflect.DeepEqual(got.Prompt, want.Prompt) {
					t.Errorf("got %+v, want %+v", got, want)
				}
			})
		})
	}
}

// When two steps overlap, the commit of the first can stop a sequence. That puts its blocks in the prefix
// cache, including those that the second step fills, so the second step must run.
func TestAStepThatOverlappedAnotherIsNotAbandoned(t *testing.T) {
	for arrival, abandoned := range map[float64]int{1.5: 0, 2.5: 1} {
		synctest.Test(t, func(t *testing.T) {
			config := testConfig(vocab)
			config.Policy.Ridge = 8
			device := newFakeDevice(config, hashModel(vocab, 0))
			e := start(t, device, config)
			submit(t, e, Request{Prompt: prompt(1, 2), Settings: Settings{MaxTokens: 9, N: 12}}) // one token of prefill, then steps of 12 rows
			time.Sleep(steps(arrival))
			generate(t, e, Request{Prompt: prompt(2, 4), Settings: Settings{ScoreOnly: true}})
			if e.Close(); device.abandonedSteps != abandoned {
				t.Errorf("an arrival after %v steps abandoned %d, want %d", arrival, device.abandonedSteps, abandoned)
			}
		})
	}
}
