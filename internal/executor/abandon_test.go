package executor

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALightArrivalAbandonsALongStep(t *testing.T) {
	heavy := Request{Prompt: prompt(1, 200), MaxTokens: 2, Report: Report{PromptLogProbs: true}}
	var want Result
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) { want = generate(t, e, heavy) })

	for name, c := range map[string]struct {
		arrival   Request
		ridge     int
		abandoned int
	}{
		"light":               {Request{Prompt: prompt(2, 4)}, 8, 1},
		"of a similar size":   {Request{Prompt: prompt(2, 60)}, 8, 0},
		"wide":                {Request{Prompt: prompt(2, 4), N: 8}, 8, 0},
		"of a lower priority": {Request{Prompt: prompt(2, 4), Priority: -1}, 8, 0},
		"without a ridge":     {Request{Prompt: prompt(2, 4)}, 0, 0},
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
