package anthropic_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func saying(role, block string) string {
	return `"messages": [{"role": "user", "content": "a"}, {"role": "` + role + `", "content": [` + block + `]}]`
}

// refusals has a request's fields, and the start of its error.
var refusals = [][2]string{
	{``, "messages is required"},
	{`"messages": []`, "messages is empty"},
	{`"messages": [{"role": "assistant", "content": []}]`, "messages is empty"},
	{`"messages": {}`, "messages has the object where an array belongs"},
	{`"messages": [null]`, "messages[0].role must be one of"},
	{`"messages": [{"role": "tool", "content": "a"}]`, "messages[0].role must be one of"},
	{`"messages": [{"role": "user"}]`, "messages[0].content is required"},
	{`"messages": [{"role": "user", "content": 5}]`, "messages[0].content must be a string or"},
	{saying("user", `{"type": "image"}`), `messages[1].content[0].type is "image"`},
	{saying("user", `{"type": "tool_use"}`), `messages[1].content[0].type is "tool_use"`},
	{saying("user", `{"type": "text"}`), "messages[1].content[0].text is required"},
	{saying("user", `{"type": "tool_result", "content": [{"type": "image"}]}`), `messages[1].content[0].content[0].type is "image"`},
	{saying("assistant", `{"type": "tool_use", "input": {}}`), "messages[1].content[0].name is required"},
	{saying("assistant", `{"type": "tool_use", "name": "a", "input": "{}"}`), "messages[1].content[0].input must be an object"},
	{hello + `, "system": 5`, "system must be a string or"},
	{hello + `, "max_tokens": -2`, "max_tokens "},
	{hello + `, "stop_sequences": [""]`, "stop_sequences "},
	{hello + `, "stop_sequence": ["a"]`, "stop_sequence is not a parameter of this request; did you mean stop_sequences?"},
	{hello + `, "n": 2`, "n is supported only as 1"},
	{hello + `, "reasoning_effort": "low"`, "reasoning_effort is not supported"},
	{hello + `, "container": "c"`, "container is not supported"},
	{hello + `, "thinking": {"type": "on"}`, `thinking.type is "on"`},
	{hello + `, "thinking": {"type": "enabled", "budget_tokens": -1}`, "thinking.budget_tokens "},
	{hello + `, "output_config": {"effort": "huge"}`, "output_config.effort "},
	{hello + `, "output_config": {"format": {"type": "json_schema", "schema": {"type": "tide"}}}`, "output_config.format "},
	{hello + `, "tools": [{"name": "a", "parameters": {}}]`, "tools[0].input_schema is required"},
	{hello + `, "tools": [{"type": "function", "function": {"name": "a"}}]`, `tools[0].type is "function"`},
	{hello + `, "tools": [{"type": "web_search_20250305"}, {"name": "a b", "input_schema": {}}]`, "tools[1].name must be"},
	{hello + `, "tools": [{"name": "a", "input_schema": {"type": "string"}}]`, "tools[0].input_schema.type "},
	{hello + `, "tool_choice": {"type": "tool"}`, "tool_choice.name is required"},
	{hello + `, ` + tools + `, "tool_choice": {"type": "tool", "name": "other"}`, `tool_choice names "other"`},
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	for _, refusal := range refusals {
		response := s.Post(messages, "{"+refusal[0]+"}")
		if response.Status != http.StatusBadRequest || !strings.HasPrefix(response.JSON().At("error.message").String(), refusal[1]) {
			t.Errorf("%s: got %d %.300s", refusal[0], response.Status, response.Text())
		}
	}
}

func FuzzRequests(f *testing.F) {
	script := servetest.NewScript(f, "../../..", "hermes", twoCalls...)
	s := servetest.Start(f, script.Dir, servetest.Options{Engine: engine.Options{MaxSeqLen: 400}})
	for _, refusal := range refusals {
		f.Add("{" + refusal[0] + "}")
	}
	for _, fields := range []string{
		hello + `, "stream": true, "tool_choice": {"type": "any"}, ` + thinking + `, ` + tools,
		saying("assistant", `{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "id": "x", "name": "tide", "input": {"a": [1]}}, {"type": "text", "text": "b"}`),
		saying("user", `{"type": "tool_result", "tool_use_id": "x", "is_error": true, "content": [{"type": "text", "text": "a"}]}`),
	} {
		f.Add("{" + fields + ", " + script.Fields() + "}")
	}
	f.Fuzz(func(t *testing.T, body string) {
		client := servetest.NewClient(t, s.URL)
		client.HTTP = s.HTTP
		for _, path := range []string{count, messages} {
			switch response := client.Post(path, body); {
			case response.Status >= http.StatusInternalServerError:
				t.Errorf("%s: %d %s", path, response.Status, response.Text())
			case response.Status != http.StatusOK:
				expect(t, response.JSON(), "type", "error")
			case strings.HasPrefix(response.Text(), "event:"):
				events := response.NamedEvents()
				expect(t, events[len(events)-1], "type", "message_stop")
			default:
				expect(t, response.JSON(), "error", "null")
			}
		}
	})
}
