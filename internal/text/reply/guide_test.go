package reply

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/text/grammar"
)

// pieces has the printable bytes, the markers as special tokens, and the end.
type pieces []string

func (p pieces) Size() int                  { return len(p) }
func (p pieces) TokenBytes(id int32) []byte { return []byte(p[id]) }
func (p pieces) IsSpecial(id int32) bool    { return len(p[id]) > 1 }

const endToken = 0

var vocabulary = func() pieces {
	p := pieces{"<|end|>", "<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", mistralMarker, mistralArguments, "\n"}
	for b := ' '; b <= '~'; b++ {
		p = append(p, string(b))
	}
	return p
}()

var guidedTools = []tool{
	{name: "tide", strict: true, parameters: []byte(`{"properties": {"a": {"enum": ["</tool_call>", 1]}}, "required": ["a"], "additionalProperties": false}`)},
	{name: "moon", strict: true, parameters: []byte(`{"additionalProperties": false}`)},
}

var validCall = regexp.MustCompile(`^(tide\{"a":("</tool_call>"|1)\}|moon\{\})$`)

// walk writes at random what the guide allows, leaning to markers and the end, or gives up.
func walk(t *rapid.T, state grammar.State) (text []string, ended bool) {
	for range 400 {
		var allowed []int32
		for token := range int32(len(vocabulary)) {
			if _, err := state.Next(t.Context(), token); err == nil {
				allowed = append(allowed, token)
			}
		}
		token := rapid.SampledFrom(allowed).Draw(t, "token") // which favours the first
		if token == endToken {
			return text, true
		}
		state = must(state.Next(t.Context(), token))
		text = append(text, vocabulary[token])
	}
	return text, false
}

func TestWhatAGuideAllowsParsesToValidCalls(t *testing.T) {
	compiler, calls := grammar.NewCompiler(vocabulary, len(vocabulary), grammar.Options{}), 0
	rapid.Check(t, func(t *rapid.T) {
		plan := Plan{
			syntax: rapid.SampledFrom(syntaxes).Draw(t, "syntax"), tools: guidedTools, brackets: think,
			opened: rapid.Bool().Draw(t, "opened"), forced: rapid.Bool().Draw(t, "forced"), single: rapid.Bool().Draw(t, "single"),
		}
		answer := rapid.SampledFrom([]grammar.Spec{{}, grammar.Choice("yes")}).Draw(t, "answer")
		text, ended := walk(t, must(compiler.Compile(t.Context(), plan.Guide(answer))).Start([]int32{endToken}))
		if !ended {
			t.Skip("too long")
		}
		got := parse(plan, text...)
		for _, call := range got.Calls {
			if calls++; !validCall.MatchString(strings.Join(strings.Fields(call.Name+call.Arguments), "")) || !json.Valid([]byte(call.Arguments)) {
				t.Errorf("%q gave %+v", strings.Join(text, ""), call)
			}
		}
		called, answered := len(got.Calls) > 0 && got.Text == "", len(got.Calls) == 0 && got.Text == "yes"
		if plan.forced && !called || !answer.IsZero() && !called && !answered || strings.Contains(got.Text, plan.syntax.marker) {
			t.Errorf("%q gave %+v", strings.Join(text, ""), got)
		}
	})
	if calls == 0 {
		t.Error("no walk made a call")
	}
}

// checker returns a function that reports whether a guide lets a reply end after text.
func checker(t *testing.T) func(spec grammar.Spec, text string) bool {
	compiler := grammar.NewCompiler(vocabulary, len(vocabulary), grammar.Options{})
	return func(spec grammar.Spec, text string) bool {
		state, err := must(compiler.Compile(t.Context(), spec)).Start([]int32{endToken}), error(nil)
		for i := 0; i < len(text) && err == nil; i++ {
			state, err = state.Next(t.Context(), int32(slices.Index(vocabulary, text[i:i+1])))
		}
		return err == nil && state.CanEnd()
	}
}

func TestAGuidedTurnMayEndWithCallsInUnclosedReasoning(t *testing.T) {
	allows := checker(t)
	for _, s := range []*syntax{hermes, mistral, mistralList} {
		valid, invalid := s.write([]Call{{Name: "tide", Arguments: `{"a": 1}`}}), s.write([]Call{{Name: "tide", Arguments: `{"a": 2}`}})
		for _, start := range []string{"<think>Hm.\n", "Hm.\n"} {
			for _, c := range []struct {
				forced bool
				answer grammar.Spec
			}{{forced: true}, {answer: grammar.Choice("yes")}, {}} {
				plan := Plan{syntax: s, tools: guidedTools, brackets: think, opened: start == "Hm.\n", forced: c.forced}
				for calls, want := range map[string]bool{valid: true, invalid: false, invalid + valid: false} {
					if allows(plan.Guide(c.answer), start+calls) != want {
						t.Errorf("%+v: the guide allows %q: %v", c, start+calls, !want)
					}
				}
				if got := parse(plan, start, valid); len(got.Calls) != 1 || got.Text != "" || got.Reasoning != "Hm." {
					t.Errorf("%+v: %q gave %+v", c, start+valid, got)
				}
			}
		}
	}
}

func TestAGuideAllowsWhatModelsWrite(t *testing.T) {
	allows := checker(t)
	tools := append([]tool{{name: "loose", parameters: []byte(`{"properties": {}, "additionalProperties": false}`)}}, guidedTools...)
	for _, s := range syntaxes {
		auto, forced := Plan{syntax: s, tools: tools, brackets: think}, Plan{syntax: s, tools: tools, brackets: think, forced: true}
		two := s.write([]Call{{Name: "tide", Arguments: `{"a": 1}`}, {Name: "moon", Arguments: "{}"}})
		for text, want := range map[string][2]bool{
			two:                                 {true, true},
			"<think>\nHm {\n</think>\n\n" + two: {true, true},
			"Just words.":                       {true, false},
			s.write([]Call{{Name: "loose", Arguments: `{"b": 2}`}}): {true, false},
			s.write([]Call{{Name: "tide", Arguments: `{"a": 2}`}}):  {false, false},
			s.write([]Call{{Name: "rm", Arguments: `{}`}}):          {false, false},
		} {
			if got := [2]bool{allows(auto.Guide(grammar.Spec{}), text), allows(forced.Guide(grammar.Spec{}), text)}; got != want {
				t.Errorf("%q: auto and forced allow it: %v, want %v", text, got, want)
			}
		}
	}
	if spec := withHermes.Guide(grammar.Spec{}); !spec.IsZero() {
		t.Errorf("loose tools have the guide %v", spec)
	}
}
