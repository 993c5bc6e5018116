package reply

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var (
	think   = testFormats["hermes"].blocks
	offered = must(parseTools([]byte(`[{"type": "function", "function": {"name": "tide"}}, {"type": "function", "function": {"name": "moon.phase", "parameters": {
		"$defs": {"text": {"type": "string"}}, "additionalProperties": {"type": "integer"}, "properties": {"s": {"$ref": "#/$defs/text"},
		"maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "id": {"type": ["string", "integer"]}, "e": {"enum": ["1", 2]}, "list": {"type": "array"}}}}}]`)))
)

// unguided returns the plan of a reply that no guide holds to its format.
func unguided(format string) Plan {
	f := testFormats[format]
	return Plan{blocks: f.blocks, syntax: f.syntax, tools: offered, single: f.syntax.next == nil, loose: true}
}

func bytewise(text string) (chunks []string) {
	for i := range len(text) {
		chunks = append(chunks, text[i:i+1])
	}
	return chunks
}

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
	thinking    = Plan{blocks: think}
	withHermes  = unguided("hermes")
	withLlama   = unguided("llama")
	withList    = unguided("mistral_list")
	withMistral = unguided("mistral")
	withXML     = unguided("xml")
	withOneCall = Plan{syntax: hermes, tools: offered, single: true, loose: true}
	formatNames = slices.Sorted(maps.Keys(testFormats))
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
	{thinking, "\n</think>\n\nc</think>", "c</think>"},
	{thinking, " <thin", asWritten},
	{thinking, " of <think>a</think>", asWritten},
	{Plan{blocks: think, opened: true}, "a</think>b</think>", "(a)b</think>"},

	{withHermes, "<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"a\": 1.0}}\n</tool_call>\n", `→tide{"a": 1.0}`},
	{withHermes, "<think>a <tool_call></think> Look.\n<tool_call>{\"name\":\"tide\",\"arguments\":{}}</tool_call>\nDone.", "(a <tool_call>)Look.\nDone.→tide{}"},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "</tool_call>}\"\\", "b": {}}}</tool_call>`, `→tide{"a": "</tool_call>}\"\\", "b": {}}`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {}}<tool_call>{"name": "moon.phase", "arguments": {}}`, `}→tide{}→moon.phase{}`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": {</tool_call>on`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "Co✂`, `→tide{"a": "Co`},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {"a": "Co`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": {'a': 1,}}</tool_call>`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": "a=1"}</tool_call>`, asWritten},
	{withHermes, `<tool_call>{"name": "tide", "arguments": [1]}</tool_call>`, asWritten},
	{withOneCall, `<tool_call>{"name": "tide", "arguments": {a}}</tool_call>` + tideCall, `<tool_call>{"name": "tide", "arguments": {a}}</tool_call>→tide{"a": "é"}`},
	{withMistral, `[TOOL_CALLS]tide[ARGS]{"a": None}`, asWritten},

	// The reasoning is never closed.
	{withHermes, "<think>Look.\n" + tideCall + "\n" + tideCall + "\n", `(Look.)→tide{"a": "é"}→tide{"a": "é"}`},
	{withHermes, "<think>Use <tool_call>, as " + tideCall + ". So:" + tideCall, "(Use <tool_call>, as " + tideCall + `. So:)→tide{"a": "é"}`},
	{withMistral, `[THINK]a[TOOL_CALLS]tide[ARGS]{}`, "(a)→tide{}"},
	{Plan{blocks: think, opened: true, syntax: hermes, tools: offered, single: true, loose: true}, tideCall + tideCall, `→tide{"a": "é"}`},
	{withHermes, "<think>a " + tideCall + " or not", "(a " + tideCall + " or not)"},
	{withHermes, "<think>a " + tideCall + "✂", "(a " + tideCall + ")"},
	{withHermes, `<think>a <tool_call>{"name": "tide", "arguments": {"a`, `(a <tool_call>{"name": "tide", "arguments": {"a)`},
	{withHermes, "<think>a " + tideCall + "\n</think>b", "(a " + tideCall + ")b"},

	{withHermes, `a <tool_call>{"name": "ti`, asWritten},
	{withHermes, `<tool_call> {"name": "rm", "arguments": {}} </tool_call> `, asWritten},
	{withHermes, strings.Repeat(" ", maxSpaces+1) + tideCall, ` →tide{"a": "é"}`},
	{withHermes, "<tool_call>" + strings.Repeat("\n", maxSpaces+1) + `{"name": "tide", "arguments": {}}`, asWritten},
	{withHermes, `<tool_call>{name: tide}</tool_call>`, asWritten},
	{withHermes, "the <tool_call> tag, or <tool_", asWritten},
	{withHermes, `{"name": "tide", "arguments": {}}`, asWritten},
	{withOneCall, `<tool_call>{"name": "tide", "arguments": {}}</tool_call><tool_call>{"name": "tide", "arguments": {}}`, "→tide{}"},
	{withOneCall, tideCall + " more", `→tide{"a": "é"}`},

	{withLlama, ` {"name": "tide", "parameters": {"a": "é"}}; {"name": "tide", "parameters": {}}`, `→tide{"a": "é"}`},
	{withLlama, `So:<|python_tag|>{"type": "function", "name": "tide", "parameters": {"a": 1}}`, `So:→tide{"a": 1}`},
	{withLlama, `{"name": "Ada", "parameters": {}} `, asWritten},
	{withLlama, `Try {"name": "tide", "parameters": {}}`, asWritten},

	{withList, `[TOOL_CALLS] [{"name": "tide", "arguments": {"a": [1]}, "id": "abc"}, {"name": "tide", "arguments": {}}]`, `→tide{"a": [1]}→tide{}`},
	{withList, `[TOOL_CALLS]tide`, asWritten},
	{withMistral, `[THINK]a[/THINK]So[TOOL_CALLS]tide[ARGS]{"a": 1}[TOOL_CALLS]moon.phase[ARGS]{}`, `(a)So→tide{"a": 1}→moon.phase{}`},
	{withMistral, `[TOOL_CALLS]` + strings.Repeat("no call ", 40) + "{}", asWritten},

	// A parameter has the type that its schema allows.
	{withXML, xmlCall("s", "12", "maybe", "None", "id", "12", "e", "1", "n", "3"), `→moon.phase{"s": "12", "maybe": null, "id": 12, "e": 1, "n": 3}`},
	{withXML, xmlCall("s", "\n\"a\\\n", "maybe", "nullify", "id", "1.5", "n", "many"), `→moon.phase{"s": "\n\"a\\\n", "maybe": "nullify", "id": "1.5", "n": "many"}`},
	{withXML, xmlCall("s", "", "maybe", "true", "id", "1 2", "list", `['a\'', "</with>", True]`), `→moon.phase{"s": "", "maybe": "true", "id": "1 2", "list": ["a'", "</with>", true]}`},
	{withXML, "So.\n<use><tool=tide><with=a>[1]</with><with=b>x</with></tool></use>", `So.→tide{"a": [1], "b": "x"}`},
	{withXML, "<use><tool=moon.phase><with=s>Co✂", `→moon.phase{"s": "Co`},
	{withXML, "<use><tool=moon.phase><with=s>Co", asWritten},
	{withXML, "<use><tool=tide>words</tool></use>", asWritten},
	{unguided("typed_xml"), `<calls><call name="tide"><value name="a" text>1</value><value name="b" json>1</value></call></calls>`, `→tide{"a": "1", "b": 1}`},
	{unguided("python"), `[tide(a='it\'s "\x41\d', b={'c': [None]}), moon.phase()]`, `→tide{"a": "it's \"\u0041\\d", "b": {"c": [null]}}→moon.phase{}`},
	{unguided("python"), `[tide(a=b)]`, asWritten},
	{unguided("python"), `[tidings](link)`, asWritten},
	{unguided("quoted"), `<|do|>run:tide{a b:<|q|>\n"}<|q|>,c:{d:[1,<|q|><|q|>]}}<|done|>So.`, `So.→tide{"a b": "\\n\"}", "c": {"d":[1,""]}}`},

	{unguided("headers"), "<|thinks|> a <|over|><|turn|>assistant<|says|> b <|over|><|turn|>assistant<|invokes|>x1<|name|>tide<|with|>{}", "( a ) b →tide{}"},
	{unguided("harmony"), "<|channel|>commentary to=functions.tide<|message|>{no}", "({no})"},
}

