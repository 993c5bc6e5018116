package reply

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/text/chat"
)

const (
	ask       = `{"role": "user", "content": "?"}`
	tideTools = `[{"type": "function", "function": {"name": "tide"}}]`

	// Templates that show no tools, and that teach calls without printing them.
	plainTemplate    = `{% for m in messages %}{{ m.content }}|{% endfor %}`
	teachingTemplate = `{% if tools %}{{ tools | tojson }} as <tool_call>{"name": ...{% endif %}` + plainTemplate
	// Like Phi-3's, this one knows no tool's turn and says nothing of it.
	droppingTemplate = `{% for m in messages %}{% if m.role in ["user", "assistant"] %}{{ m.role }}:{{ m.content }}|{% endif %}{% endfor %}`
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// detect takes a template's path, or its source.
func detect(template string) *Format {
	if strings.HasSuffix(template, ".jinja") {
		template = string(must(os.ReadFile(template)))
	}
	return Detect(must(chat.Parse(template, chat.SpecialTokens{"bos_token": "<s>", "eos_token": "</s>"})), Vocabulary{Ends: testEnds})
}

// testEnds are the end tokens of the models whose templates are tested.
var testEnds = strings.Fields(`</s> <|end_of_turn|> <|im_end|> <|eot_id|> <|eom_id|> <|end_of_text|> <｜end▁of▁sentence｜> <|END_OF_TURN_TOKEN|>
	<seed:eos> [e~[ <turn|> <|tool_response> <|calls|> <|call|> <|return|> <SPECIAL_12> <｜hy_eos:opensource｜> <sep> <end_of_turn> <|observation|>`)

// testFormats has a format of each kind.
var testFormats = func() map[string]*Format {
	formats := map[string]*Format{"harmony": detect(harmonyTemplate), "described": detect(plainTemplate)}
	for _, path := range must(filepath.Glob("testdata/*.jinja")) {
		formats[strings.TrimSuffix(filepath.Base(path), ".jinja")] = detect(path)
	}
	for i, known := range knownSyntaxes {
		formats[fmt.Sprint("known", i)] = detect("{# " + known.signs[0] + " #}" + plainTemplate)
	}
	return formats
}()

func conversation(messages, tools string, choice Choice) Conversation {
	return Conversation{Conversation: chat.Conversation{Messages: []byte(messages), Tools: []byte(tools), AddGenerationPrompt: true}, Choice: choice}
}

func published(t *testing.T) string {
	dir := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "chat-templates")
	if _, err := os.Stat(dir); err != nil {
		t.Skip("ALOFT_TEST_DATA has no published chat templates")
	}
	return dir
}

// outline shows the markup of reasoning and text, and two calls.
func (f *Format) outline() string {
	show := func(b block) string {
		if b.open == nil {
			return ""
		}
		return b.open[0].text + "…" + b.close + " "
	}
	text := show(f.reasoning) + show(f.text)
	calls := []Call{{ID: "i", Name: "f", Arguments: `{"a": "x", "b": 1}`}, {Index: 1, ID: "j", Name: "g", Arguments: "{}"}}
	switch {
	case f.described:
		return text + "described"
	case f.syntax.next == nil:
		calls = calls[:1]
	}
	return text + strings.ReplaceAll(f.syntax.write(calls), "\n", "⏎")
}

const hermesOutline = `<tool_call>⏎{"name": "f", "arguments": {"a": "x", "b": 1}}⏎</tool_call>⏎<tool_call>⏎{"name": "g", "arguments": {}}⏎</tool_call>`

