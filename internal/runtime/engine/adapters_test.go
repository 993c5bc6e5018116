package engine

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

const adapterFolders = "../../../testdata/adapters"

var llamaAdapters = []string{"llama-qv", "llama-rslora", "llama-patterns", "llama-last-mlp"}

func withAdapters(names ...string) (o LoRAOptions) {
	for _, name := range names {
		o.Adapters = append(o.Adapters, NamedAdapter{Name: name, Dir: filepath.Join(adapterFolders, name)})
	}
	return o
}

func adapted(name string, r Request) Request {
	r.Adapter = name
	return r
}

// peftAnswer is from scripts/lora_answers.py. It has the first logits of each position.
type peftAnswer struct {
	Adapter, Checkpoint string
	Tokens              []int32
	Logits              []byte
}

func peftAnswers(t *testing.T) (answers []peftAnswer) {
	t.Helper()
	text, err := os.ReadFile("testdata/adapters.json")
	if err == nil {
		err = json.Unmarshal(text, &answers)
	}
	if err != nil {
		t.Fatal(err)
	}
	return answers
}

func (a peftAnswer) request() Request {
	return Request{Prompt: a.Tokens, Settings: Settings{ScoreOnly: true, Adapter: a.Adapter, Report: Report{PromptLogits: true}}}
}

// distance is the largest difference of a logit.
func (a peftAnswer) distance(result Result) (worst float64) {
	want := make([]float32, len(a.Logits)/4)
	op.F32.Decode(want, a.Logits)
	kept := len(want) / len(a.Tokens)
	for i, logit := range want {
		worst = max(worst, math.Abs(float64(result.Prompt.Logits[i/kept][i%kept]-logit)))
	}
	return worst
}

func (a peftAnswer) check(t *testing.T, result Result) {
	t.Helper()
	distance := a.distance(result)
	if t.Logf("%s: %.1e from PEFT", a.Adapter, distance); !(distance <= 1e-4) {
		t.Fail()
	}
}

func TestAdaptersMatchPEFT(t *testing.T) {
	for _, answer := range peftAnswers(t) {
		for _, layout := range []world.Layout{world.Single, {TP: 2, PP: 2, CP: 1}, {TP: 1, PP: 1, CP: 2}} {
			if layout.CP > 1 && refusesContextParallelism(t, tinyModels+answer.Checkpoint) {
				continue
			}
			t.Run(fmt.Sprint(answer.Adapter, " ", layout), func(t *testing.T) {
				e := open(t, "../../../testdata/models/"+answer.Checkpoint, Options{DType: "float32", Layout: layout, LoRA: withAdapters(answer.Adapter)})
				answer.check(t, complete(t, e, answer.request()))
				if base := complete(t, e, adapted("", answer.request())); answer.distance(base) < 0.1 {
					t.Error("the model gives much the same logits without the adapter")
				}
			})
		}
	}
}

func TestFourAdaptersInAStepMatchPEFT(t *testing.T) {
	answers := peftAnswers(t)[:len(llamaAdapters)]
	for _, layout := range []world.Layout{world.Single, {TP: 2, PP: 2, CP: 2}} {
		// The first step waits for all requests to arrive, so that they share the next.
		arrived, mostRows := make(chan struct{}), 0
		e := open(t, llama, Options{DType: "float32", Layout: layout, LoRA: withAdapters(llamaAdapters...), OnStep: func(step executor.StepStats) {
			<-arrived
			mostRows = max(mostRows, step.PrefillRows)
		}})
		first := submit(t, e, exactly(1, []int32{5}))
		eventually(t, "the first request runs", func() bool { return e.Stats().Running == 1 })
		streams := []*Stream{submit(t, e, exactly(1, randomPrompt(0, 7))), first}
		for _, answer := range answers {
			streams = append(streams, submit(t, e, answer.request()))
		}
		close(arrived)
		for i, answer := range answers {
			answer.check(t, wait(t, streams[2+i]))
		}
		if mostRows != len(answers)+1 {
			t.Errorf("%v: the fullest step had %d prompts", layout, mostRows)
		}
	}
}

func TestAnAdapterOnQuantizedWeightsAndOnAnEngine(t *testing.T) {
	answer, dir := peftAnswers(t)[1], filepath.Join(t.TempDir(), "engine")
	if _, err := build.Build(t.Context(), llama, dir, build.Options{Options: Options{Layout: world.Layout{TP: 2}}}); err != nil {
		t.Fatal(err)
	}
	answer.check(t, complete(t, open(t, dir, Options{DType: "float32", LoRA: withAdapters(answer.Adapter)}), answer.request()))

	for _, format := range []string{"none", "int8", "fp8", "int4"} {
		e := open(t, llama, Options{Quantization: format, LoRA: withAdapters(answer.Adapter)})
		with, without := answer.distance(complete(t, e, answer.request())), answer.distance(complete(t, e, adapted("", answer.request())))
		if t.Logf("%s: %.2f from PEFT, and %.2f without the adapter", format, with, without); !(with < without/2) {
			t.Fail()
		}
	}
}

