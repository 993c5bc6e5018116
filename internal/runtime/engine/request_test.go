package engine

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

func TestBadRequestsAreRefusedByNameAndHarmNoOther(t *testing.T) {
	e := open(t, llama, Options{MaxSeqLen: 256})
	bystander := seeded(1, 0.8, exactly(200, randomPrompt(1, 8)))
	want := complete(t, e, bystander).Outputs
	running := submit(t, e, bystander)

	for _, c := range []struct {
		field, says string
		spoil       func(*Request)
	}{
		{"prompt", "has 296 tokens, and the context holds 256", func(r *Request) { r.Prompt = randomPrompt(1, 296) }},
		{"prompt", "has 296 tokens", func(r *Request) { r.Prompt, r.MaxTokens = randomPrompt(1, 296), 0 }},
		{"prompt", "empty", func(r *Request) { r.Prompt = nil }},
		{"prompt", "id 320", func(r *Request) { r.Prompt = []int32{5, vocab} }},
		{"prompt", "id -3", func(r *Request) { r.Prompt = []int32{5, -3} }},
		{"max_tokens", "-1", func(r *Request) { r.MaxTokens = -1 }},
		{"temperature", "-1", func(r *Request) { r.Temperature = new(-1.0) }},
		{"temperature", "NaN", func(r *Request) { r.Temperature = new(math.NaN()) }},
		{"top_p", "1.5", func(r *Request) { r.TopP = new(1.5) }},
		{"repetition_penalty", "above 0", func(r *Request) { r.RepetitionPenalty = new(0.0) }},
		{"logit_bias", "id 320", func(r *Request) { r.LogitBias = map[int32]float64{vocab: 1} }},
		{"stop", "1 to 1024 bytes", func(r *Request) { r.Stop = []string{""} }},
		{"stop", "UTF-8", func(r *Request) { r.Stop = []string{"\xf0"} }},
		{"stop", "257 strings", func(r *Request) { r.Stop = slices.Repeat([]string{"x"}, generation.MaxWords+1) }},
		{"stop", "beam", func(r *Request) { r.Stop, r.Width = []string{"x"}, 2 }},
		{"stop_token_ids", "id 320", func(r *Request) { r.StopTokenIDs = []int32{vocab} }},
		{"stop_word_ids", "empty", func(r *Request) { r.StopWordIDs = [][]int32{{}} }},
		{"bad_words", "1 to 1024 bytes", func(r *Request) { r.BadWords = []string{strings.Repeat("x", generation.MaxWordBytes+1)} }},
		{"bad_word_ids", "id 320", func(r *Request) { r.BadWordIDs = [][]int32{{vocab}} }},
		{"timeout", "negative", func(r *Request) { r.Timeout = -1 }},
		{"priority", "101", func(r *Request) { r.Priority = 101 }},
		{"retention", "priority 101", func(r *Request) { r.Retention = []generation.Retention{{Priority: 101}} }},
		{"early_stopping", "3", func(r *Request) { r.EarlyStopping = 3 }},
	} {
		r := exactly(4, []int32{5, vocab - 1})
		c.spoil(&r)
		_, submitErr := e.Submit(t.Context(), r)
		for _, err := range []error{submitErr, e.Check(r)} {
			if refusal, ok := errors.AsType[*invalid.FieldError](err); !ok || refusal.Field != c.field || !strings.Contains(refusal.Problem, c.says) {
				t.Errorf("got %v, want a refusal of %s that says %q", err, c.field, c.says)
			}
		}
	}

	if got := wait(t, running).Outputs; !reflect.DeepEqual(got, want) {
		t.Error("the running request changed")
	}
	complete(t, e, exactly(4, []int32{5, vocab - 1}))
}

func TestABadDefaultIsBlamedOnItsFileAndCanBeOverridden(t *testing.T) {
	const file = "generation_config.json"
	for field, given := range map[string]Sampling{
		"temperature":          {Temperature: new(1.0)},
		"top_p":                {TopP: new(1.0)},
		"min_p":                {MinP: new(0.0)},
		"repetition_penalty":   {RepetitionPenalty: new(1.0)},
		"no_repeat_ngram_size": {NoRepeatNGramSize: new(0)},
	} {
		e := open(t, editedLlama(t, map[string]string{file: `{"do_sample": true, "` + field + `": -2}`}), Options{})
		r := exactly(1, []int32{5})
		wantError(t, e.Check(r), field+" is -2", file)
		r.Sampling = given
		complete(t, e, r)
		r.Temperature = new(-1.0)
		if err := e.Check(r); err == nil || strings.Contains(err.Error(), file) {
			t.Errorf("the caller's own mistake gave %v", err)
		}
	}
}