func TestFormatsAreDerived(t *testing.T) {
	for template, want := range map[string]string{
		"testdata/hermes.jinja":       "<think>…</think> " + hermesOutline,
		"testdata/llama.jinja":        `{"name": "f", "parameters": {"a": "x", "b": 1}}`,
		"testdata/mistral_list.jinja": `[TOOL_CALLS][{"name": "f", "arguments": {"a": "x", "b": 1}, "id": "j"}, {"name": "g", "arguments": {}, "id": "j"}]`,
		"testdata/mistral.jinja":      `[THINK]…[/THINK] [TOOL_CALLS]f[ARGS]{"a": "x", "b": 1}[TOOL_CALLS]g[ARGS]{}`,
		"testdata/xml.jinja":          "<ponder>…</ponder> <use>⏎<tool=f>⏎<with=a>⏎x⏎</with>⏎<with=b>⏎1⏎</with>⏎</tool>⏎</use>⏎<use>⏎<tool=g>⏎⏎</tool>⏎</use>",
		"testdata/typed_xml.jinja":    `<calls><call name="f"><value name="a" text>x</value><value name="b" json>1</value></call><call name="g"></call></calls>`,
		"testdata/python.jinja":       `[f(a="x", b=1), g()]`,
		"testdata/quoted.jinja":       "<|aside|>notes…<|back|> <|do|>run:f{a:<|q|>x<|q|>,b:1}<|done|><|do|>run:g{}<|done|>",
		"testdata/headers.jinja":      `<|thinks|>…<|over|> <|says|>…<|over|> <|invokes|>i<|name|>f<|with|>{"a": "x", "b": 1}<|invokes|>j<|name|>g<|with|>{}`,

		teachingTemplate: hermesOutline, plainTemplate: "described", `{{ raise_exception("no") }}`: "described",
		`{{ tools | tojson }}<tool_call><function=`: "described",
		`<|tool_call|>` + plainTemplate:             `<|tool_call|>[{"name": "f", "arguments": {"a": "x", "b": 1}}, {"name": "g", "arguments": {}}]`,
		// The generation prompt lacks the turn's header.
		`{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}<f>{{ c.function | tojson }}{% endfor %}<over>{% endfor %}`: `<f>{"name": "f", "arguments": {"a": "x", "b": 1}}<f>{"name": "g", "arguments": {}}`,
		// Its reasoning has no markup.
		`{% for m in messages %}<turn>{{ m.thinking }} {{ m.content }}{% for c in m.tool_calls %}<f>{{ c.function | tojson }}{% endfor %}{% endfor %}`: `<f>{"name": "f", "arguments": {"a": "x", "b": 1}}<f>{"name": "g", "arguments": {}}`,
		// Its nested values cannot be read back.
		`{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<f>{{ c.function.name }}{% for k, v in c.function.arguments | items %}` +
			`<k>{{ k }}<v>{{ "..." if v is mapping else v }}</v>{% endfor %}</f>{% endfor %}{% endfor %}`: "described",
	} {
		if got := detect(template).outline(); got != want {
			t.Errorf("%s:\n got %s\nwant %s", template, got, want)
		}
	}
	lfm := Detect(must(chat.Parse(plainTemplate, nil)), Vocabulary{Has: func(text string) bool { return text == "<|tool_call_start|>" }})
	if got := lfm.outline(); got != `<|tool_call_start|>[f(a="x", b=1), g()]<|tool_call_end|>` {
		t.Errorf("a vocabulary's sign gave %s", got)
	}
}

func TestPublishedReasoningIsDerived(t *testing.T) {
	for file, want := range map[string]string{
		"Qwen-Qwen2.5-7B-Instruct": "<tool_call>", "Qwen-Qwen3-0.6B": "<think>…</think> <", "Qwen-QwQ-32B": "<think>…</think> <",
		"mistralai-Ministral-3-14B-Reasoning-2512": "[THINK]…[/THINK] [", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "<think>…</think> <",
		"ByteDance-Seed-OSS": "<seed:think>…</seed:think> <", "google-gemma-4-31B-it": "<|channel>thought…<channel|> <", "google-gemma-2-2b-it": "described",
		"Cohere2MoE": "<|START_THINKING|>…<|END_THINKING|> <|START_TEXT|>…<|END_TEXT|> <", "meetkai-functionary-medium-v3.2": "all\n…>>> f",
		"Apriel-1.6-15b-Thinker-fixed": "<|begin_assistant|>\nHere are my reasoning steps:…[BEGIN FINAL RESPONSE] <",
	} {
		if got := detect(filepath.Join(published(t), file+".jinja")).outline(); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", file, got, want)
		}
	}
}

