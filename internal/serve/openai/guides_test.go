package openai_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

const (
	portPattern = `^\{\s*"port":\s*"(Cork|Brest)"\s*\}$`
	portFormat  = `"response_format": {"type": "json_schema", "json_schema": {"name": "port", "schema": ` + portSchema + `}}`
	atRandom    = `"temperature": 1, "seed": 3, "n": 3`
)

func matches(t *testing.T, v value, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(v.String()) {
		t.Errorf("%q does not match %s", v, pattern)
	}
}

func TestEveryGuideFieldHoldsARandomModel(t *testing.T) {
	s := start(t, llama)
	const digits, ebnf = `"\\d{3}"`, `"root ::= [0-9] [0-9] [0-9]"`
	for pattern, guides := range map[string][]string{
		portPattern: {
			portFormat, `"response_format": {"type": "json", "schema": ` + portSchema + `}`, `"structured_outputs": {"json": ` + portSchema + `}`,
			`"guided_json": ` + portSchema, `"guided_json": ` + jsonOf(portSchema) + `, "response_format": {"type": "text"}`,
		},
		`^\d{3}$`: {
			`"response_format": {"type": "regex", "regex": ` + digits + `}`, `"structured_outputs": {"regex": ` + digits + `}`, `"guided_regex": ` + digits,
			`"response_format": {"type": "ebnf", "ebnf": ` + ebnf + `}`, `"structured_outputs": {"grammar": ` + ebnf + `}`, `"guided_grammar": ` + ebnf,
			`"structured_outputs": {"choice": ["123", "456"]}`, `"guided_choice": ["123", "456"]`,
		},
		`^\{\s*("|\}$)`: {`"response_format": {"type": "json_object"}`, `"structured_outputs": {"json_object": true}`},
	} {
		for _, guide := range guides {
			for path, prompt := range map[string]string{chat: hello, completions: `"prompt": "a"`} {
				for _, q := range s.join(s.both(path, `"max_tokens": 80, %s, %s, %s`, atRandom, prompt, guide)) {
					matches(t, value{Any: q.text}, pattern)
				}
			}
		}
	}
	response := s.whole(responses, `"input": "a", "text": {"format": {"type": "json_schema", "name": "port", "schema": %s}}`, portSchema)
	matches(t, response.At("output.0.content.0.text"), portPattern)
}

func TestAGuideStartsAfterTheReasoning(t *testing.T) {
	s, script := scripted(t, "hermes", "<think>", "not {JSON", "</think>", "Nor this.")
	message := s.both(chat, "%s, %s, %s", hello, portFormat, script).At("choices.0.message")
	expect(t, message, "reasoning_content", "not {JSON")
	matches(t, message.At("content"), portPattern)
}

func TestForcedCallsFollowTheirSchemaInEachFormat(t *testing.T) {
	for _, template := range []string{"hermes", "llama", "mistral", "mistral_list", "xml", "typed_xml", "python", "quoted", "none"} {
		t.Run(template, func(t *testing.T) {
			s, script := start(t, llama), `"user": ""`
			if template != "none" {
				s, script = scripted(t, template, "[/THINK]", "[TOOL_CALLS]", "[ARGS]")
			}
			for _, choice := range []string{`"required"`, `{"type": "function", "function": {"name": "tide"}}`} {
				whole := s.both(chat, `%s, %s, %s, %s, "tool_choice": %s, "reasoning_effort": "none"`, hello, tools, atRandom, script, choice)
				for _, choice := range whole.At("choices").List() {
					expect(t, choice, "finish_reason", "tool_calls", "message.content", "null", "message.tool_calls.0.function.name", "tide")
					for _, call := range choice.At("message.tool_calls").List() {
						matches(t, call.At("function.arguments"), portPattern)
					}
				}
			}
		})
	}
}

