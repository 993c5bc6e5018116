package aloft

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// refusalsOf returns what Complete and Generate each end with.
func refusalsOf(ctx context.Context, m *Model, request Request) (both [2]error) {
	_, both[0] = m.Complete(ctx, request)
	for _, err := range m.Generate(ctx, request) {
		both[1] = err
	}
	return both
}

func TestABadRequestIsARequestErrorWithItsField(t *testing.T) {
	m := open(t, Options{MaxSeqLen: 64})
	hello := []Message{{Role: "user", Content: "hello"}}
	long := strings.Repeat("7 ", 100)
	for _, c := range []struct {
		field   string
		tooLong bool
		request Request
	}{
		{"prompt", false, Request{}},
		{"prompt", false, Request{Prompt: "\xff"}},
		{"prompt", false, Request{PromptIDs: []int32{-1}}},
		{"prompt", true, Request{Prompt: long}},
		{"prompt", true, Request{PromptIDs: make([]int32, 65)}},
		{"prompt", true, Request{PromptIDs: make([]int32, 64)}},
		{"messages", true, Request{Messages: []Message{{Role: "user", Content: long}}}},
		{"messages", false, Request{Messages: []Message{{Role: "user", Content: "\xff"}}}},
		{"messages", false, Request{Prompt: "a", ToolChoice: ToolChoice{Mode: "none"}}},
		{"messages[0].role", false, Request{Messages: []Message{{Role: "User"}}}},
		{"tools", false, Request{Messages: hello, Tools: []Tool{{Name: "a", Parameters: []byte("{")}}}},
		{"chat_template_kwargs", false, Request{Messages: hello, TemplateArgs: map[string]any{"a": math.NaN()}}},
		{"top_p", false, Request{Prompt: "a", Sampling: Sampling{TopP: new(2.0)}}},
		{"guided_regex", false, Request{Prompt: "a", Guide: Guide{Regex: "("}}},
		{"adapter", false, Request{Prompt: "a", Adapter: "absent"}},
		// This one fails at its second token.
		{"no_repeat_ngram_size", false, Request{Prompt: "x", Guide: Guide{Regex: "%{9}"}, Sampling: Sampling{NoRepeatNGramSize: new(1)}}},
	} {
		for _, err := range refusalsOf(t.Context(), m, c.request) {
			if refusal, ok := errors.AsType[*RequestError](err); !ok || refusal.Field != c.field || refusal.TooLong != c.tooLong || strings.Contains(err.Error(), "--") {
				t.Errorf("got %#v, want a refusal of %s", err, c.field)
			}
		}
	}
}

func TestNoValueOfASettingIsAFault(t *testing.T) {
	m := open(t, Options{MaxSeqLen: 32})
	whole, token := rapid.SampledFrom([]int{0, 0, 0, 0, 1, 2, -1, math.MaxInt}), rapid.SampledFrom([]int32{5, 6, 7, -1, math.MaxInt32})
	number := rapid.SampledFrom([]float64{0, 0, 0.5, 0.5, 1, 1, -1, 1e300, math.NaN()})
	tokens := rapid.SliceOfN(token, 0, 2)
	changes := []func(*rapid.T, *Request){
		func(t *rapid.T, r *Request) { r.MaxTokens, r.ScoreOnly = whole.Draw(t, ""), rapid.Bool().Draw(t, "") },
		func(t *rapid.T, r *Request) { r.N, r.Beam.Width = whole.Draw(t, ""), whole.Draw(t, "") },
		func(t *rapid.T, r *Request) { r.Sampling.Temperature = new(number.Draw(t, "")) },
		func(t *rapid.T, r *Request) {
			r.Sampling.TopP, r.Sampling.TopK = new(number.Draw(t, "")), new(whole.Draw(t, ""))
		},
		func(t *rapid.T, r *Request) { r.Sampling.RepetitionPenalty = new(number.Draw(t, "")) },
		func(t *rapid.T, r *Request) { r.Sampling.BadWordIDs = [][]int32{tokens.Draw(t, "")} },
		func(t *rapid.T, r *Request) {
			r.Stopping.MinTokens, r.Report.TopLogProbs = whole.Draw(t, ""), whole.Draw(t, "")
		},
		func(t *rapid.T, r *Request) { r.Stopping.Stop = []string{rapid.StringN(0, 2, -1).Draw(t, "")} },
		func(t *rapid.T, r *Request) { r.DraftIDs = tokens.Draw(t, "") },
		func(t *rapid.T, r *Request) { r.Guide.Regex = rapid.StringMatching(`[a(){}*\[2]{1,4}`).Draw(t, "") },
	}
	rapid.Check(t, func(rt *rapid.T) {
		request := Request{Prompt: "a", MaxTokens: 2}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(changes)-1), 1, 3).Draw(rt, "changes") {
			changes[i](rt, &request)
		}
		_, err := m.Complete(t.Context(), request)
		if refusal, ok := errors.AsType[*RequestError](err); err != nil && (!ok || !strings.HasPrefix(refusal.Message, refusal.Field+" ")) {
			rt.Fatalf("%+v: got %#v", request, err)
		}
	})
}

func TestOtherErrorsAreNoRequestErrors(t *testing.T) {
	m := open(t, Options{})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	check := func(ctx context.Context, want error) {
		for _, err := range refusalsOf(ctx, m, Request{Prompt: "a"}) {
			if _, refused := errors.AsType[*RequestError](err); refused || !errors.Is(err, want) {
				t.Errorf("got %#v, want %v", err, want)
			}
		}
	}
	check(cancelled, context.Canceled)
	m.Close()
	check(t.Context(), ErrClosed)
}