// asSentBack rewrites messages as the openai package replays them.
func asSentBack(messages json.RawMessage) json.RawMessage {
	var list []message
	_ = json.Unmarshal(messages, &list)
	for i := range list {
		message := list[i].object
		if string(message["role"]) != `"assistant"` {
			continue
		}
		var calls []struct {
			ID       string
			Function struct{ Name, Arguments json.RawMessage }
		}
		_ = json.Unmarshal(message["tool_calls"], &calls)
		sent := []any{}
		for i, call := range calls {
			function := map[string]any{"arguments": string(call.Function.Arguments), "name": call.Function.Name, "parsed_arguments": nil}
			sent = append(sent, map[string]any{"id": call.ID, "function": function, "type": "function", "index": i})
		}
		message["tool_calls"], message["refusal"] = must(json.Marshal(sent)), []byte("null")
		list[i].keys = append(list[i].keys, "tool_calls", "refusal")
		if string(message["content"]) == `""` {
			message["content"] = []byte("null")
		}
	}
	return encodeMessages(list)
}

// checkPrompts compares with what transformers rendered (see scripts/chat_answers.py). Where a replay rule
// or a description of the tools changes the prompt, it checks that the model sees all that was sent.
func checkPrompts(t *testing.T, dir string) {
	var answers struct {
		Conversations map[string]struct {
			Messages, Tools, Documents, Args json.RawMessage
			AddGenerationPrompt              bool `json:"add_generation_prompt"`
			ContinueFinalMessage             bool `json:"continue_final_message"`
		}
		Prompts map[string]map[string]*string // nil where the template refused
	}
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "answers.json"))), &answers); err != nil {
		t.Fatal(err)
	}
	today := regexp.MustCompile(`\d\d \w{3} \d{4}|\d{4}-\d\d-\d\d|\w+ \d\d, \d{4}`)
	equal, changed := 0, 0
	for file, prompts := range answers.Prompts {
		if plain := prompts["single"]; plain != nil && !strings.Contains(*plain, "ping") {
			continue // the template takes only parts, which the tests of package chat cover
		}
		format := detect(filepath.Join(dir, file))
		for name, want := range prompts {
			if name == "documents" && want != nil && !strings.Contains(*want, "at noon") {
				continue // the template drops them, so package chat refuses them
			}
			c := Conversation{Conversation: chat.Conversation(answers.Conversations[name])}
			if c.Messages = asSentBack(c.Messages); c.Tools != nil {
				c.Choice.Mode = "required"
			}
			got, _, err := format.Prepare(t.Context(), c)
			var seen []string
			if c.Tools != nil && (format.described && err == nil || want == nil && strings.Contains(got, toolsHeading) || want != nil && !strings.Contains(*want, "Depth")) {
				seen = []string{toolsHeading, "Depth"}
			}
			if replay := format.withTools; strings.Contains(string(c.Messages), "tool_call_id") && (replay.callsAsText || replay.resultsAsText || replay.stringArguments || format.syntax.namesCallsByNumber() || name == "two_calls" && format.syntax.next == nil) {
				seen = append(seen, "9007199254740993", "4.2 m")
			}
			switch {
			case want == nil && err != nil, want != nil && err == nil && today.ReplaceAllString(got, "") == today.ReplaceAllString(*want, "") && seen == nil:
				equal++
			case seen != nil && !slices.ContainsFunc(seen, func(text string) bool { return !strings.Contains(got, text) }):
				changed++
				t.Logf("%s, %s: %+v, described %v", file, name, format.withTools, seen[0] == toolsHeading)
			default:
				t.Errorf("%s, %s: got %q, %v\nwant %s", file, name, got, err, must(json.Marshal(want)))
			}
		}
	}
	if t.Logf("%d outcomes are equal, and %d changed by rule", equal, changed); equal == 0 {
		t.Error("nothing was compared")
	}
}

func TestPromptsEqualThoseOfTransformers(t *testing.T) { checkPrompts(t, "testdata") }

func TestPublishedPromptsEqualThoseOfTransformers(t *testing.T) { checkPrompts(t, published(t)) }

