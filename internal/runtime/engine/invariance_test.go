package engine

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// mixedLoad has every kind of request, with prompts that share prefixes. None passes 64 positions.
func mixedLoad() []Request {
	shared := randomPrompt(0, 36)
	var load []Request
	for i, steer := range []func(*Request){
		func(*Request) {},
		func(r *Request) { *r = seeded(11, 0.9, *r) },
		func(r *Request) { *r = seeded(12, 1, *r); r.N, r.TopP, r.TopK = 2, new(0.9), new(20) },
		func(r *Request) { r.RepetitionPenalty, r.FrequencyPenalty, r.NoRepeatNGramSize = new(1.3), 0.5, new(2) },
		func(r *Request) { r.Width, r.N, r.LengthPenalty = 2, 2, 1 },
		func(r *Request) {
			r.Report = Report{PromptLogProbs: true, PromptLogits: true, Logits: true, TopLogProbs: 3}
		},
		func(r *Request) { *r = seeded(13, 1, *r); r.MinP, r.Priority = new(0.05), 5 },
		func(r *Request) { r.CacheSalt, r.Retention = "salt", []generation.Retention{{Priority: 80}} },
	} {
		r := exactly(10+i, slices.Concat(shared[:(i*17)%37], randomPrompt(uint64(i+1), 1+i)))
		steer(&r)
		load = append(load, r)
	}
	return load
}

func TestSettingsChangeSpeedAndNeverBits(t *testing.T) {
	for _, c := range []struct {
		model     string
		precision Options
	}{
		{llama, Options{}},
		{llama, Options{Quantization: "int4", KVCacheDType: "fp8"}},
		{llama, Options{Quantization: "fp8"}},
		{gpt2, Options{DType: "float32"}},
		{gemma, Options{Quantization: "int8"}},
		{mixtral, Options{Quantization: "int4"}},
	} {
		load := mixedLoad()
		alone := c.precision
		alone.KVCache.NoReuse = true
		reference := open(t, c.model, alone)
		var want []Result
		for _, r := range load {
			want = append(want, complete(t, reference, r))
		}

		for seed := range 12 {
			o := rapid.Custom(func(t *rapid.T) Options { return drawOptions(t, c.precision) }).Example(seed)
			t.Run(fmt.Sprint(reference.Info.Family, "/", reference.Info.Quantization, "/", seed), func(t *testing.T) {
				e := open(t, c.model, o)
				for _, cache := range []string{"cold", "warm"} {
					for i, got := range together(t, e, load...) {
						if !reflect.DeepEqual(got.Outputs, want[i].Outputs) || !reflect.DeepEqual(got.Prompt, want[i].Prompt) {
							t.Errorf("request %d, %s cache, with %+v:\ngot  %v\nwant %v", i, cache, o, got.Outputs[0].LogProbs, want[i].Outputs[0].LogProbs)
						}
					}
				}
			})
		}
	}
}

func drawOptions(t *rapid.T, o Options) Options {
	o.Threads = rapid.IntRange(1, 3).Draw(t, "threads")
	o.MaxBatchSize = rapid.SampledFrom([]int{2, 3, 16}).Draw(t, "batch")
	o.MaxNumTokens = rapid.SampledFrom([]int{3, 17, 32, 512}).Draw(t, "tokens")
	o.Policy = sched.Policy{
		Batching: rapid.SampledFrom([]sched.Batching{sched.Fused, sched.Separate, sched.Static}).Draw(t, "batching"),
		Capacity: rapid.SampledFrom([]sched.Capacity{sched.MaxUtilization, sched.NoEvict, sched.StaticBatch}).Draw(t, "capacity"),
		Chunking: rapid.SampledFrom([]sched.Chunking{sched.ShortPassLong, sched.FirstComeFirstServed, sched.EqualProgress}).Draw(t, "chunking"),
	}
	o.KVCache = KVCacheOptions{
		TokensPerBlock: rapid.SampledFrom([]int{16, 32}).Draw(t, "block"),
		Tokens:         rapid.SampledFrom([]int{192, 4096}).Draw(t, "cache"),
		HostBytes:      rapid.SampledFrom([]int64{0, 1 << 20}).Draw(t, "host"),
	}
	return o
}