// Requests outnumber the LoRA slots, the batch's slots and the KV blocks, so adapters are evicted and
// requests preempted.
func TestAnAnswerDependsOnItsOwnAdapterAlone(t *testing.T) {
	roomy, off := open(t, llama, Options{LoRA: withAdapters(llamaAdapters...), KVCache: KVCacheOptions{NoReuse: true}}), open(t, llama, Options{})
	request := func(name string, variant int) Request {
		r := seeded(1, 1, adapted(name, exactly(24, randomPrompt(0, 18+9*variant))))
		r.N, r.Priority = 1+variant%2, variant%3
		return r
	}
	alone := map[string][]Output{}
	rapid.Check(t, func(r *rapid.T) {
		o := Options{
			Device: "cpu", LoRA: withAdapters(llamaAdapters...), MaxBatchSize: 6, MaxNumTokens: rapid.IntRange(8, 64).Draw(r, "tokens"),
			KVCache: KVCacheOptions{Tokens: 160, TokensPerBlock: 16}, Policy: sched.Policy{
				Capacity: sched.MaxUtilization, Batching: rapid.SampledFrom([]sched.Batching{sched.Fused, sched.Separate, sched.Static}).Draw(r, "batching"),
			},
		}
		o.LoRA.MaxLoRAs, o.LoRA.MaxRank = rapid.IntRange(1, 3).Draw(r, "LoRA slots"), 17
		e, err := Open(t.Context(), llama, o)
		if err != nil {
			r.Fatal(err)
		}
		defer e.Close()
		var requests []Request
		for range 6 {
			requests = append(requests, request(rapid.SampledFrom(append(llamaAdapters, "")).Draw(r, "adapter"), rapid.IntRange(0, 3).Draw(r, "variant")))
		}
		for i, result := range together(t, e, requests...) {
			key, judge := fmt.Sprint(requests[i].Adapter, len(requests[i].Prompt)), roomy
			if requests[i].Adapter == "" {
				judge = off
			}
			if alone[key] == nil {
				alone[key] = complete(t, judge, requests[i]).Outputs
			}
			if !reflect.DeepEqual(result.Outputs, alone[key]) {
				r.Fatalf("request %d gave %v, and alone %v", i, result.Outputs, alone[key])
			}
		}
	})
}

func TestPrefixesFollowAnAdaptersContents(t *testing.T) {
	e := open(t, llama, Options{LoRA: LoRAOptions{MaxLoRAs: 1}})
	for _, c := range []struct {
		name, folder string
		reused       int
	}{{"a", "llama-qv", 0}, {"a", "llama-rslora", 0}, {"b", "llama-qv", 32}, {"", "", 0}} {
		if c.name != "" {
			if err := e.Adapters.Load(c.name, filepath.Join(adapterFolders, c.folder)); err != nil {
				t.Fatal(err)
			}
		}
		if result := complete(t, e, adapted(c.name, exactly(1, randomPrompt(0, 40)))); result.Stats.ReusedTokens != c.reused {
			t.Errorf("%+v: %d tokens were reused", c, result.Stats.ReusedTokens)
		}
		_ = e.Adapters.Remove(c.name) // this fails if the name is not loaded
	}
}

func TestARequestOutlivesItsAdaptersName(t *testing.T) {
	var held sync.Mutex
	e := open(t, llama, Options{LoRA: withAdapters("llama-qv"), MaxBatchSize: 1, OnStep: func(executor.StepStats) {
		held.Lock()
		defer held.Unlock()
	}})
	request := adapted("llama-qv", exactly(8, randomPrompt(0, 5)))
	want := complete(t, e, request).Outputs[0].Tokens

	held.Lock()
	running, queued := submit(t, e, request), submit(t, e, request)
	err := e.Adapters.Remove("llama-qv")
	held.Unlock()
	if err != nil || !slices.Equal(wait(t, running).Outputs[0].Tokens, want) || !slices.Equal(wait(t, queued).Outputs[0].Tokens, want) {
		t.Errorf("the requests lost their adapter: %v", err)
	}
	wantError(t, e.Check(request), `adapter cannot be used: no adapter is loaded as "llama-qv"`)
}

func TestAdapterOptionsAreChecked(t *testing.T) {
	edit := func(change func(*LoRAOptions), names ...string) LoRAOptions {
		o := withAdapters(names...)
		change(&o)
		return o
	}
	for want, o := range map[string]LoRAOptions{
		"--max-loras is -1":        {MaxLoRAs: -1},
		"--max-lora-rank is 513":   {MaxRank: 513},
		"--lora-root: ":            {Root: "nowhere"},
		"--lora gpt2: ":            withAdapters("gpt2"),
		"already":                  withAdapters("llama-qv", "llama-qv"),
		"must be from 1 to 16":     edit(func(o *LoRAOptions) { o.MaxRank = 16 }, "llama-last-mlp"),
		"--lora-cache-size is 9 B": edit(func(o *LoRAOptions) { o.CacheBytes = 9 }, "llama-qv"),
	} {
		_, err := Open(t.Context(), llama, Options{Device: "cpu", LoRA: o})
		wantError(t, err, want)
	}
	wantError(t, open(t, llama, Options{}).Adapters.Load("a", filepath.Join(adapterFolders, "llama-qv")), "adapters are off")
}
