package reply

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var (
	think   = reasoningBrackets[0]
	offered = []tool{{name: "tide"}, {name: "moon.phase"}}
)

// parse pushes the chunks, and joins what is taken after each as a client would. A last chunk that is
// outOfTokens cuts the reply short.
func parse(plan Plan, chunks ...string) (whole Reply) {
	parser := plan.NewParser("id")
	take := func() {
		part := parser.Take()
		whole.Text, whole.Reasoning = whole.Text+part.Text, whole.Reasoning+part.Reasoning
		for _, call := range part.Calls {
			if call.Name != "" {
				whole.Calls = append(whole.Calls, call)
			} else {
				whole.Calls[call.Index].Arguments += call.Arguments
			}
		}
	}
	cut := false
	for _, chunk := range chunks {
		chunk, cut = strings.CutSuffix(chunk, outOfTokens)
		parser.Push(chunk)
		take()
	}
	parser.End("", cut)
	take()
	return whole
}

func (r Reply) outline() string {
	text := r.Text
	if r.Reasoning != "" {
		text = "(" + r.Reasoning + ")" + text
	}
	for _, call := range r.Calls {
		text += "→" + call.Name + call.Arguments
	}
	return text
}

const asWritten, outOfTokens = "as written", "✂"

var (
	thinking    = Plan{brackets: think}
	withHermes  = Plan{brackets: think, syntax: hermes, tools: offered}
	withLlama   = Plan{syntax: llama, tools: offered}
	withList    = Plan{syntax: mistralList, tools: offered}
	withMistral = Plan{brackets: reasoningBrackets[1], syntax: mistral, tools: offered}
	withOneCall = Plan{syntax: hermes, tools: offered, single: true}
)

const tideCall = "<tool_call>\n" + `{"name": "tide", "arguments": {"a": "é"}}` + "\n</tool_call>"