func TestTheCheckpointsDefaultsSteerUnlessSwitchedOff(t *testing.T) {
	authored := editedLlama(t, map[string]string{"generation_config.json": `{"do_sample": true, "temperature": 2}`})
	plain, r := open(t, llama, Options{}), exactly(16, randomPrompt(1, 4))
	r.Seed = new(uint64(3))
	for off, equivalent := range map[bool]Request{false: seeded(3, 2, r), true: r} {
		got, want := complete(t, open(t, authored, Options{NoSamplingDefaults: off}), r), complete(t, plain, equivalent)
		if !reflect.DeepEqual(got.Outputs, want.Outputs) {
			t.Errorf("with NoSamplingDefaults %v: got %v, want %v", off, got.Outputs[0].Tokens, want.Outputs[0].Tokens)
		}
	}
}

func TestPromptsMayFillTheContext(t *testing.T) {
	e := open(t, gpt2, Options{})
	limit := e.Info.MaxSeqLen
	for _, maxTokens := range []int{1, 50} {
		if got := complete(t, e, exactly(maxTokens, randomPrompt(1, limit-1))).Outputs[0]; len(got.Tokens) != 1 || got.FinishReason() != "length" {
			t.Errorf("with room for one token of %d: %+v", maxTokens, got)
		}
	}
	r := exactly(0, randomPrompt(1, limit))
	r.PromptLogProbs = true
	if got := complete(t, e, r); len(got.Prompt.LogProbs) != limit-1 || len(got.Outputs[0].Tokens) != 0 {
		t.Errorf("got %d scores and the output %v", len(got.Prompt.LogProbs), got.Outputs[0].Tokens)
	}
}

func TestExtremeSamplingSettings(t *testing.T) {
	e := open(t, llama, Options{})
	base := exactly(24, randomPrompt(2, 6))
	base.TopLogProbs = 4
	greedy, sampled := complete(t, e, base).Outputs, complete(t, e, seeded(11, 1, base)).Outputs
	if reflect.DeepEqual(greedy, sampled) {
		t.Fatal("sampling gave the greedy output")
	}
	for name, c := range map[string]struct {
		sampling Sampling
		want     []Output
	}{
		"temperature 3e-5":  {Sampling{Temperature: new(3e-5)}, greedy},
		"temperature 1e-9":  {Sampling{Temperature: new(1e-9)}, greedy},
		"temperature 1e-42": {Sampling{Temperature: new(1e-42)}, greedy},
		"top-p 1e-9":        {Sampling{Temperature: new(1.0), TopP: new(1e-9)}, greedy},
		"top-p 0":           {Sampling{Temperature: new(1.0), TopP: new(0.0)}, greedy},
		"top-k 1":           {Sampling{Temperature: new(0.02), TopK: new(1)}, greedy},
		"top-k past V":      {Sampling{Temperature: new(1.0), TopK: new(vocab + 1)}, sampled},
		"top-k past 2^32":   {Sampling{Temperature: new(1.0), TopK: new(1<<32 + 1)}, sampled},
	} {
		r := base
		r.Sampling = c.sampling
		r.Seed = new(uint64(11))
		// The scores are equal too, so no setting can make them infinite.
		if got := complete(t, e, r).Outputs; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got[0].Tokens, c.want[0].Tokens)
		}
	}
}

