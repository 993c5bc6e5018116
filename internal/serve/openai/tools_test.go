package openai_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	portSchema = `{"type": "object", "properties": {"port": {"enum": ["Cork", "Brest"]}}, "required": ["port"], "additionalProperties": false}`
	tide       = `"name": "tide", "description": "", "parameters": ` + portSchema
	tools      = `"tools": [{"type": "function", "function": {` + tide + `}}]`
)

// twoCalls has each template's way to ask for the tides of Cork and Brest.
var twoCalls = map[string][]string{
	"hermes": {
		"<think>", "\nTwo", " ports.\n", "</think>", "\n\nWait.\n",
		"<tool_call>", "\n" + `{"name": "tide", "arguments": {"port"`, `: "Cork"`, "}}\n", "</tool_call>", "\n",
		"<tool_call>", "\n" + `{"name": "tide", "arguments": {"port"`, `: "Brest"`, "}}\n", "</tool_call>",
	},
	"mistral":      {"Two ports.", "[/THINK]", "[TOOL_CALLS]", "tide", "[ARGS]", `{"port": "Cork"}`, "[TOOL_CALLS]", "tide", "[ARGS]", `{"port": "Brest"}`},
	"mistral_list": {"[TOOL_CALLS]", `[{"name": "tide", "arguments": {"port": "Cork"}}`, `, {"name": "tide", "arguments": {"port": "Brest"}}]`},
	"llama":        {"<|python_tag|>", `{"name": "tide", "parameters": {"port": "Cork"}}`, `; {"name": "tide", "parameters": {"port": "Brest"}}`},
}

// scripted returns a server whose model writes the pieces, given the fields.
func scripted(t *testing.T, template string, pieces ...string) (s server, fields string) {
	t.Helper()
	script := servetest.NewScript(t, "../../..", template, pieces...)
	return start(t, script.Dir), script.Fields()
}

func TestToolCallsInEachFormat(t *testing.T) {
	const cork, brest = `0 tide{"port": "Cork"}`, ` 1 tide{"port": "Brest"}`
	for template, want := range map[string][3]string{
		"hermes":       {"Two ports.", "Wait.", cork + brest},
		"mistral":      {"Two ports.", "null", cork + brest},
		"mistral_list": {"null", "null", cork + brest},
		"llama":        {"null", "null", cork}, // its template could not replay a second call
	} {
		t.Run(template, func(t *testing.T) {
			s, script := scripted(t, template, twoCalls[template]...)
			whole := s.both(chat, hello+`, "n": 2, %s, %s`, tools, script)
			expect(t, whole, "choices.0.message.reasoning_content", want[0], "choices.0.message.content", want[1], "choices.1.finish_reason", "tool_calls")
			if got := fmt.Sprint(s.join(whole)[1].calls); got != "["+want[2]+"]" {
				t.Errorf("got %s, want %s", got, want[2])
			}

			message := whole.At("choices.0.message")
			history := fmt.Sprintf(`"messages": [{"role": "user", "content": "?"}, %s, {"role": "tool", "tool_call_id": "%s", "content": "4.2 m"}]`, message, message.At("tool_calls.0.id"))
			prompt := s.whole("/detokenize", `"tokens": %s`, s.whole("/tokenize", "%s", history).At("tokens"))
			contains(t, prompt.At("prompt").String(), `{"port": "Cork"}`, "4.2 m")
		})
	}
}

func TestStreamedCallsHaveTheirOwnIndexesAndIDs(t *testing.T) {
	s, script := scripted(t, "hermes", twoCalls["hermes"]...)
	ids := map[string]bool{}
	for range 2 {
		chunks, _ := s.Post(chat, `{"stream": true, "n": 2, %s, %s, %s}`, hello, tools, script).Events()
		for _, chunk := range chunks {
			if call := chunk.At("choices.0.delta.tool_calls.0"); call.At("id").Any != nil {
				expect(t, call, "type", "function", "function.name", "tide")
				ids[call.At("id").String()] = true
			}
		}
		for _, q := range s.join(chunks...) {
			if got := fmt.Sprint(q.calls, q.finish); got != `[0 tide{"port": "Cork"} 1 tide{"port": "Brest"}]tool_calls` {
				t.Errorf("got %s", got)
			}
		}
	}
	if len(ids) != 2*2*2 {
		t.Errorf("the ids are %v", ids)
	}
}

func TestWhatEndsOrBarsCalls(t *testing.T) {
	s, script := scripted(t, "hermes", twoCalls["hermes"]...)
	ask := func(fields string) value { return s.both(chat, "%s, %s, %s", hello, script, fields) }
	expect(t, ask(tools+`, "parallel_tool_calls": false`), "choices.0.finish_reason", "tool_calls",
		"choices.0.message.tool_calls.1", "null", "usage.completion_tokens", "9", "usage.completion_tokens_details.reasoning_tokens", "4")
	expect(t, ask(tools+`, "max_tokens": 8`), "choices.0.finish_reason", "length", "choices.0.message.tool_calls.0.function.arguments", `{"port": "Cork"`)
	expect(t, ask(`"max_tokens": 2`), "choices.0.message.reasoning_content", "Two", "choices.0.message.content", "")
	expect(t, ask(tools+`, "stop": "Wait"`), "choices.0.finish_reason", "stop", "choices.0.message.tool_calls", "null")
	if scored := ask(tools + `, "logprobs": true`); len(scored.At("choices.0.logprobs.content").List()) != 17 {
		t.Errorf("not every token is scored: %v", scored)
	}

	without, barred := ask(`"tools": []`), ask(tools+`, "tool_choice": "none"`)
	expect(t, barred, "choices.0", without.At("choices.0").String(), "usage.prompt_tokens", without.At("usage.prompt_tokens").String())
	expect(t, barred, "choices.0.finish_reason", "stop", "choices.0.message.tool_calls", "null")
}

