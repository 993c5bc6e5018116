package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
)

func TestRefusalsNameTheField(t *testing.T) {
	manyBiases := map[int32]float64{}
	for token := range int32(op.MaxBiases + 1) {
		manyBiases[token] = 1
	}
	cases := map[string]func(*Request){
		"prompt is empty": func(r *Request) { r.Prompt = nil },
		"prompt has 296 tokens, and the context holds 256":     func(r *Request) { r.Prompt = prompt(1, 296) },
		"prompt has 256 tokens, which leaves no room":          func(r *Request) { r.Prompt = prompt(1, 256) },
		"prompt has 200 tokens, too many for the KV cache":     func(r *Request) { r.Prompt = prompt(1, 200) },
		"prompt has token id 50":                               func(r *Request) { r.Prompt = []int32{5, vocab} },
		"prompt has token id -3":                               func(r *Request) { r.Prompt = []int32{5, -3} },
		"max_tokens is -1":                                     func(r *Request) { r.MaxTokens = -1 },
		"max_tokens is 0":                                      func(r *Request) { r.ScoreOnly, r.Width = true, 2 },
		"max_tokens is 200, and the KV cache has room for 127": func(r *Request) { r.MaxTokens = 200 },
		"max_tokens is 100, and the KV cache has room for 63":  func(r *Request) { r.MaxTokens, r.N = 100, 2 },
		"min_tokens is -1":                                     func(r *Request) { r.MinTokens = -1 },
		"min_tokens is 9":                                      func(r *Request) { r.MinTokens = 9 },
		"n is 17":                                              func(r *Request) { r.N = 17 },
		"n is 3":                                               func(r *Request) { r.N, r.Width = 3, 2 },
		"priority is 101":                                      func(r *Request) { r.Priority = 101 },
		"top_logprobs is 257":                                  func(r *Request) { r.TopLogProbs = 257 },
		"stop_token_ids has token id 50":                       func(r *Request) { r.StopTokenIDs = []int32{vocab} },
		"stop_token_ids has 257 tokens":                        func(r *Request) { r.StopTokenIDs = prompt(1, 257) },
		"stop_word_ids has an empty word":                      func(r *Request) { r.StopWordIDs = [][]int32{{1}, {}} },
		"bad_words has 1025 tokens":                            func(r *Request) { r.BadWordIDs = [][]int32{prompt(1, 1024), {1}} },
		"logit_bias has token id -1":                           func(r *Request) { r.LogitBias = map[int32]float64{-1: 1} },
		"logit_bias is +Inf":                                   func(r *Request) { r.LogitBias = map[int32]float64{1: math.Inf(1)} },
		"logit_bias has 1025 tokens":                           func(r *Request) { r.LogitBias = manyBiases },
		"temperature is -1":                                    func(r *Request) { r.Temperature = new(-1.0) },
		"temperature is NaN":                                   func(r *Request) { r.Temperature = new(math.NaN()) },
		"top_k is -1":                                          func(r *Request) { r.TopK = new(-1) },
		"top_p is 1.5":                                         func(r *Request) { r.TopP = new(1.5) },
		"min_p is 2":                                           func(r *Request) { r.MinP = new(2.0) },
		"top_p_decay is 2":                                     func(r *Request) { r.TopPDecay = 2 },
		"top_p_min is -1":                                      func(r *Request) { r.TopPMin = -1 },
		"top_p_reset_id has token id 50":                       func(r *Request) { r.TopPResetID = new(int32(vocab)) },
		"repetition_penalty is 1e-60":                          func(r *Request) { r.RepetitionPenalty = new(1e-60) },
		"presence_penalty is 1e+39":                            func(r *Request) { r.PresencePenalty = 1e39 },
		"frequency_penalty is -Inf":                            func(r *Request) { r.FrequencyPenalty = math.Inf(-1) },
		"no_repeat_ngram_size is -1":                           func(r *Request) { r.NoRepeatNGramSize = new(-1) },
		"beam_width is 17":                                     func(r *Request) { r.Width = 17 },
		"length_penalty is 11":                                 func(r *Request) { r.LengthPenalty = 11 },
		"early_stopping is 3":                                  func(r *Request) { r.EarlyStopping = 3 },
		"beam_search_diversity_rate is -1":                     func(r *Request) { r.DiversityRate = -1 },
		"retention has priority 101":                           func(r *Request) { r.Retention = []generation.Retention{{Priority: 101}} },
		"retention has a range from 4 to 4":                    func(r *Request) { r.Retention = []generation.Retention{{Start: 4, End: 4}} },
		"retention has a negative duration":                    func(r *Request) { r.Retention = []generation.Retention{{Duration: -1}} },
		"retention has 65 ranges":                              func(r *Request) { r.Retention = make([]generation.Retention, 65) },
	}
	config := testConfig(vocab)
	config.Runner.Blocks = []int{128 / blockSize}
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		good := upTo(8, []int32{5, vocab - 1})
		alone := generate(t, e, good).Outputs
		for want, spoil := range cases {
			neighbour, bad := submit(t, e, good), good
			spoil(&bad)
			_, err := e.Submit(t.Context(), bad)
			if refusal := new(invalid.FieldError); !errors.As(err, &refusal) || !strings.HasPrefix(err.Error(), want) || refusal.Field != strings.Fields(want)[0] {
				t.Errorf("got %v, want %q", err, want)
			}
			if got := wait(t, neighbour).Outputs; !reflect.DeepEqual(got, alone) {
				t.Errorf("beside %q, got %v, want %v", want, got, alone)
			}
		}
	})
}