var replies = []struct {
	plan       Plan
	text, want string
}{
	{Plan{}, " <think>a</think> <tool_call> \n", asWritten},
	{thinking, "\n<think>\n a\nb \n</think>\n\nc \n", "(a\nb)c \n"},
	{thinking, "<think>\n\n</think>\n\nc", "c"},
	{thinking, "<think>cut </thi", "(cut </thi)"},
	{thinking, " <thin", asWritten},
	{thinking, " of <think>a</think>", asWritten},
	{Plan{brackets: think, opened: true}, "a</think>b</think>", "(a)b</think>"},

	{withHermes, "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"a\": 1.0}}\n</tool_call>\n", `→tide{"a": 1.0}`},
	{withHermes, "<think>a <tool_call></think> Look.\n<tool_call>{\"name\":\"tide\",\"arguments\":{}}</tool_call>\nDone.", "(a <tool_call>)Look.\nDone.→tide{}"},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "</tool_call>}\"\\", "b": {}}}</tool_call>`, `→tide{"a": "</tool_call>}\"\\", "b": {}}`},
	{withHermes, `<tool_call>{"arguments": {"name": {}}, "name": "tide"}</tool_call><tool_call>{"name": "moon.phase"}`, `→tide{"name": {}}→moon.phase{}`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": "{\"a\": 1}"}</tool_call>`, `→tide{"a": 1}`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": 1}</tool_call>on`, `on→tide{"a": 1}`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": {</tool_call>on`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "Co✂`, `→tide{"a": "Co`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "Co`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {'a': 1,}}</tool_call>`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": "a=1"}</tool_call>`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": [1]}</tool_call>`, asWritten},
	{withOneCall, `<tool_call>{"name": "tide", "arguments": {a}}</tool_call><tool_call>{"name": "tide"}`, `<tool_call>{"name": "tide", "arguments": {a}}</tool_call>→tide{}`},
	{withMistral, `[TOOL_CALLS]tide[ARGS]{"a": None}`, asWritten},

	// The reasoning is never closed.
	{withHermes, "<think>Look.\n" + tideCall + "\n" + tideCall + "\n", `(Look.)→tide{"a": "é"}→tide{"a": "é"}`},
	{withHermes, "<think>Use <tool_call>, as " + tideCall + ". So:" + tideCall, "(Use <tool_call>, as " + tideCall + `. So:)→tide{"a": "é"}`},
	{withMistral, `[THINK]a[TOOL_CALLS]tide[ARGS]{}`, "(a)→tide{}"},
	{Plan{brackets: think, opened: true, syntax: hermes, tools: offered, single: true}, tideCall + tideCall, `→tide{"a": "é"}`},
	{withHermes, "<think>a " + tideCall + " or not", "(a " + tideCall + " or not)"},
	{withHermes, "<think>a " + tideCall + "✂", "(a " + tideCall + ")"},
	{withHermes, `<think>a <tool_call>{"name": "tide", "arguments": {"a`, `(a <tool_call>{"name": "tide", "arguments": {"a)`},
	{withHermes, "<think>a " + tideCall + "\n</think>b", "(a " + tideCall + ")b"},

	{withHermes, `a <tool_call>{"name": "ti`, asWritten},
	{withHermes, `<tool_call> {"name": "rm", "arguments": {}} </tool_call> `, asWritten},
	{withHermes, strings.Repeat(" ", maxSpaces+1) + `<tool_call>{"name": "tide"}`, " →tide{}"},
	{withHermes, "<tool_call>" + strings.Repeat("\n", maxSpaces+1) + `{"name": "tide"}`, asWritten},
	{withHermes, `<tool_call>{name: tide}</tool_call>`, asWritten},
	{withHermes, "the <tool_call> tag, or <tool_", asWritten},
	{withHermes, `{"name": "tide", "arguments": {}}`, asWritten},
	{withOneCall, `<tool_call>{"name": "tide", "arguments": {}}</tool_call><tool_call>{"name": "tide", "arguments": {}}`, "→tide{}"},
	{withOneCall, `<tool_call>{"name": "tide"}</tool_call> more`, "→tide{}"},

	{withLlama, ` {"name": "tide", "parameters": {"a": "é"}}; {"name": "tide", "parameters": {}}`, `→tide{"a": "é"}→tide{}`},
	{withLlama, `So:<|python_tag|>{"type": "function", "name": "tide", "parameters": {"a": 1}}`, `So:→tide{"a": 1}`},
	{withLlama, `{"name": "Ada", "parameters": {}} `, asWritten},
	{withLlama, `Try {"name": "tide", "parameters": {}}`, asWritten},

	{withList, `[TOOL_CALLS] [{"name": "tide", "arguments": {"a": [1]}, "id": "abc"}, {"name": "tide", "arguments": {}}]`, `→tide{"a": [1]}→tide{}`},
	{withList, `[TOOL_CALLS]tide`, asWritten},
	{withMistral, `[THINK]a[/THINK]So[TOOL_CALLS]tide[ARGS]{"a": 1}[TOOL_CALLS]moon.phase[CALL_ID]abc123XYZ[ARGS]{}`, `(a)So→tide{"a": 1}→moon.phase{}`},
	{withMistral, `[TOOL_CALLS]tide{}`, `→tide{}`},
	{withMistral, `[TOOL_CALLS]` + strings.Repeat("no call ", 40) + "{}", asWritten},
}

func TestReplies(t *testing.T) {
	for _, c := range replies {
		if c.want == asWritten {
			c.want = c.text
		}
		for _, chunks := range [][]string{{c.text}, strings.Split(c.text, "")} {
			if got := parse(c.plan, chunks...).outline(); got != c.want {
				t.Errorf("%q in %d chunks\n got %q\nwant %q", c.text, len(chunks), got, c.want)
			}
		}
	}
}