func TestACallEndsReasoningThatWasNeverClosed(t *testing.T) {
	s, script := scripted(t, "hermes", "<think>", "Look.\n", "<tool_call>", `{"name": "tide", "arguments": {"port": "Cork"}}`, "</tool_call>")
	expect(t, s.both(chat, "%s, %s, %s", hello, tools, script), "choices.0.finish_reason", "tool_calls",
		"choices.0.message.reasoning_content", "Look.", "choices.0.message.tool_calls.0.function.arguments", `{"port": "Cork"}`)
	expect(t, s.both(chat, `%s, %s, %s, "max_tokens": 5`, hello, tools, script), "choices.0.finish_reason", "length", "choices.0.message.tool_calls", "null")
}

func TestArgumentsStreamAsTheyAreWritten(t *testing.T) {
	for template, pieces := range map[string][]string{
		"hermes": {"<tool_call>", `{"name": "tide", "arguments": {"port": "Co`, `rk"}`, "}</tool_call>"},
		"xml":    {"<use>\n<tool=tide>\n<with=port>\nCo", "rk\n</with>\n</tool>\n</use>"},
		"quoted": {"<|do|>", "run:tide{port:", "<|q|>", "Co", "rk", "<|q|>", "}", "<|done|>"},
	} {
		s, script := scripted(t, template, pieces...)
		expect(t, s.both(chat, "%s, %s, %s", hello, tools, script), "choices.0.finish_reason", "tool_calls",
			"choices.0.message.content", "null", "choices.0.message.tool_calls.0.function.arguments", `{"port": "Cork"}`)
		// A stop string ends the reply as no limit does, so a call that was held back would be left in the text.
		expect(t, s.both(chat, `%s, %s, %s, "stop": "rk"`, hello, tools, script), "choices.0.finish_reason", "stop",
			"choices.0.message.tool_calls.0.function.arguments", `{"port": "Co`)
	}
}

func TestTheThinkingBudgetClosesTheReasoning(t *testing.T) {
	s, script := scripted(t, "hermes", "<think>", "One", " two", " three", "</think>", "So.")
	for fields, want := range map[string][2]string{
		`"thinking_token_budget": 3`:           {"One two", " threeSo."},
		`"thinking_token_budget": 0`:           {"null", "One two threeSo."},
		`"thinking_token_budget": 4`:           {"One two three", "So."},
		`"thinking_token_budget": 9`:           {"One two three", "So."},
		`"thinking_token_budget": 2, ` + tools: {"One", " two threeSo."},
	} {
		expect(t, s.both(chat, "%s, %s, %s", hello, script, fields), "choices.0.message.reasoning_content", want[0], "choices.0.message.content", strings.TrimSpace(want[1]))
	}
	// Here the prompt opens the reasoning, and the closing marker takes several tokens.
	s, script = scripted(t, "mistral", "One", " two", " three")
	expect(t, s.both(chat, `%s, %s, "thinking_token_budget": 2`, hello, script), "choices.0.message.reasoning_content", "One two", "choices.0.message.content", "three")
	expect(t, s.both(chat, `%s, %s, "reasoning_effort": "none"`, hello, script), "choices.0.message.reasoning_content", "null", "choices.0.message.content", "One two three")
}

func TestTheAnswersSchemaIsShownBesideTools(t *testing.T) {
	s := start(t, llama)
	promptTokens := func(route, fields string) float64 {
		usage := s.whole(route, "%s", fields).At("usage")
		return usage.At(map[string]string{chat: "prompt_tokens", responses: "input_tokens"}[route]).Number()
	}
	asChat, asResponse := hello+`, "max_tokens": 1, `+tools, `"input": "?", "max_output_tokens": 1, `+flatTools
	if promptTokens(chat, asChat+`, "response_format": {"type": "json_object"}`) <= promptTokens(chat, asChat) ||
		promptTokens(responses, asResponse+`, "text": {"format": {"type": "json_object"}}`) <= promptTokens(responses, asResponse) {
		t.Error("the schema left the prompt as it was")
	}
}

func TestTheOpenAIPackageParsesStreamsAndReplays(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts Python")
	}
	python := servetest.Python(t)
	script := servetest.NewScript(t, "../../..", "hermes", twoCalls["hermes"]...)
	servetest.Output(t, python, "testdata/tools.py", storing(t, script.Dir, serve.Config{}).URL, "{"+script.Fields()+"}")
}