func xmlCall(namesAndValues ...string) string {
	var members []string
	for pair := range slices.Chunk(namesAndValues, 2) {
		members = append(members, "<with="+pair[0]+">\n"+pair[1]+"\n</with>\n")
	}
	return "<use>\n<tool=moon.phase>\n" + strings.Join(members, "") + "</tool>\n</use>"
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
	guided := Plan{blocks: think, syntax: hermes, tools: offered}
	parser := guided.NewParser("id")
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
		{`a": 1}}</tool_call><tool_call>{"name": "tide", "arguments": {}`, Reply{Calls: []Call{{0, "", "", `a": 1}`}, {1, "id1", "tide", "{}"}}}},
	} {
		parser.Push(step.token)
		if got := parser.Take(); !reflect.DeepEqual(got, step.want) {
			t.Errorf("after %q: got %+v, want %+v", step.token, got, step.want)
		}
	}
}

func TestACallThatIsStoppedMidwayIsNotFinished(t *testing.T) {
	parser := (&Plan{syntax: hermes, tools: offered}).NewParser("id")
	if parser.Push(tideCall); !parser.Called() {
		t.Error("a whole call does not count")
	}
	if parser.End(`<tool_call>{"name": "tide", "arguments": {"a`, false); parser.Called() {
		t.Errorf("%+v counts as whole", parser.Take())
	}
}

