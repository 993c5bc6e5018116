package aloft

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func open(t *testing.T, options Options) *Model {
	t.Helper()
	options.Device = "cpu"
	m, err := Open(t.Context(), "testdata/models/llama", options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func complete(t *testing.T, m *Model, request Request) Result {
	t.Helper()
	result, err := m.Complete(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// eachSetting sets one field of value at a time, at any depth, and calls visit with its name.
func eachSetting(value reflect.Value, name string, visit func(name string)) {
	switch value.Kind() {
	case reflect.Struct:
		for field, inner := range value.Fields() {
			eachSetting(inner, name+"."+field.Name, visit)
		}
		return
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	case reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
	case reflect.Bool:
		value.SetBool(true)
	default: // a number or a string
		value.Set(reflect.ValueOf(1).Convert(value.Type()))
	}
	visit(name)
	value.SetZero()
}

func TestEverySettingReachesTheEngineInAFieldOfItsOwn(t *testing.T) {
	var options Options
	var request Request
	seen := map[string]any{"no option": options.internal(), "no setting": request.settings()}
	see := func(name string, translated any) {
		for other, earlier := range seen {
			if reflect.DeepEqual(translated, earlier) {
				t.Errorf("%s has the same effect as %s", name, other)
			}
		}
		seen[name] = translated
	}
	eachSetting(reflect.ValueOf(&options).Elem(), "Options", func(name string) { see(name, options.internal()) })
	eachSetting(reflect.ValueOf(&request).Elem(), "Request", func(name string) {
		if !regexp.MustCompile(`^Request\.(Prompt|Messages|Tool|TemplateArgs|ReasoningEffort|ThinkingBudget)`).MatchString(name) { // these make the prompt
			frozen := request
			see(name, frozen.settings())
		}
	})
}

func TestThreeKindsOfPrompt(t *testing.T) {
	m := open(t, Options{})
	ping, err := m.Encode("ping")
	if err != nil {
		t.Fatal(err)
	}
	for want, request := range map[string]Request{
		"ping":                  {PromptIDs: ping},
		"<|begin_of_text|>ping": {Prompt: "ping"},
		"<|begin_of_text|><|turn|>system\nping<|end_of_turn|><|turn|>assistant\n": {Messages: []Message{{Role: "system", Content: "ping"}}},
	} {
		request.MaxTokens = 1
		if got, err := m.Decode(complete(t, m, request).PromptIDs); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	for _, request := range []Request{{}, {Prompt: "ping", PromptIDs: ping}} {
		if _, err := m.Complete(t.Context(), request); err == nil || !strings.Contains(err.Error(), "exactly one") {
			t.Errorf("%+v: got %v", request, err)
		}
	}
}

func TestGenerateJoinsToComplete(t *testing.T) {
	m := open(t, Options{})
	request := Request{
		Prompt: "we sail at dawn", MaxTokens: 20, N: 3,
		Sampling: Sampling{Temperature: new(1.0), Seed: new(uint64(5))},
		Report:   Report{TopLogProbs: 2, Logits: true},
	}
	got := make([]Output, request.N)
	for chunk, err := range m.Generate(t.Context(), request) {
		if err != nil {
			t.Fatal(err)
		}
		whole := got[chunk.Index]
		chunk.Text = whole.Text + chunk.Text
		chunk.Scores = Scores{
			slices.Concat(whole.IDs, chunk.IDs), slices.Concat(whole.LogProbs, chunk.LogProbs),
			slices.Concat(whole.TopLogProbs, chunk.TopLogProbs), slices.Concat(whole.Logits, chunk.Logits),
		}
		got[chunk.Index] = chunk
	}
	if want := complete(t, m, request).Outputs; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	best, logits := got[0].TopLogProbs[0][0], got[0].Logits[0]
	if logits[best.ID] != slices.Max(logits) || got[0].Text == got[1].Text {
		t.Errorf("the best token is %+v, and the texts are %q and %q", best, got[0].Text, got[1].Text)
	}
}

func TestResultAndStatsTellWhatHappened(t *testing.T) {
	var log strings.Builder
	m := open(t, Options{KVCacheTokens: 128, TokensPerBlock: 16, Log: slog.New(slog.NewTextHandler(&log, nil))})
	request := Request{PromptIDs: slices.Repeat([]int32{7}, 33), Stopping: Stopping{IgnoreEOS: true}}
	complete(t, m, request)
	r := complete(t, m, request)
	if len(r.Outputs[0].IDs) != m.MaxSeqLen()-33 || r.Stats.ReusedTokens != 32 {
		t.Errorf("wrote %d tokens and reused %d", len(r.Outputs[0].IDs), r.Stats.ReusedTokens)
	}
	if s := r.Stats; s.Arrived.IsZero() || !slices.IsSortedFunc([]time.Time{s.Arrived, s.Started, s.FirstToken, s.Finished}, time.Time.Compare) {
		t.Errorf("the times are out of order: %+v", s)
	}
	s := m.Stats()
	if s.KVBlocks != 8 || s.GenerationRows != 1 || s.FinishedRequests != 2 || s.PromptTokens != 66 || s.ReusedTokens != 32 || s.GeneratedTokens != 190 {
		t.Errorf("got %+v", s)
	}
	if !strings.Contains(log.String(), "memory plan") {
		t.Errorf("the log is %q", &log)
	}
}

func TestRequestsListsWhatIsOpen(t *testing.T) {
	m := open(t, Options{})
	var list []RequestStats
	for range m.Generate(t.Context(), Request{PromptIDs: []int32{5, 6}, N: 32, Stopping: Stopping{IgnoreEOS: true}}) {
		list = m.Requests()
		break
	}
	if len(list) != 1 || list[0].ID != 1 || list[0].Stage != "generation" || list[0].PromptTokens != 2 || list[0].GeneratedTokens == 0 {
		t.Errorf("got %+v", list)
	}
}

func TestGenerateEndsWithItsError(t *testing.T) {
	m := open(t, Options{})
	last := func(ctx context.Context, request Request, each func()) (err error) {
		for _, next := range m.Generate(ctx, request) {
			if err != nil {
				t.Fatalf("the loop went on after %v", err)
			}
			err = next
			each()
		}
		return err
	}
	if err := last(t.Context(), Request{Prompt: "x", MaxTokens: -1}, func() {}); err == nil || !strings.Contains(err.Error(), "max_tokens") {
		t.Errorf("with a bad request: %v", err)
	}
	endless := Request{Prompt: "x", N: 32, Stopping: Stopping{IgnoreEOS: true}}
	ctx, cancel := context.WithCancel(t.Context())
	if err := last(ctx, endless, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	for _, when := range []string{"during", "after"} {
		if err := last(t.Context(), endless, func() { m.Close() }); !errors.Is(err, ErrClosed) {
			t.Errorf("%s Close: %v", when, err)
		}
	}
}

func TestAnEngineOpensFromMemory(t *testing.T) {
	const dir = "testdata/engines/v1"
	read := func(name string) []byte {
		data, err := os.ReadFile(dir + "/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	answer := func(model *Model, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		defer model.Close()
		result, err := model.Complete(t.Context(), Request{Prompt: "hello", MaxTokens: 8})
		if err != nil {
			t.Fatal(err)
		}
		return result.Outputs[0].Text
	}
	image := Image{Config: read("config.json"), Ranks: [][]byte{read("rank0.engine"), read("rank1.engine")}, Dir: dir}
	got := answer(OpenImage(t.Context(), image, Options{Device: "cpu"}))
	want := answer(Open(t.Context(), "testdata/models/llama", Options{Device: "cpu", TPSize: 2, Quantization: "int4"}))
	if got != want || got == "" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDraftsFromEachSourceChangeNoAnswer(t *testing.T) {
	request := Request{Prompt: "we sail", MaxTokens: 40, Guide: Guide{Regex: `(\+-){30}`}}
	want := complete(t, open(t, Options{}), request).Outputs[0]
	for _, options := range []Options{{}, {DraftLookup: true}, {DraftModel: "testdata/models/llama"}} {
		if request.DraftIDs = nil; !options.DraftLookup && options.DraftModel == "" {
			request.DraftIDs = want.IDs
		}
		model := open(t, options)
		complete(t, model, request) // a draft whose mask is not cached may be dropped
		got := complete(t, model, request)
		if !slices.Equal(got.Outputs[0].IDs, want.IDs) || got.Stats.AcceptedDraftTokens < 20 {
			t.Errorf("%+v: got %q and %+v, want %q", options, got.Outputs[0].Text, got.Stats, want.Text)
		}
	}
}
