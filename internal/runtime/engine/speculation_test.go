package engine

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/world"
)

// steeredLoad adds guides to mixedLoad, and requests that repeat themselves.
func steeredLoad() []Request {
	repeating := seeded(5, 1, exactly(40, randomPrompt(5, 9)))
	repeating.LogitBias, repeating.FrequencyPenalty = map[int32]float64{7: 30, 8: 30}, 0.1
	pattern := guided(6, Guiding{Regex: `(\+-|[,.]\+){12}`})
	pattern.N, pattern.MaxTokens, pattern.LogProbs = 2, 30, true
	return append(mixedLoad(), repeating, pattern)
}

// withDrafts has every second request bring drafts, of which the last ones are wrong.
func withDrafts(load []Request, answers []Result) []Request {
	load = slices.Clone(load)
	for i := 1; i < len(load); i += 2 {
		load[i].DraftIDs = slices.Concat(answers[i].Outputs[0].Tokens[:7], []int32{4, 4, 4})
	}
	return load
}

func TestSpeculationChangesNoBit(t *testing.T) {
	roughCopy := built(t, llama, build.Options{Options: Options{Quantization: "int4"}})
	want := together(t, open(t, llama, Options{}), steeredLoad()...)
	for seed := range 12 {
		o := rapid.Custom(func(t *rapid.T) Options { return drawOptions(t, Options{}) }).Example(seed)
		load := steeredLoad()
		switch o.MaxNumTokens = max(o.MaxNumTokens, 17); seed % 4 {
		case 0:
			load = withDrafts(load, want)
		case 1:
			o.Speculation = Speculation{Lookup: true}
		case 2:
			o.Speculation = Speculation{Model: roughCopy}
		case 3:
			o.Speculation, load = Speculation{Lookup: true, Model: llama, MaxDraftLen: 3}, withDrafts(load, want)
		}
		e := open(t, llama, o)
		got := together(t, e, load...)
		for _, r := range load { // alone they draft more, and reuse what was written beside drafts
			got = append(got, complete(t, e, r))
		}
		for i, got := range got {
			if want := want[i%len(want)]; !reflect.DeepEqual(got.Outputs, want.Outputs) || !reflect.DeepEqual(got.Prompt, want.Prompt) {
				t.Errorf("request %d with %+v:\ngot  %v\nwant %v", i, o, got.Outputs[0].LogProbs, want.Outputs[0].LogProbs)
			}
		}
		if stats := e.Stats(); stats.AcceptedDraftTokens == 0 || stats.AcceptedDraftTokens == stats.DraftTokens {
			t.Errorf("%+v: %d of %d drafts were accepted", o.Speculation, stats.AcceptedDraftTokens, stats.DraftTokens)
		}
	}
}

func TestGuidesAndDraftsOnAGPU(t *testing.T) {
	if _, err := cuda.BusIDs(); errors.Is(err, cuda.ErrNoDevice) {
		gputest.NoGPU(t, err)
	}
	run := func(deterministic bool, s Speculation) (results []Result) {
		e := open(t, llama, Options{
			Device: "cuda", Deterministic: deterministic, Speculation: s,
			MaxBatchSize: 16, MaxNumTokens: 256, MaxSeqLen: 128, KVCache: KVCacheOptions{Tokens: 4096},
		})
		results = together(t, e, steeredLoad()...)
		for _, output := range results[len(results)-1].Outputs {
			if !regexp.MustCompile(`^(\+-|[,.]\+){12}$`).MatchString(output.Text) {
				t.Errorf("%+v: the guide let %q through", s, output.Text)
			}
		}
		if drafts := s != (Speculation{}); drafts && e.Stats().AcceptedDraftTokens == 0 {
			t.Errorf("%+v: no draft was accepted", s)
		}
		return results
	}
	drafting := Speculation{Lookup: true, Model: llama}
	run(false, Speculation{}) // with CUDA graphs
	run(false, drafting)
	want := run(true, Speculation{})
	for i, got := range run(true, drafting) {
		if !reflect.DeepEqual(got.Outputs, want[i].Outputs) {
			t.Errorf("request %d: got %v, want %v", i, got.Outputs[0].LogProbs, want[i].Outputs[0].LogProbs)
		}
	}
}

func TestGuidesAndDraftsUnderEveryKindOfLayout(t *testing.T) {
	model, _ := wideLlama(t)
	load := steeredLoad()[7:]
	run := func(o Options, load []Request) (a answers, results []Result) {
		o.DType, o.Tokenizer, o.MaxNumTokens = "float32", llama, 24
		e := open(t, model, o)
		defer e.Close()
		results = together(t, e, load...)
		for _, result := range results {
			for _, output := range result.Outputs {
				a.tokens, a.logProbs = append(a.tokens, output.Tokens...), append(a.logProbs, output.LogProbs...)
			}
		}
		if o.Speculation.Lookup && e.Stats().AcceptedDraftTokens == 0 {
			t.Errorf("%v: no draft was accepted", o.Layout)
		}
		return a, results
	}
	want, results := run(Options{}, load)
	check := func(layouts ...world.Layout) {
		for _, layout := range layouts {
			got, _ := run(Options{Layout: layout}, load)
			got.mustBeNear(t, layout, want, 1e-3)
			got, _ = run(Options{Layout: layout, Speculation: Speculation{Lookup: true, Model: model}}, withDrafts(load, results))
			got.mustBeNear(t, fmt.Sprint(layout, " with drafts"), want, 1e-3)
		}
	}
	check(world.Layout{TP: 2}, world.Layout{CP: 2}, world.Layout{PP: 2}, world.Layout{PP: 5}, world.Layout{TP: 2, CP: 2, PP: 2})
	useReference(t)
	check(world.Layout{TP: 2, PP: 3})
}