func TestWrittenCallsAreReadBack(t *testing.T) {
	fragments := rapid.SampledFrom([]string{"<tool_call>", "</tool_call>", "[TOOL_CALLS]", "</think>", "{", "}", `"`, `\`, "é🦩", "\n"})
	// The letter keeps a string from spelling another value, which an XML parameter without a schema would be read as.
	values := rapid.Map(rapid.SliceOf(fragments), func(parts []string) string { return "a" + strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		plan := unguided(rapid.SampledFrom(formatNames).Draw(t, "format"))
		plan.blocks, plan.loose = think, rapid.Bool().Draw(t, "loose")
		want := Reply{Reasoning: "why"}
		for i := range rapid.IntRange(1, 4).Draw(t, "calls") {
			if i > 0 && plan.single {
				break
			}
			var arguments strings.Builder
			encoder := json.NewEncoder(&arguments)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(rapid.MapOf(rapid.StringMatching(`[a-c_]{1,3}`), rapid.OneOf(values.AsAny(), rapid.MapOf(values, values).AsAny())).Draw(t, "arguments"))
			want.Calls = append(want.Calls, Call{i, fmt.Sprint("id", i), "tide", strings.TrimSpace(arguments.String())})
		}
		var chunks []string
		for rest := []rune("<think>why</think>" + plan.syntax.write(want.Calls)); len(rest) > 0; {
			n := min(len(rest), rapid.IntRange(0, 30).Draw(t, "length"))
			chunks, rest = append(chunks, string(rest[:n])), rest[n:]
		}
		if got := parse(plan, chunks...); got.Text != "" || got.Reasoning != "why" || !reflect.DeepEqual(decoded(got.Calls), decoded(want.Calls)) {
			t.Fatalf("%q\n got %+v\nwant %+v", chunks, got, want)
		}
	})
}

// checkReply checks that a reply gives the same parts however it is cut. Without a guide, its arguments must be JSON, and
// if it has no call or reasoning it must lose nothing.
func checkReply(t interface{ Errorf(string, ...any) }, format, text string) {
	plan, guided := unguided(format), unguided(format)
	guided.loose = false
	for _, plan := range []Plan{plan, guided} {
		if whole, cut := parse(plan, text), parse(plan, strings.Split(text, "")...); !reflect.DeepEqual(cut, whole) {
			t.Errorf("%s, %q:\nwhole %+v\n  cut %+v", format, text, whole, cut)
		}
	}
	whole := parse(plan, text)
	valid := !slices.ContainsFunc(whole.Calls, func(call Call) bool { return !json.Valid([]byte(call.Arguments)) })
	hasMarkup := plan.hasHeaders() || plan.reasoning.open != nil && (strings.Contains(text, plan.reasoning.open[0].text) || strings.Contains(text, plan.reasoning.close))
	if !valid || len(whole.Calls) == 0 && !hasMarkup && whole.Text != text || !utf8.ValidString(whole.outline()) {
		t.Errorf("%s, %q: got %+v", format, text, whole)
	}
}

func sampleReply(format string) string {
	return testFormats[format].syntax.write([]Call{
		{ID: "a", Name: "moon.phase", Arguments: `{"s": "é", "maybe": "nullify", "list": [{"a": "\n"}]}`}, {ID: "b", Name: "tide", Arguments: "{}"},
	})
}

func TestDamagedRepliesParseAlikeHoweverTheyAreCut(t *testing.T) {
	for _, format := range formatNames {
		plan := unguided(format)
		sample := atom.FindAllString(sampleReply(format), -1)
		fragments := rapid.SampledFrom(slices.Concat(sample, plan.Markup(), []string{" ", "\n", "'", `\`, "True", strings.Repeat(" ", maxSpaces)}))
		rapid.Check(t, func(t *rapid.T) {
			atoms := slices.Clone(sample)
			for range rapid.IntRange(1, 4).Draw(t, "edits") {
				from := rapid.IntRange(0, len(atoms)).Draw(t, "from")
				to := rapid.IntRange(from, len(atoms)).Draw(t, "to")
				atoms = slices.Replace(atoms, from, to, rapid.SliceOfN(fragments, 0, 3).Draw(t, "fragments")...)
			}
			checkReply(t, format, strings.Join(atoms, ""))
		})
	}
}

func FuzzParser(f *testing.F) {
	for _, c := range replies {
		f.Add(strings.TrimSuffix(c.text, outOfTokens))
	}
	for _, format := range formatNames {
		f.Add(sampleReply(format))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.Contains(text, outOfTokens) {
			t.Skip("tokens are decoded to whole characters")
		}
		for _, format := range formatNames {
			checkReply(t, format, text)
		}
	})
}
