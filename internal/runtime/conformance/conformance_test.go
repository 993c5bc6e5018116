package conformance

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// tolerance bounds the error of a log-probability.
const tolerance = 1e-3

// Pythia's logits pass 1,000, where float32 numbers lie 1e-4 apart: transformers itself is 1e-3 from
// its float64 result.
var widerTolerance = map[string]float64{"EleutherAI/pythia-70m": 5e-3}

// answers is a file of testdata.
type answers struct {
	// Model is a name on the hub if there is a Revision, and else a folder of the repository.
	Model, Revision string
	Large           bool
	Greedy          []greedyCase
	Controls        []controlCase
}

type greedyCase struct {
	Prompt    string
	Messages  []engine.Message
	PromptIDs []int32 `json:"prompt_ids"`
	OutputIDs []int32 `json:"output_ids"`
	LogProbs  []float64
}

type controlCase struct {
	PromptIDs []int32 `json:"prompt_ids"`
	Settings  json.RawMessage
	Outputs   [][]int32
	Scores    []float64 // of a beam search's hypotheses
}

func TestAgainstTransformers(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".json"), func(t *testing.T) {
			var want answers
			text, err := os.ReadFile(path)
			check(t, err)
			check(t, json.Unmarshal(text, &want))
			e := open(t, &want)
			t.Run("prompts", func(t *testing.T) { testPrompts(t, e, want.Greedy) })
			t.Run("greedy", func(t *testing.T) { testGreedy(t, e, want.Greedy, max(tolerance, widerTolerance[want.Model])) })
			if len(want.Controls) > 0 {
				t.Run("controls", func(t *testing.T) { testControls(t, e, want.Controls) })
			}
		})
	}
}

func open(t *testing.T, a *answers) *engine.Engine {
	name, permission := a.Model, "ALOFT_TEST_MODELS"
	if a.Large {
		permission = "ALOFT_TEST_LARGE_MODELS"
	}
	if a.Revision == "" {
		name = filepath.Join("../../..", name)
	} else if os.Getenv(permission) != "1" {
		t.Skipf("set %s=1 to download and run %s", permission, name)
	}
	e, err := engine.Open(t.Context(), name, engine.Options{
		Revision: a.Revision, Device: "cpu", DType: "float32", NoSamplingDefaults: true,
		KVCache: engine.KVCacheOptions{Tokens: 8192},
	})
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func testPrompts(t *testing.T, e *engine.Engine, cases []greedyCase) {
	for i, c := range cases {
		r, err := e.PromptRequest(t.Context(), c.Prompt, true)
		if c.Messages != nil {
			r, err = e.MessagesRequest(t.Context(), c.Messages)
		}
		check(t, err)
		if !slices.Equal(r.Prompt, c.PromptIDs) {
			t.Errorf("prompt %d:\n got %v\nwant %v", i, r.Prompt, c.PromptIDs)
		}
	}
}

func testGreedy(t *testing.T, e *engine.Engine, cases []greedyCase, tolerance float64) {
	requests := make([]engine.Request, len(cases))
	for i, c := range cases {
		r := &requests[i]
		r.Prompt, r.MaxTokens, r.IgnoreEOS, r.LogProbs = c.PromptIDs, len(c.OutputIDs), true, true
	}
	worst := 0.0
	for i, result := range runTogether(t, e, requests) {
		got, want := result.Outputs[0], cases[i]
		if !slices.Equal(got.Tokens, want.OutputIDs) {
			t.Errorf("prompt %d:\n got %v\nwant %v", i, got.Tokens, want.OutputIDs)
			continue
		}
		for j, logProb := range want.LogProbs {
			worst = max(worst, math.Abs(float64(got.LogProbs[j])-logProb))
		}
	}
	t.Logf("log-probabilities differ by at most %.1e", worst)
	if !(worst <= tolerance) {
		t.Errorf("that is more than %v", tolerance)
	}
}

func testControls(t *testing.T, e *engine.Engine, cases []controlCase) {
	requests := make([]engine.Request, len(cases))
	for i, c := range cases {
		requests[i] = engine.Request{Prompt: c.PromptIDs, Settings: translate(t, c.Settings)}
	}
	for i, result := range runTogether(t, e, requests) {
		want := cases[i]
		name := fmt.Sprintf("case %d, %s", i, want.Settings)
		if len(result.Outputs) != len(want.Outputs) {
			t.Errorf("%s: %d outputs, want %d", name, len(result.Outputs), len(want.Outputs))
			continue
		}
		for j, got := range result.Outputs {
			if !slices.Equal(got.Tokens, want.Outputs[j]) {
				t.Errorf("%s, output %d:\n got %v\nwant %v", name, j, got.Tokens, want.Outputs[j])
			} else if want.Scores != nil && !(math.Abs(got.BeamScore-want.Scores[j]) <= tolerance) {
				t.Errorf("%s, output %d: score %v, want %v", name, j, got.BeamScore, want.Scores[j])
			}
		}
	}
}

// translate turns the arguments of transformers' generate into aloft's settings.
func translate(t *testing.T, arguments json.RawMessage) generation.Settings {
	s := generation.Settings{Stopping: generation.Stopping{IgnoreEOS: true}}
	var end *int32
	var biases [][2]json.RawMessage // each is [[token], bias]
	targets := map[string]any{
		"max_new_tokens": &s.MaxTokens, "min_new_tokens": &s.MinTokens, "eos_token_id": &end,
		"repetition_penalty": &s.RepetitionPenalty, "no_repeat_ngram_size": &s.NoRepeatNGramSize,
		"bad_words_ids": &s.BadWordIDs, "sequence_bias": &biases,
		"num_beams": &s.Width, "length_penalty": &s.LengthPenalty, "early_stopping": &s.EarlyStopping,
	}
	var given map[string]json.RawMessage
	check(t, json.Unmarshal(arguments, &given))
	for name, value := range given {
		if err := json.Unmarshal(value, targets[name]); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	s.N, s.LogitBias = s.Width, map[int32]float64{}
	if end != nil {
		s.StopTokenIDs = []int32{*end}
	}
	for _, pair := range biases {
		var token [1]int32
		var bias float64
		check(t, json.Unmarshal(pair[0], &token))
		check(t, json.Unmarshal(pair[1], &bias))
		s.LogitBias[token[0]] = bias
	}
	return s
}

// runTogether lets the requests share steps, though transformers ran each alone.
func runTogether(t *testing.T, e *engine.Engine, requests []engine.Request) []engine.Result {
	streams := make([]*engine.Stream, len(requests))
	results := make([]engine.Result, len(requests))
	var err error
	for i, r := range requests {
		streams[i], err = e.Submit(t.Context(), r)
		check(t, err)
	}
	for i, stream := range streams {
		results[i], err = stream.Wait()
		check(t, err)
	}
	return results
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