func TestReplay(t *testing.T) {
	called := func(content, id, arguments string) string {
		return fmt.Sprintf(`[%s, {"role": "assistant", "content": %s, "reasoning": "why", "tool_calls": [{"id": %q, "function": {"name": "tide", "arguments": %q}}]},
			{"role": "tool", "tool_call_id": %[3]q, "content": "4 m"}]`, ask, content, id, arguments)
	}
	for _, c := range []struct{ template, messages, want string }{
		{"testdata/mistral_list.jinja", called("null", "call_from_elsewhere", "{}"), `"id": "(\w{9})"}]</s>\[RESULT](\w{9}) 4 m`},
		{"testdata/hermes.jinja", called("null", "call_1", ""), `(?s)<think>\nwhy\n.*"arguments": {}}.*tool for call_1`},
		{"testdata/hermes.jinja", called("null", "", `{"cut": `), `"arguments": "{\\"cut\\": "}`},
		{teachingTemplate, called(`"So"`, "a", `{"z": 1.0}`), `\?\|So\n<tool_call>\n{"name": "tide", "arguments": {"z": 1.0}}\n</tool_call>\|4 m`},
		{plainTemplate, called("null", "a", `{}`), `\?\|<tool_call>\n{"name": "tide", "arguments": {}}\n</tool_call>\|4 m`},
		{droppingTemplate, called("null", "a", `{}`), `</tool_call>\|user:<tool_response>\n4 m\n</tool_response>\|$`},
	} {
		for _, mode := range []string{"none", "required"} {
			prompt, _, err := detect(c.template).Prepare(t.Context(), conversation(c.messages, tideTools, Choice{Mode: mode}))
			match := regexp.MustCompile(c.want).FindStringSubmatch(prompt)
			if match == nil || len(match) == 3 && match[1] != match[2] {
				t.Errorf("%s: got %q, %v; want %s", mode, prompt, err, c.want)
			}
		}
	}
}

func TestACallIsReplayedWhateverTheTemplateDoesWithIt(t *testing.T) {
	const messages = `[` + ask + `, {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": "{\"z\":1}"}}]}]`
	const asText = `?<tool_call>` + "\n" + `{"name": "tide", "arguments": {"z": 1}}` + "\n</tool_call>"
	for printed, want := range map[string]string{
		`call.function.name + call.function.arguments | tojson`: `?<f>tide{"z": 1}</f>`,
		`call.function.name + call.function.arguments`:          `?<f>tide{"z": 1}</f>`,
		`', '.join(call.function.arguments)`:                    asText,
		`raise_exception('no calls')`:                           asText,
	} {
		template := `{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}<f>{{ ` + printed + ` }}</f>{% endfor %}{% endfor %}`
		if got, _, err := detect(template).Prepare(t.Context(), conversation(messages, "", Choice{})); got != want {
			t.Errorf("%s: got %q, %v; want %q", printed, got, err, want)
		}
	}
}

func TestSeveralCallsAndResultsAreReplayedInAnyTemplate(t *testing.T) {
	const messages = `[` + ask + `, {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide"}}, {"id": "b", "function": {"name": "moon"}}]},
		{"role": "tool", "tool_call_id": "b", "content": "full"}, {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "stray"}]},
		{"role": "tool", "tool_call_id": "a", "content": "4 m"}, {"role": "user", "content": "So?"}]`
	for template, want := range map[string]string{
		"testdata/llama.jinja": `(?s)"tide".*tool\n4 m.*"moon".*tool\nfull.*tool\nstray.*So\?`,
		droppingTemplate:       `(?s)assistant:[^|]*"tide"[^|]*"moon"[^|]*\|user:<tool_response>\nfull\n[^|]*\nstray\n[^|]*4 m\n</tool_response>\n\nSo\?\|$`,
	} {
		if got, _, err := detect(template).Prepare(t.Context(), conversation(messages, "", Choice{})); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s: got %q, %v", template, got, err)
		}
	}
}