func TestACallThatHasBegunIsHeldToItsSchemaWhereThatCanBe(t *testing.T) {
	s, script := scripted(t, "hermes", "Wait.", "<tool_call>", "\n"+`{"name": "tide", "arguments": {"port": `, `"Atlantis"`, "}}\n</tool_call>")
	const arguments = "choices.0.message.tool_calls.0.function.arguments"
	held := s.both(chat, `%s, %s, %s, "parallel_tool_calls": false`, hello, tools, script)
	expect(t, held, "choices.0.message.content", "Wait.")
	matches(t, held.At(arguments), portPattern)

	unenforceable := strings.Replace(tools, `"enum"`, `"pattern": "(a)\\1", "enum"`, 1)
	expect(t, s.both(chat, "%s, %s, %s", hello, unenforceable, script), arguments, `{"port": "Atlantis"}`)
	if got := s.Post(chat, "{%s, %s}", hello, strings.Replace(unenforceable, `"name"`, `"strict": true, "name"`, 1)).JSON(); got.At("error.param").String() != "tools[0].function.parameters" {
		t.Errorf("a strict tool that cannot be enforced gave %v", got)
	}
}

func TestABadSchemaIsRefusedBesideARunningStream(t *testing.T) {
	s := start(t, llama)
	const running = `"prompt": "a", "max_tokens": 40, "ignore_eos": true, "seed": 1`
	want := s.join(s.whole(completions, running))

	release := s.Hold()
	stream := s.Post(completions, `{"stream": true, `+running+`}`)
	for schema, fault := range map[string]string{`{"type": "strnig"}`: "strnig", `{"$ref": "#/$defs/absent"}`: "#/$defs/absent", `{"type": "array", "unevaluatedItems": false}`: "unevaluatedItems"} {
		parameters := `"name": "b", "parameters": {"required": ["a"], "properties": {"a": %s}}`
		for _, c := range [][3]string{
			{chat, "response_format", hello + `, "response_format": {"type": "json_schema", "json_schema": {"schema": %s}}`},
			{chat, "tools[1].function.parameters", hello + `, "tool_choice": "required", "tools": [{"type": "function", "function": {` + tide + `}}, {"type": "function", "function": {` + parameters + `}}]`},
			{completions, "guided_json", `"prompt": "a", "guided_json": %s`},
			{completions, "structured_outputs", `"prompt": "a", "structured_outputs": {"json": %s}`},
			{responses, "text.format", `"input": "a", "text": {"format": {"type": "json_schema", "schema": %s}}`},
			{responses, "tools[0].parameters", `"input": "a", "tool_choice": "required", "tools": [{"type": "function", ` + parameters + `}]`},
		} {
			response := s.Post(c[0], `{"stream": true, `+c[2]+"}", schema)
			if response.Status != http.StatusBadRequest {
				t.Fatalf("%s with %s: status %d", c[1], schema, response.Status)
			}
			expect(t, response.JSON(), "error.param", c[1])
			contains(t, response.JSON().At("error.message").String(), c[1], fault)
		}
	}
	release()
	if chunks, done := stream.Events(); !done || fmt.Sprint(s.join(chunks...)) != fmt.Sprint(want) {
		t.Errorf("the stream became %v, and alone it is %v", s.join(chunks...), want)
	}
}

func TestAnEmptyGuideIsRefused(t *testing.T) {
	s := start(t, llama)
	for _, guide := range []string{
		`"guided_json": ""`, `"guided_regex": ""`, `"guided_grammar": ""`,
		`"structured_outputs": {"regex": ""}`, `"response_format": {"type": "json", "schema": ""}`,
	} {
		contains(t, s.Post(chat, "{%s, %s}", hello, guide).JSON().At("error.message").String(), "is empty")
	}
	contains(t, s.Post(chat, `{%s, "guided_regex": 5}`, hello).JSON().At("error.message").String(), "where a string belongs")
}

func TestDraftsChangeNoAnswer(t *testing.T) {
	s := start(t, llama)
	const request = hello + `, "max_tokens": 8, "seed": 1, "ignore_eos": true, "detokenize": false`
	want := s.whole(chat, request).At("choices.0.token_ids").String()
	expect(t, s.whole(chat, request+`, "draft_ids": %s`, want), "choices.0.token_ids", want)
	if s.Metric("aloft_draft_tokens_accepted_total") == 0 {
		t.Error("no draft reached the engine")
	}
}