func TestLogitsAreBounded(t *testing.T) {
	e := newLoop(nil, testConfig(1<<24)).Executor // 64 MiB for each position
	r := Request{Prompt: prompt(1, 28), Settings: Settings{MaxTokens: 50, N: 2, Report: Report{Logits: true, PromptLogits: true}}}
	if err := e.Check(r); err != nil {
		t.Error(err)
	}
	r.MaxTokens++
	if err := e.Check(r); err == nil || !strings.HasPrefix(err.Error(), "logits for 130 positions take 8.1 GiB") {
		t.Errorf("got %v", err)
	}
}

func TestSettingsThatSlowTheWholeBatchAreBounded(t *testing.T) {
	const longest = MaxCopiedTokens / 16
	config := testConfig(vocab)
	config.Runner.MaxSeqLen, config.Runner.Blocks = 2*longest, []int{2 * longest / blockSize}
	e := newLoop(nil, config).Executor
	for _, c := range []struct {
		promptLen, ngram int
		want             string
	}{
		{longest, generation.MaxNoRepeatNGram, "<nil>"},
		{1, 1 << 30, "<nil>"},
		{1, generation.MaxNoRepeatNGram + 1, "no_repeat_ngram_size is 257, and the most is 256"},
		{longest + 1, 0, "prompt has 1048577 tokens, and the most for 16 sequence(s) is 1048576"},
	} {
		err := e.Check(Request{Prompt: make([]int32, c.promptLen), Settings: Settings{MaxTokens: 1, N: 16, Sampling: Sampling{NoRepeatNGramSize: new(c.ngram)}}})
		if fmt.Sprint(err) != c.want {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestRequestsThatJustFit(t *testing.T) {
	for _, c := range []struct{ cacheTokens, promptLen, maxTokens, want int }{
		{256, 255, 1, 1},
		{256, 256, 0, 0},
		{256, 250, 1000, 6},
		{256, 250, generation.NoLimit, 6},
		{128, 128, 1, 1},
		{128, 100, generation.NoLimit, 29}, // the last token needs no KV cache entry
	} {
		config := testConfig(vocab)
		config.Runner.Blocks = []int{c.cacheTokens / blockSize}
		onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
			r := upTo(c.maxTokens, prompt(1, c.promptLen))
			r.PromptLogProbs = true
			got := generate(t, e, r)
			if output := got.Outputs[0]; len(output.Tokens) != c.want || output.Finish != Length || len(got.Prompt.LogProbs) != c.promptLen-1 {
				t.Errorf("%+v: got %+v and %d prompt scores", c, output, len(got.Prompt.LogProbs))
			}
		})
	}
}

func TestSettingsWithoutEffectReachTheBackEndAsOff(t *testing.T) {
	sampled := op.Sampling{Temperature: 1, Key: op.NewRandomKey(0, 0)}
	decaying := sampled
	decaying.TopP, decaying.Decay = 1, op.TopPDecay{Factor: 0.5, Floor: 0.25, ResetToken: op.NoToken}
	resetting := decaying
	resetting.Decay.ResetToken = 0
	e := newLoop(nil, testConfig(vocab)).Executor
	for _, c := range []struct {
		given Sampling
		want  op.Sampling
	}{
		{Sampling{TopK: new(5), TopP: new(0.5), MinP: new(0.1), Seed: new(uint64(3))}, op.Sampling{}},
		{Sampling{Temperature: new(1.0), TopK: new(1), TopP: new(0.5)}, op.Sampling{}},
		{Sampling{RepetitionPenalty: new(1.0), LogitBias: map[int32]float64{3: 0}, NoRepeatNGramSize: new(1 << 30)}, op.Sampling{}},
		{Sampling{Temperature: new(1.0), TopK: new(vocab), TopP: new(1.0), TopPDecay: 1, TopPMin: 0.5}, sampled},
		{Sampling{Temperature: new(1.0), TopPDecay: 0.5, TopPMin: 0.25}, decaying},
		{Sampling{Temperature: new(1.0), TopPDecay: 0.5, TopPMin: 0.25, TopPResetID: new(int32(0))}, resetting},
	} {
		if got := e.spec(&Request{Prompt: []int32{1}, Settings: Settings{MaxTokens: 4, Sampling: c.given, Stopping: Stopping{MinTokens: 2}}}).Samplings[0]; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v became %+v, want %+v", c.given, got, c.want)
		}
	}
}