func TestDraftsChangeNoBitUnderAdapters(t *testing.T) {
	load := steeredLoad()
	for i := range load {
		load[i].Adapter = llamaAdapters[i%len(llamaAdapters)]
	}
	want := together(t, open(t, llama, Options{LoRA: withAdapters(llamaAdapters...)}), load...)
	e := open(t, llama, Options{LoRA: withAdapters(llamaAdapters...), Speculation: Speculation{Lookup: true, Model: llama}})
	for i, r := range withDrafts(load, want) {
		if got := complete(t, e, r); !reflect.DeepEqual(got.Outputs, want[i].Outputs) {
			t.Errorf("request %d: got %v, want %v", i, got.Outputs[0].LogProbs, want[i].Outputs[0].LogProbs)
		}
	}
	if stats := e.Stats(); stats.AcceptedDraftTokens == 0 || stats.AcceptedDraftTokens == stats.DraftTokens {
		t.Errorf("%d of %d drafts were accepted", stats.AcceptedDraftTokens, stats.DraftTokens)
	}
}

// The probabilities are computed here from the logits, and the drafts are the likeliest tokens: accepting one
// too readily would show as too many of those.
func TestSampledOutputWithDraftsHasTheModelsDistribution(t *testing.T) {
	const (
		topK, length, draws = 3, 3, 2000
		limit               = 61.7 // the 99.99th percentile of chi-square with 26 degrees of freedom
	)
	e, prompt := open(t, llama, Options{MaxBatchSize: 4}), randomPrompt(1, 6)
	chances := map[string]float64{}
	var expand func(output []int32, chance float64)
	expand = func(output []int32, chance float64) {
		if len(output) == length {
			chances[fmt.Sprint(output)] = chance
			return
		}
		r := exactly(1, slices.Concat(prompt, output))
		r.TopLogProbs = topK
		top, total := complete(t, e, r).Outputs[0].Top[0], 0.0
		for _, c := range top {
			total += math.Exp(float64(c.LogProb))
		}
		for _, c := range top {
			expand(append(slices.Clip(output), c.Token), chance*math.Exp(float64(c.LogProb))/total)
		}
	}
	expand(nil, 1)

	likeliest := complete(t, e, exactly(length, prompt)).Outputs[0].Tokens
	var load []Request
	for seed := range uint64(draws) {
		r := seeded(seed, 1, exactly(length+1, prompt))
		r.TopK, r.DraftIDs = new(topK), likeliest
		load = append(load, r)
	}
	counts, chiSquare := map[string]float64{}, 0.0
	for _, result := range together(t, e, load...) {
		counts[fmt.Sprint(result.Outputs[0].Tokens[:length])]++
	}
	for output, chance := range chances {
		excess := counts[output] - chance*draws
		chiSquare += excess * excess / (chance * draws)
		delete(counts, output)
	}
	if stats := e.Stats(); chiSquare > limit || len(counts) > 0 || stats.DraftTokens < draws*3/2 {
		t.Errorf("chi-square %.1f, impossible outputs %v, %d drafts", chiSquare, counts, stats.DraftTokens)
	}
}

func TestUnsuitableDraftModelsAreRefused(t *testing.T) {
	for want, s := range map[string]Speculation{
		"both need the same tokenizer": {Model: gpt2},
		"--draft-model: ":              {Model: t.TempDir()},
		"--max-draft-len is -1":        {MaxDraftLen: -1},
	} {
		_, err := Open(t.Context(), llama, Options{Device: "cpu", Speculation: s})
		wantError(t, err, want)
	}
}

// cpuOverheadBytes is what a memory limit sets aside for the process itself.
const cpuOverheadBytes = 256 * mib

func TestTheMemoryLimitCoversTheDraftModel(t *testing.T) {
	const limit = 280 << 20
	e := open(t, llama, Options{KVCache: KVCacheOptions{MemoryLimit: limit}, Speculation: Speculation{Model: llama}})
	taken := int64(cpuOverheadBytes)
	for _, plan := range []resolve.Memory{e.Info.Memory, e.draftModel.Info.Memory} {
		taken += plan.WeightBytes + plan.ScratchBytes + plan.KVBytes
	}
	if taken > limit || taken < limit-1<<20 {
		t.Errorf("%v and %v take %d bytes of %d", e.Info.Memory, e.draftModel.Info.Memory, taken, limit)
	}
}

func TestTheDraftModelsCacheLeavesRoomForTheModel(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large.json")
	err := os.WriteFile(large, []byte(`{"model_type": "llama", "vocab_size": 65536, "hidden_size": 64, "intermediate_size": 64,
		"num_hidden_layers": 1, "num_attention_heads": 2}`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	o := Options{Device: "cpu", KVCache: KVCacheOptions{Tokens: 1 << 20}, Speculation: Speculation{Model: llama}}
	e := open(t, large, o)
	taken := int64(cpuOverheadBytes)
	for _, plan := range []resolve.Memory{e.Info.Memory, e.draftModel.Info.Memory} {
		taken += plan.WeightBytes + plan.ScratchBytes
	}

	o.KVCache.MemoryLimit = taken + mib
	e = open(t, large, o)
	if own, draft := e.Info.KVBytes, e.draftModel.Info.KVBytes; draft > mib/8 || own+draft > mib || own < mib*3/4 {
		t.Errorf("of 1 MiB, the model's cache takes %d bytes and the draft model's %d", own, draft)
	}

	o.KVCache.MemoryLimit = taken
	_, err = Open(t.Context(), large, o)
	wantError(t, err, "too large", "--memory-limit "+size(taken), "the model that it drafts for")
}