func TestCopiesAndStrangersInABatchChangeNothing(t *testing.T) {
	e := open(t, llama, Options{})
	for _, r := range []Request{exactly(64, randomPrompt(1, 9)), seeded(11, 0.9, exactly(24, randomPrompt(2, 9)))} {
		want := complete(t, e, r).Outputs
		batch := slices.Repeat([]Request{r}, 6)
		for i := range 7 {
			stranger := exactly(30, randomPrompt(uint64(i), 1+11*i))
			stranger.Temperature = new(float64(i % 2))
			batch = append(batch, stranger)
		}
		for i, got := range together(t, e, batch...)[:6] {
			if !reflect.DeepEqual(got.Outputs, want) {
				t.Errorf("copy %d: got %v, want %v", i, got.Outputs[0].Tokens, want[0].Tokens)
			}
		}
	}
}

func TestPreemptedRequestsComeBackWhole(t *testing.T) {
	e := open(t, llama, Options{Policy: sched.Policy{Capacity: sched.MaxUtilization}, KVCache: KVCacheOptions{Tokens: 256}})
	var load []Request
	for i := range uint64(6) {
		load = append(load, seeded(i, float64(i%2), exactly(100, randomPrompt(i, 16))))
	}
	results := together(t, e, load...)
	if e.Stats().Preemptions == 0 {
		t.Error("no request was preempted")
	}
	for i, got := range results {
		if want := streamed(t, e, load[i]); !reflect.DeepEqual(got.Outputs, want) {
			t.Errorf("request %d: got %v, want %v", i, got.Outputs[0].Tokens, want[0].Tokens)
		}
	}
}

func TestCachedPrefixChangesNoScore(t *testing.T) {
	const block = 16
	e := open(t, llama, Options{KVCache: KVCacheOptions{TokensPerBlock: block}})
	for _, length := range []int{2 * block, 2*block + 1} {
		plain := exactly(5, randomPrompt(uint64(length), length))
		scored := plain
		scored.PromptLogProbs = true
		cold, warm, reused := complete(t, e, scored), complete(t, e, scored), complete(t, e, plain)
		if len(cold.Prompt.LogProbs) != length-1 || !reflect.DeepEqual(warm.Prompt, cold.Prompt) {
			t.Errorf("warm scores %v, cold scores %v", warm.Prompt.LogProbs, cold.Prompt.LogProbs)
		}
		if reused.Stats.ReusedTokens < block || !reflect.DeepEqual(reused.Outputs, cold.Outputs) {
			t.Errorf("with %d tokens reused: got %+v, want %+v", reused.Stats.ReusedTokens, reused.Outputs, cold.Outputs)
		}
		plain.CacheSalt = "another tenant"
		if got := complete(t, e, plain).Stats.ReusedTokens; got != 0 {
			t.Errorf("another salt reused %d tokens", got)
		}
	}
}

func TestPrefixCachingCanBeSwitchedOff(t *testing.T) {
	e := open(t, llama, Options{KVCache: KVCacheOptions{NoReuse: true}})
	r := exactly(1, randomPrompt(1, 100))
	complete(t, e, r)
	if got := complete(t, e, r).Stats.ReusedTokens; got != 0 {
		t.Errorf("reused %d tokens", got)
	}
}

func TestHostCacheGivesBackEvictedBlocks(t *testing.T) {
	e := open(t, llama, Options{KVCache: KVCacheOptions{Tokens: 128, HostBytes: 1 << 20}})
	r := exactly(4, randomPrompt(1, 100))
	want := complete(t, e, r)
	complete(t, e, exactly(4, randomPrompt(2, 120)))
	got := complete(t, e, r)
	if got.Stats.ReusedTokens < 96 || e.Stats().KV[0].Onboarded == 0 || !reflect.DeepEqual(got.Outputs, want.Outputs) {
		t.Errorf("reused %d tokens with %+v, and got %+v", got.Stats.ReusedTokens, e.Stats().KV, got.Outputs)
	}
}

func TestLongPromptDelaysNeitherAShortOneNorAStream(t *testing.T) {
	// The loop stands still while the two prompts arrive.
	paused, resume := make(chan struct{}), make(chan struct{})
	var steps []executor.StepStats
	e := open(t, llama, Options{MaxNumTokens: 64, OnStep: func(step executor.StepStats) {
		if steps = append(steps, step); len(steps) == 2 {
			close(paused)
			<-resume
		}
	}})
	running := submit(t, e, exactly(100, []int32{0}))
	<-paused
	long, short := submit(t, e, exactly(1, randomPrompt(1, 2000))), submit(t, e, exactly(1, randomPrompt(2, 6)))
	close(resume)

	if !wait(t, short).Stats.FirstToken.Before(wait(t, long).Stats.FirstToken) {
		t.Error("the short prompt waited for the long one")
	}
	wait(t, running)
	for i, step := range steps[1:100] {
		if step.DecodeRows != 1 {
			t.Fatalf("step %d left the stream out: %+v", i+1, step)
		}
	}
}