func TestEachSamplingSettingReachesTheSchedulerInItsOwnField(t *testing.T) {
	e := newLoop(nil, testConfig(vocab)).Executor
	newRequest := func() *Request {
		r := upTo(9, prompt(1, 9))
		r.Temperature, r.TopPDecay = new(1.0), 0.9
		return &r
	}
	specs := map[string]sched.Spec{"nothing": e.spec(newRequest())}
	for i, keep := range []generation.Retention{{Start: 7}, {End: 7}, {Priority: 7}, {Duration: 7}} {
		r := newRequest()
		r.Retention = []generation.Retention{keep}
		specs[fmt.Sprint("retention ", i)] = e.spec(r)
	}
	for _, group := range []any{&Sampling{}, &Report{}, &Scheduling{}} {
		for name := range generation.Fields(group) {
			if name == "bad_words" || name == "timeout" { // the engine converts these
				continue
			}
			r := newRequest()
			target := maps.Collect(generation.Fields(&r.Settings))[name].Target
			values := []string{`0.5`, `7`, `true`, `"a"`, `[[7]]`, `{"7": 7}`, `[{}]`}
			i := slices.IndexFunc(values, func(value string) bool { return json.Unmarshal([]byte(value), target) == nil })
			if i < 0 {
				t.Fatalf("no value suits %s", name)
			}
			specs[name] = e.spec(r)
		}
	}
	for name, spec := range specs {
		for other := range specs {
			if name < other && reflect.DeepEqual(spec, specs[other]) {
				t.Errorf("%s has the same effect as %s", name, other)
			}
		}
	}
}

func TestAMaxTokensOfZeroSetsNoLimit(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		for scoreOnly, want := range map[bool]int{false: 6, true: 0} {
			r := Request{Prompt: prompt(1, 250), Settings: Settings{ScoreOnly: scoreOnly}}
			if got := generate(t, e, r).Outputs[0].Tokens; len(got) != want {
				t.Errorf("with ScoreOnly %v, got %d tokens, want %d", scoreOnly, len(got), want)
			}
		}
	})
}

func TestBadConfigs(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"batch size (0)":                         func(c *Config) { c.Runner.Slots = 0 },
		"1 KV groups have 0 device":              func(c *Config) { c.Runner.Blocks = nil },
		"queue size is -1":                       func(c *Config) { c.MaxQueue = -1 },
		"3 steps cannot be in flight":            func(c *Config) { c.Depth = 3 },
		`unknown Options.SchedulerPolicy "lazy"`: func(c *Config) { c.Policy.Capacity = "lazy" },
	} {
		config := testConfig(vocab)
		spoil(&config)
		if _, err := New(nil, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