func TestAPartComesAsSoonAsItIsKnown(t *testing.T) {
	strict := Plan{brackets: think, syntax: hermes, tools: []tool{{name: "tide", strict: true}}}
	parser := strict.NewParser("id")
	for _, step := range []struct {
		token string
		want  Reply
	}{
		{"<think>", Reply{ReasoningTokens: 1}},
		{"Hm ", Reply{Reasoning: "Hm", ReasoningTokens: 1}},
		{"<tool_call>", Reply{ReasoningTokens: 1}},
		{"?", Reply{Reasoning: " <tool_call>?", ReasoningTokens: 1}},
		{"</think>", Reply{ReasoningTokens: 1}},
		{"a <", Reply{Text: "a"}},
		{"b <tool", Reply{Text: " <b"}},
		{`_call>{"name": "tide"`, Reply{}},
		{`, "arguments": {"`, Reply{Calls: []Call{{0, "id0", "tide", `{"`}}}},
		{`a": 1}}</tool_call><tool_call>{"name": "tide"}`, Reply{Calls: []Call{{0, "", "", `a": 1}`}, {1, "id1", "tide", "{}"}}}},
	} {
		parser.Push(step.token)
		if got := parser.Take(); !reflect.DeepEqual(got, step.want) {
			t.Errorf("after %q: got %+v, want %+v", step.token, got, step.want)
		}
	}
}

func TestACallThatIsStoppedMidwayIsNotFinished(t *testing.T) {
	parser := (&Plan{syntax: llama, tools: offered, forced: true}).NewParser("id")
	if parser.Push(`{"name": "tide", "parameters": {}}`); !parser.Called() {
		t.Error("a whole call does not count")
	}
	if parser.End(`; {"name": "tide", "parameters": {"a`, false); parser.Called() {
		t.Errorf("%+v counts as whole", parser.Take())
	}
}

func TestWrittenCallsAreReadBack(t *testing.T) {
	fragments := rapid.SampledFrom([]string{"<tool_call>", "</tool_call>", "[TOOL_CALLS]", "</think>", "{", "}", `"`, `\`, "é🦩", "\n"})
	values := rapid.Map(rapid.SliceOf(fragments), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		plan := Plan{brackets: think, syntax: rapid.SampledFrom(syntaxes).Draw(t, "syntax"), tools: offered}
		want := Reply{Reasoning: "why"}
		for i := range rapid.IntRange(1, 4).Draw(t, "calls") {
			var arguments strings.Builder
			encoder := json.NewEncoder(&arguments)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(rapid.MapOf(values, rapid.MapOf(values, values)).Draw(t, "arguments"))
			want.Calls = append(want.Calls, Call{i, fmt.Sprint("id", i), offered[i%2].name, strings.TrimSpace(arguments.String())})
		}
		var chunks []string
		for rest := []rune("<think>why</think>" + plan.syntax.write(want.Calls)); len(rest) > 0; {
			n := min(len(rest), rapid.IntRange(0, 30).Draw(t, "length"))
			chunks, rest = append(chunks, string(rest[:n])), rest[n:]
		}
		if got := parse(plan, chunks...); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q\n got %+v\nwant %+v", chunks, got, want)
		}
	})
}

// However a reply is cut, it gives the same parts, its arguments are JSON, and one with no call or
// reasoning loses nothing.
func FuzzParser(f *testing.F) {
	for _, c := range replies {
		f.Add(strings.TrimSuffix(c.text, outOfTokens))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.Contains(text, outOfTokens) {
			t.Skip("tokens are decoded to whole characters")
		}
		for _, plan := range []Plan{withHermes, withLlama, withList, withMistral, withOneCall} {
			whole := parse(plan, text)
			if cut := parse(plan, strings.Split(text, "")...); !reflect.DeepEqual(cut, whole) {
				t.Errorf("whole %+v\n  cut %+v", whole, cut)
			}
			for _, call := range whole.Calls {
				if !json.Valid([]byte(call.Arguments)) {
					t.Errorf("got the arguments %s", call.Arguments)
				}
			}
			reasons := plan.brackets.open != "" && strings.Contains(text, plan.brackets.open)
			if len(whole.Calls) == 0 && !reasons && whole.Text != text || !utf8.ValidString(whole.outline()) {
				t.Errorf("got %+v", whole)
			}
		}
	})
}
