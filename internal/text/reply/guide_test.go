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

// pieces has the end, markers as special tokens, and then single bytes.
type pieces []string

func (p pieces) Size() int                  { return len(p) }
func (p pieces) TokenBytes(id int32) []byte { return []byte(p[id]) }
func (p pieces) IsSpecial(id int32) bool    { return len(p[id]) > 1 }

const endToken = 0

func newPieces(lowest, highest byte, markers ...string) pieces {
	p := append(pieces{"<|end_of_turn|>"}, markers...)
	for b := int(lowest); b <= int(highest); b++ {
		p = append(p, string([]byte{byte(b)}))
	}
	return p
}

// vocabularyOf has a format's tags and the printable bytes.
func vocabularyOf(f *Format) pieces {
	tags := tag.FindAllString(strings.Join((&Plan{blocks: f.blocks, syntax: f.syntax}).Markup(), " "), -1)
	return append(newPieces(' ', '~', slices.Compact(slices.Sorted(slices.Values(tags)))...), "\n")
}

var guidedTools = must(parseTools([]byte(`[{"type": "function", "function": {"name": "moon"}}, {"type": "function", "function": {"name": "tide",
	"parameters": {"properties": {"b": {"type": "string", "maxLength": 2}, "a": {"enum": ["</tool_call>", 1]}}, "required": ["a"]}}}]`)))

var validCall = regexp.MustCompile(`(?s)^(tide\{"a":("</tool_call>"|1)(,"b":"(\\?.|\\u....){0,2}")?\}|moon\{\})$`)

// walk writes at random what the guide allows, leaning to markers and the end, or gives up.
func walk(t *rapid.T, vocabulary pieces, state grammar.State) (text []string, ended bool) {
	for range 400 {
		var allowed []int32
		for mask, token := must(state.Mask(t.Context())), int32(0); int(token) < len(vocabulary); token++ {
			if mask[token/32]>>(token%32)&1 != 0 {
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
	for name, f := range testFormats {
		t.Run(name, func(t *testing.T) {
			vocabulary := vocabularyOf(f)
			compiler, calls := grammar.NewCompiler(vocabulary, len(vocabulary), grammar.Options{}), 0
			rapid.Check(t, func(t *rapid.T) {
				plan := Plan{
					blocks: f.blocks, syntax: f.syntax, tools: guidedTools, opened: f.reasoning.open != nil && rapid.Bool().Draw(t, "opened"),
					forced: rapid.Bool().Draw(t, "forced"), single: f.syntax.next == nil || rapid.Bool().Draw(t, "single"),
				}
				answer := rapid.SampledFrom([]grammar.Spec{{}, grammar.Choice("yes")}).Draw(t, "answer")
				text, ended := walk(t, vocabulary, must(compiler.Compile(t.Context(), plan.Guide(answer))).Start([]int32{endToken}))
				if !ended {
					t.Skip("too long")
				}
				got := parse(plan, text...)
				for _, call := range got.Calls {
					var sorted strings.Builder
					encoder := json.NewEncoder(&sorted)
					encoder.SetEscapeHTML(false)
					if _ = encoder.Encode(decoded([]Call{call})[1]); !validCall.MatchString(call.Name + trimSpaces(sorted.String())) {
						t.Errorf("%q gave %+v", strings.Join(text, ""), call)
					}
					calls++
				}
				called, answered := len(got.Calls) > 0 && trimSpaces(got.Text) == "", len(got.Calls) == 0 && got.Text == "yes"
				hasMarker := !f.hasHeaders() && slices.ContainsFunc(f.syntax.markers, func(marker string) bool { return strings.Contains(got.Text, marker) })
				if plan.forced && !called || !answer.IsZero() && !called && !answered || hasMarker {
					t.Errorf("%q gave %+v", strings.Join(text, ""), got)
				}
			})
			if calls == 0 {
				t.Error("no walk made a call")
			}
		})
	}
}

// checker returns a function that reports whether a guide lets a reply end after text.
func checker(t *testing.T) func(spec grammar.Spec, text string) bool {
	compiler := grammar.NewCompiler(newPieces(0, 254), 256, grammar.Options{})
	return func(spec grammar.Spec, text string) bool {
		state, err := must(compiler.Compile(t.Context(), spec)).Start([]int32{endToken}), error(nil)
		for i := 0; i < len(text) && err == nil; i++ {
			state, err = state.Next(t.Context(), 1+int32(text[i]))
		}
		return err == nil && state.CanEnd()
	}
}

func TestAGuidedTurnMayEndWithCallsInUnclosedReasoning(t *testing.T) {
	allows := checker(t)
	for _, name := range []string{"hermes", "mistral", "mistral_list", "xml"} {
		s := testFormats[name].syntax
		valid, invalid := s.write([]Call{{ID: "a", Name: "tide", Arguments: `{"a": 1}`}}), s.write([]Call{{ID: "a", Name: "tide", Arguments: `{"a": 2}`}})
		for _, start := range []string{"<think>Hm.\n", "Hm.\n"} {
			for _, c := range []struct {
				forced bool
				answer grammar.Spec
			}{{forced: true}, {answer: grammar.Choice("yes")}, {}} {
				plan := Plan{syntax: s, tools: guidedTools, blocks: think, opened: start == "Hm.\n", forced: c.forced}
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
	unenforceable := must(parseTools([]byte(`[{"type": "function", "function": {"name": "odd", "parameters": {"properties": {"a": {"pattern": "(a)\\1"}}}}}]`)))
	for name, f := range testFormats {
		if f.hasHeaders() {
			continue
		}
		s := f.syntax
		auto := Plan{syntax: s, tools: append(unenforceable, guidedTools...), blocks: think, single: s.next == nil}
		forced := auto
		forced.tools, forced.forced = guidedTools, true
		call := func(name, arguments string) string {
			return s.write([]Call{{ID: "a", Name: name, Arguments: arguments}})
		}
		for text, want := range map[string][2]bool{
			call("tide", `{"a": 1, "b": "é"}`):                 {true, true},
			"<think>\nHm {\n</think>\n\n" + call("moon", `{}`): {true, true},
			"Just words.":                          {true, false},
			`{"name": "Ada", "parameters": {}}`:    {true, false},
			call("odd", `{"b": 2}`):                {true, false},
			call("tide", `{"a": 2}`):               {false, false},
			"<think></think>" + call("tide", `{}`): {false, false},
			call("rm", `{}`):                       {len(auto.unmarked()) > 0, false},
		} {
			if got := [2]bool{allows(auto.Guide(grammar.Spec{}), text), allows(forced.Guide(grammar.Spec{}), text)}; got != want {
				t.Errorf("%s, %q: auto and forced allow it: %v, want %v", name, text, got, want)
			}
		}
	}
}

func TestALoosenedPlanGuidesOnlyWhatIsDemanded(t *testing.T) {
	plan := Plan{syntax: hermes, tools: slices.Clone(guidedTools)}
	if !plan.Loosen() || plan.Loosen() || !plan.Guide(grammar.Spec{}).IsZero() {
		t.Errorf("a loosened plan has the guide %v", plan.Guide(grammar.Spec{}))
	}
	plan.tools[1].strict = true
	for text, want := range map[string]bool{`"moon", "arguments": {"z": 1}`: true, `"tide", "arguments": {"a": 2}`: false} {
		if checker(t)(plan.Guide(grammar.Spec{}), `<tool_call>{"name": `+text+"}</tool_call>") != want {
			t.Errorf("the guide allows %s: %v", text, !want)
		}
	}
}
