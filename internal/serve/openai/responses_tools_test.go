package openai_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
)

const harbour = `"tools": [{"type": "namespace", "name": "sea", "description": "Of the sea.", "tools": [
	{"type": "function", ` + tide + `}, {"type": "custom", "name": "log", "description": "Adds to the log."}]},
	{"type": "custom", "name": "hour", "format": {"type": "grammar", "syntax": "regex", "definition": "[01][0-9]|2[0-3]"}}]`

func TestNamespacedAndCustomCallsComeBackAsTheyWereOffered(t *testing.T) {
	const input = "a \"calm\" <day>\né"
	s, script := scripted(t, "hermes", "<think>", "</think>",
		"<tool_call>", "\n"+`{"name": "sea__tide", "arguments": {"port": "Cork"}}`+"\n", "</tool_call>", "\n",
		"<tool_call>", "\n"+`{"name": "sea__log", "arguments": {"input": "a \"calm`, `\" <day>\n`, `\u00e9"}}`+"\n", "</tool_call>")
	whole := s.whole(responses, `"input": "hello", %s, %s`, harbour, script)
	expect(t, whole, "output.0.type", "function_call", "output.0.namespace", "sea", "output.0.name", "tide", "output.0.arguments", `{"port": "Cork"}`,
		"output.1.type", "custom_tool_call", "output.1.namespace", "sea", "output.1.name", "log", "output.1.input", input, "output.1.arguments", "null")

	texts := map[string]string{}
	for _, event := range namedEvents(t, s.Post(responses, `{"input": "hello", "stream": true, %s, %s}`, harbour, script)) {
		if stage, ok := strings.CutPrefix(event.At("type").String(), "response.custom_tool_call_input."); ok {
			texts[stage] += event.At(map[string]string{"delta": "delta", "done": "input"}[stage]).String()
		}
	}
	if texts["delta"] != input || texts["done"] != input {
		t.Errorf("got %q", texts)
	}

	asResponse := s.whole(responses, `"temperature": 0, "max_output_tokens": 8, %s, "input": [{"role": "user", "content": "?"}, %s,
		{"type": "custom_tool_call_output", "call_id": "a", "output": "done"}]`, harbour, strings.Trim(whole.At("output").String(), "[]"))
	const custom = `"parameters": {"type": "object", "properties": {"input": {%s"type": "string"}}, "required": ["input"], "additionalProperties": false}, "strict": true`
	asChat := s.whole(chat, `"temperature": 0, "max_tokens": 8, "tools": [
		{"type": "function", "function": {"name": "sea__tide", "description": "Of the sea.", "parameters": `+portSchema+`}},
		{"type": "function", "function": {"name": "sea__log", "description": "Adds to the log.", `+custom+`}},
		{"type": "function", "function": {"name": "hour", "description": "", `+custom+`}}],
		"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": [
			{"function": {"name": "sea__tide", "arguments": {"port": "Cork"}}}, {"function": {"name": "sea__log", "arguments": {"input": %s}}}]},
		{"role": "tool", "tool_call_id": "a", "content": "done"}]`, "", `"pattern": "^(?:[01][0-9]|2[0-3])$", `, jsonOf(input))
	expect(t, asResponse, "usage.input_tokens", asChat.At("usage.prompt_tokens").String())
}

func TestHostedToolsAreLeftOutAndNamed(t *testing.T) {
	s, _ := scripted(t, "hermes")
	const patch = `{"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: HUNK+"}}`
	response := s.Post(responses, `{%s, "input": "a", "tools": [{"type": "web_search", "filters": {}}, %s, {"type": "mcp"}]}`, brief, patch)
	if got := response.Header.Get(serve.IgnoredHeader); got != "tools[].web_search, tools[].format, tools[].mcp" {
		t.Errorf("the header is %q", got)
	}
	sameAnswer(t, response.JSON(), s.whole(responses, `%s, "input": "a", "tools": [%s]`, brief, patch))
	if bare := s.whole(responses, `%s, "input": "a", "tools": [{"type": "custom", "name": "patch"}]`, brief); bare.At("usage.input_tokens").Number() >= response.JSON().At("usage.input_tokens").Number() {
		t.Error("the grammar is not in the prompt")
	}
	expect(t, s.Post(responses, `{"input": "a", "tools": [{"type": "mcp"}, {"type": "function", "name": "a b"}]}`).JSON(), "error.param", "tools[1].name")
}

func TestToolChoiceReachesEveryKindOfTool(t *testing.T) {
	s := start(t, llama)
	for seed := range 4 {
		forced := func(choice string) value {
			return s.whole(responses, `"input": "a", "seed": %d, "parallel_tool_calls": false, %s, "tool_choice": %s`, seed, harbour, choice).At("output.0")
		}
		for _, choice := range []string{
			`{"type": "custom", "name": "hour"}`, `{"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "hour"}]}`,
		} {
			if call := forced(choice); !regexp.MustCompile(`^([01][0-9]|2[0-3])$`).MatchString(call.At("input").String()) {
				t.Errorf("%s: got %v", choice, call)
			}
		}
		for _, choice := range []string{`{"type": "function", "name": "tide"}`, `{"type": "function", "namespace": "sea", "name": "tide"}`} {
			expect(t, forced(choice), "namespace", "sea", "name", "tide")
		}
	}
}