func TestSamplingDefaults(t *testing.T) {
	authors := checkpoint.Generation{Sample: true, Temperature: new(0.5), TopK: 20, TopP: 0.75, RepetitionPenalty: 1.25}
	for name, c := range map[string]struct {
		defaults checkpoint.Generation
		given    Sampling
		want     Sampling
	}{
		"none is greedy":     {},
		"the checkpoint's":   {authors, Sampling{}, Sampling{Temperature: new(0.5), TopK: new(20), TopP: new(0.75), RepetitionPenalty: new(1.25)}},
		"zero overrides":     {authors, Sampling{Temperature: new(0.0), TopK: new(0)}, Sampling{Temperature: new(0.0), TopK: new(0), TopP: new(0.75), RepetitionPenalty: new(1.25)}},
		"a filter samples":   {given: Sampling{TopP: new(0.9)}, want: Sampling{Temperature: new(1.0), TopP: new(0.9)}},
		"unless told not to": {given: Sampling{TopP: new(0.9), Temperature: new(0.0)}, want: Sampling{Temperature: new(0.0), TopP: new(0.9)}},
		"or if it keeps all": {given: Sampling{TopP: new(1.0), TopK: new(0)}, want: Sampling{TopP: new(1.0), TopK: new(0)}},
		"or is the model's":  {defaults: checkpoint.Generation{TopK: 50}, want: Sampling{TopK: new(50)}},
	} {
		c.given.Seed, c.want.Seed = new(uint64(0)), new(uint64(0))
		if got := withDefaults(c.given, c.defaults); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}

	model := editedLlama(t, map[string]string{"generation_config.json": `{"do_sample": true}`})
	for _, ignored := range []bool{false, true} {
		r := exactly(16, []int32{0})
		runs := together(t, open(t, model, Options{NoSamplingDefaults: ignored}), r, r)
		if same := slices.Equal(runs[0].Outputs[0].Tokens, runs[1].Outputs[0].Tokens); same != ignored {
			t.Errorf("with the defaults ignored (%v), two runs without a seed are the same (%v)", ignored, same)
		}
	}
}

func TestBadWordsAreBannedWithAndWithoutASpace(t *testing.T) {
	e := open(t, llama, Options{})
	for _, text := range []string{"the", "a the", "quick"} {
		r := forcing(encode(t, e, text))
		if got := complete(t, e, r).Outputs[0].Text; got != text {
			t.Fatalf("forced %q, want %q", got, text)
		}
		r.BadWords = []string{"the", " quick"}
		if got := complete(t, e, r).Outputs[0].Text; strings.Contains(got, "the") || strings.Contains(got, "quick") {
			t.Errorf("got %q", got)
		}
	}
}

func TestTimeoutAndQueueLimit(t *testing.T) {
	e := open(t, llama, Options{MaxBatchSize: 1, MaxQueueSize: 1, OnStep: func(executor.StepStats) { time.Sleep(time.Millisecond) }})
	long := exactly(4000, []int32{0})
	first := submit(t, e, long)
	eventually(t, "the first request runs", func() bool { return e.Stats().Running == 1 })

	hasty := long
	hasty.Timeout = generation.Duration(time.Millisecond)
	if got := complete(t, e, hasty).Outputs[0]; got.FinishReason() != "timeout" || len(got.Tokens) != 0 {
		t.Errorf("in the queue: got %+v", got)
	}
	queued := submit(t, e, long)
	if _, err := e.Submit(t.Context(), long); !errors.Is(err, executor.ErrQueueFull) {
		t.Errorf("with a full queue: got %v", err)
	}
	first.Cancel()
	if got := wait(t, first).Outputs[0]; got.FinishReason() != "cancelled" {
		t.Errorf("cancelled: got %s", got.FinishReason())
	}
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := queued.Wait(); !errors.Is(err, executor.ErrClosed) {
		t.Errorf("open at Close: got %v", err)
	}
}

func TestWorkEndsWhenTheReaderLeaves(t *testing.T) {
	e := open(t, llama, Options{MaxBatchSize: 2, MaxNumTokens: 16})
	const rounds, length = 100, 2000
	for i := range rounds {
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := e.Submit(ctx, exactly(length, randomPrompt(uint64(i), 40)))
		if err != nil {
			t.Fatal(err)
		}
		switch i % 3 { // while queued or in prefill, then in decode in each of two ways
		case 1:
			for range stream.Outputs() {
				cancel()
			}
		case 2:
			for range stream.Outputs() {
				break
			}
			defer cancel()
			continue
		}
		cancel()
	}
	eventually(t, "the engine is idle", func() bool {
		s := e.Stats()
		return s.FinishedRequests == rounds && s.Queued+s.Running+s.Preempted+s.KV[0].Used == 0
	})
	if generated := e.Stats().GeneratedTokens; generated > rounds*length/10 {
		t.Errorf("%d tokens were generated for nobody", generated)
	}
}