func TestEffortAndTheAnswersSchemaReachThePrompt(t *testing.T) {
	const settings, note = `{{ reasoning_effort }} {{ enable_thinking }} ` + teachingTemplate, "this schema:\n" + `{"type": "object", "title": "é"}` + "\n\n?|"
	for _, c := range []struct{ template, effort, args, tools, want string }{
		{settings, "", "", "", "  ?|"},
		{settings, "high", "null", "", "high True ?|"},
		{settings, "none", "", "", "none False ?|"},
		{settings, "low", `{"enable_thinking": false}`, "", "low False ?|"},
		{settings, "utmost", "", "", `reasoning_effort is "utmost", and must be one of none, minimal, low, medium, high, xhigh, max`},
		{settings, "", "", tideTools, note},
		{plainTemplate, "", "", tideTools, note},
		{harmonyTemplate, "", "", tideTools, `functions` + "\n\n# Response Formats\n\n## answer\n\n" + `{"type":"object","title":"é"}<|end|><|start|>user<|message|>?<|end|><|start|>assistant`},
	} {
		asked := conversation("["+ask+"]", c.tools, Choice{})
		asked.Effort, asked.Args, asked.AnswerSchema = c.effort, []byte(c.args), `{"type":"object","title":"\u00e9"}`
		got, _, err := detect(c.template).Prepare(t.Context(), asked)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) || c.tools == "" && got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAnAnswerThatMayBeAnyObjectIsAskedForWithoutASchema(t *testing.T) {
	asked := conversation("["+ask+"]", tideTools, Choice{})
	asked.AnswerSchema = `{"type":"object"}`
	if got, _, err := detect(plainTemplate).Prepare(t.Context(), asked); !strings.HasSuffix(got, "give your final answer as a JSON object.\n\n?|") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestToolsThatTheTemplateFailsOnAreDescribed(t *testing.T) {
	f := detect(`{% for tool in tools or [] %}{{ tool.function.description + "." }}{% endfor %}<|tool_call|>` + plainTemplate)
	for tools, want := range map[string]string{
		`[{"type": "function", "function": {"name": "tide", "description": "High tide"}}]`: "High tide.<|tool_call|>?|",
		tideTools: "<|tool_call|>" + toolsHeading + "\n" + `{"name": "tide"}` + "\n\nTo call one, answer in this form:\n<|tool_call|>[",
	} {
		if got, _, err := f.Prepare(t.Context(), conversation("["+ask+"]", tools, Choice{})); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestAMessageKeepsTheOrderOfItsKeys(t *testing.T) {
	const messages = `[{"role": "user", "name": "é", "content": "<"}]`
	if got, _, err := detect(`{{ messages | tojson }}`).Prepare(t.Context(), conversation(messages, "", Choice{})); got != messages {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestToolsAlwaysReachTheModel(t *testing.T) {
	const (
		tools = `[{"type": "function", "function": {"name": "delete_account"}},
			{"type":"function","function":{"name":"lookup_forecast","description":"Pr\u00e9vision","parameters":{"type":"object"}}}]`
		description = toolsHeading + `
{"name": "delete_account"}
{"name": "lookup_forecast", "description": "Prévision", "parameters": {"type": "object"}}

To call one, answer in this form:
<tool_call>
{"name": "NAME", "arguments": {"PARAMETER": "VALUE"}}
</tool_call>
If you need no tool, or have its result already, answer the user directly.

`
		system     = `{"role": "system", "content": "!"}`
		withSystem = `{% if messages[0].role == "system" and not quiet %}{{ tools | map(attribute="function.description") | join }}|{% endif %}` +
			`{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}` +
			`{{ '<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}{% endfor %}{{ '|' if not m.tool_calls }}{% endfor %}`
	)
	for _, c := range []struct{ template, messages, args, want string }{
		{plainTemplate, system + "," + ask + "," + ask, "", "!|" + description + "?|?|"},
		{plainTemplate, system, "", description + "!|"},
		{`{{ messages[0].content | map(attribute="text") | join }}`, `{"role": "user", "content": [{"type": "text", "text": "?"}]}`, "", description + "?"},
		{withSystem, system + "," + ask, "", "Prévision|!|?|"},
		{withSystem, ask, "", description + "?|"},
		{withSystem, system + "," + ask, `{"quiet": true}`, "!|" + description + "?|"},
		{`{{ messages[-1].content }}`, ask + "," + ask, "", "tools cannot be shown to the model: its chat template prints neither them nor the first user message"},
	} {
		for _, choice := range []Choice{{Mode: "required"}, {Name: "lookup_forecast"}} {
			asked := conversation("["+c.messages+"]", tools, choice)
			asked.Args = []byte(c.args)
			got, _, err := detect(c.template).Prepare(t.Context(), asked)
			if err != nil {
				got = err.Error()
			}
			if got != c.want {
				t.Errorf("%s, %s:\n got %q\nwant %q", c.template, c.messages, got, c.want)
			}
		}
	}
}

func TestThePromptSaysWhereReasoningStarts(t *testing.T) {
	for _, c := range []struct{ template, args, text, want string }{
		{"testdata/hermes.jinja", `{}`, "<think>a</think>b", "(a)b"},
		{"testdata/hermes.jinja", `{"enable_thinking": false}`, "<think>a</think>b", "<think>a</think>b"},
		{"testdata/mistral.jinja", `{}`, "a[/THINK]b", "(a)b"},
		{"testdata/llama.jinja", `{}`, "<think>a</think>b", "<think>a</think>b"},
	} {
		asked := conversation("["+ask+"]", "", Choice{})
		asked.Args = []byte(c.args)
		_, plan, err := detect(c.template).Prepare(t.Context(), asked)
		if got := parse(plan, c.text).outline(); got != c.want || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestBadConversationsAreRefusedByName(t *testing.T) {
	function := func(members string) string { return `{"type": "function", "function": {` + members + `}}` }
	tide := function(`"name": "tide"`)
	for _, c := range []struct {
		messages, tools string
		choice          Choice
		want            string
	}{
		{tools: `{}`, want: "tools must be an array"},
		{tools: `[1]`, want: "tools[0] must be an object"},
		{tools: `[null]`, want: "tools[0].type must be"},
		{tools: `[{"type": "custom"}]`, want: `tools[0].type must be "function"`},
		{tools: "[" + function(`"Name": "a"`) + "]", want: "tools[0].function.name must be 1 to 128"},
		{tools: "[" + function(`"name": "a\"b"`) + "]", want: "tools[0].function.name must be"},
		{tools: "[" + function(`"name": "a", "strict": 1`) + "]", want: "tools[0].function.strict must be"},
		{tools: "[" + function(`"name": "a", "description": 1`) + "]", want: "tools[0].function.description must be"},
		{tools: "[" + function(`"name": "a", "parameters": "{}"`) + "]", want: "tools[0].function.parameters must be an object"},
		{tools: "[" + function(`"name": "a", "parameters": {"type": "strnig"}`) + "]", want: `tools[0].function.parameters.type is "strnig"`},
		{tools: "[" + tide + "," + tide + "]", want: `tools[1].function.name is "tide", as an earlier`},
		{tools: "[" + strings.Repeat(tide+",", maxTools) + tide + "]", want: "the most is 1024"},
		{tools: tideTools, choice: Choice{Mode: "any"}, want: `tool_choice is "any"`},
		{tools: tideTools, choice: Choice{Name: "moon"}, want: `tool_choice names "moon"`},
		{tools: tideTools, choice: Choice{Mode: "none", Name: "tide"}, want: "tool_choice cannot both"},
		{choice: Choice{Mode: "required"}, want: "there are no tools"},
		{messages: `null`, want: "messages must be an array of objects"},
		{messages: `{"tool_calls": {}}`, want: "messages[0].tool_calls must be an array"},
		{messages: `{"tool_calls": [{"id": 1}]}`, want: "messages[0].tool_calls[0].id must be"},
		{messages: `{"tool_calls": [{"id": "a"}]}`, want: "messages[0].tool_calls[0].function must be"},
	} {
		_, _, err := detect(plainTemplate).Prepare(t.Context(), conversation("["+c.messages+"]", c.tools, c.choice))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzPrepare(f *testing.F) {
	formats := []*Format{detect("testdata/mistral_list.jinja"), detect(teachingTemplate)}
	f.Add(`[{"role": "assistant", "content": null, "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": "{}"}}]}]`, tideTools)
	f.Fuzz(func(t *testing.T, messages, tools string) {
		for _, format := range formats {
			_, _, err := format.Prepare(t.Context(), conversation(messages, tools, Choice{}))
			if _, named := errors.AsType[*Error](err); err != nil && !named {
				t.Errorf("%v names no field", err)
			}
		}
	})
}
