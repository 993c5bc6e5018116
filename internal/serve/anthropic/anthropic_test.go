package anthropic_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	llama    = "../../../testdata/models/llama"
	messages = "/v1/messages"
	count    = "/v1/messages/count_tokens"

	hello      = `"messages": [{"role": "user", "content": "hello"}]`
	thinking   = `"thinking": {"type": "adaptive"}`
	portSchema = `{"type": "object", "properties": {"port": {"enum": ["Cork", "Brest"]}}, "required": ["port"], "additionalProperties": false}`
	tide       = `{"name": "tide", "description": "High tide.", "input_schema": ` + portSchema + `}`
	tools      = `"tools": [` + tide + `]`
)

var (
	expect   = servetest.Expect
	twoCalls = []string{
		"<think>", "\nTwo", " ports.\n", "</think>", "\n\nWait.\n",
		"<tool_call>", "\n" + `{"name": "tide", "arguments": {"port"`, `: "Cork"`, "}}\n", "</tool_call>", "\n",
		"<tool_call>", "\n" + `{"name": "tide", "arguments": {"port"`, `: "Brest"`, "}}\n", "</tool_call>",
	}
)

func scripted(t *testing.T, pieces ...string) (s *servetest.Server, fields string) {
	t.Helper()
	script := servetest.NewScript(t, "../../..", "hermes", pieces...)
	return servetest.Start(t, script.Dir, servetest.Options{}), script.Fields()
}

// both returns the whole message, having checked that the events come in order and build the same one.
func both(t *testing.T, s *servetest.Server, fields string, args ...any) servetest.Value {
	t.Helper()
	whole, events := s.Post(messages, "{"+fields+"}", args...).JSON(), s.Post(messages, `{"stream": true, `+fields+"}", args...).NamedEvents()
	var order []string
	var blocks []map[string]any
	for _, event := range events {
		kind := event.At("type").String()
		if order = append(order, kind); kind == "content_block_start" {
			blocks = append(blocks, event.At("content_block").Any.(map[string]any))
		}
		if strings.HasPrefix(kind, "content_block") {
			expect(t, event, "index", fmt.Sprint(len(blocks)-1))
			delta, _ := event.At("delta").Any.(map[string]any)
			for key, text := range delta {
				if before, _ := blocks[len(blocks)-1][key].(string); key != "type" {
					blocks[len(blocks)-1][key] = before + text.(string)
				}
			}
		}
	}
	if !regexp.MustCompile(`^message_start (content_block_start (content_block_delta )*content_block_stop )*message_delta message_stop$`).MatchString(strings.Join(order, " ")) {
		t.Fatalf("the events are %s", order)
	}
	// Text that follows a call is streamed where it was written, and a whole message has all of its text first.
	if last := len(blocks) - 1; last > 0 && blocks[last]["type"] == "text" && blocks[last-1]["type"] == "tool_use" {
		i, text := slices.IndexFunc(blocks, func(b map[string]any) bool { return b["type"] != "thinking" }), blocks[last]
		if blocks = blocks[:last]; blocks[i]["type"] == "text" {
			blocks[i]["text"] = blocks[i]["text"].(string) + text["text"].(string)
		} else {
			blocks = slices.Insert(blocks, i, text)
		}
	}
	expect(t, whole, fmt.Sprint("content.", len(blocks)), "null")
	for i, block := range blocks {
		if arguments, isCall := block["partial_json"].(string); isCall {
			var input any = map[string]any{}
			_ = json.Unmarshal([]byte(arguments), &input) // a call that was cut short has no input
			block["id"], block["input"] = whole.At(fmt.Sprint("content.", i, ".id")).Any, input
			delete(block, "partial_json")
		}
		expect(t, whole, fmt.Sprint("content.", i), servetest.Value{Any: block}.String())
	}
	end := events[len(events)-2]
	expect(t, whole, "stop_reason", end.At("delta.stop_reason").String(), "stop_sequence", end.At("delta.stop_sequence").String(),
		"usage.output_tokens", end.At("usage.output_tokens").String())
	return whole
}

func TestAMessageHasABlockForEachPart(t *testing.T) {
	s, script := scripted(t, twoCalls...)
	expect(t, both(t, s, "%s, %s, %s, %s", hello, tools, thinking, script), "type", "message", "role", "assistant", "model", "tiny", "stop_reason", "tool_use",
		"content.0.thinking", "Two ports.", "content.1.text", "Wait.", "content.2.type", "tool_use", "content.2.name", "tide",
		"content.2.input.port", "Cork", "content.3.input.port", "Brest", "usage.output_tokens", "17", "usage.output_tokens_details.thinking_tokens", "4")
}

func TestStopReasons(t *testing.T) {
	s, script := scripted(t, twoCalls...)
	ask := func(fields string) servetest.Value {
		return both(t, s, "%s, %s, %s, %s, %s", hello, tools, thinking, script, fields)
	}
	expect(t, ask(`"max_tokens": 8`), "stop_reason", "max_tokens", "content.2.input", "{}")
	expect(t, ask(`"stop_sequences": ["never", "it."]`), "stop_reason", "stop_sequence", "stop_sequence", "it.", "content.1.text", "Wa")
	expect(t, ask(`"tool_choice": {"type": "none"}, "max_tokens": 64000`), "stop_reason", "end_turn", "content.2", "null")
	expect(t, ask(`"tool_choice": {"type": "auto", "disable_parallel_tool_use": true}`), "stop_reason", "tool_use", "stop_sequence", "null", "content.3", "null")

	s = servetest.Start(t, llama, servetest.Options{Engine: engine.Options{MaxSeqLen: 64}})
	room := 64 - int(s.Post(count, "{"+hello+"}").JSON().At("input_tokens").Number())
	for limit, want := range map[int]string{-1: "max_tokens", room: "max_tokens", room + 1: "model_context_window_exceeded"} {
		expect(t, both(t, s, `%s, "max_tokens": %d, "logit_bias": {"40": 100}`, hello, limit), "stop_reason", want, "usage.output_tokens", fmt.Sprint(room))
	}
}

func TestAnyReplyStreamsToTheSameMessage(t *testing.T) {
	s, script := scripted(t, twoCalls...)
	rapid.Check(t, func(r *rapid.T) {
		limit := rapid.IntRange(1, len(twoCalls)+1).Draw(r, "max_tokens")
		stop := rapid.SampledFrom([]string{"never", "ports", "Cork", "Brest", "\n\n"}).Draw(r, "stop")
		choice := rapid.SampledFrom([]string{"auto", "any", "none"}).Draw(r, "choice")
		both(t, s, `%s, %s, %s, %s, "max_tokens": %d, "stop_sequences": [%q], "tool_choice": {"type": %q}`, hello, tools, thinking, script, limit, stop, choice)
	})
}

func TestAConversationGivesThePromptOfTheSameChat(t *testing.T) {
	s, _ := scripted(t)
	const greedy = `"temperature": 0, "max_tokens": 8`
	for given, asChat := range map[string]string{
		hello: hello + `, "reasoning_effort": "none"`,

		thinking + `, ` + tools + `, "system": [{"type": "text", "text": "Be", "cache_control": {"type": "ephemeral"}}, {"type": "text", "text": "brief."}], "messages": [
			{"role": "user", "content": "a"}, {"role": "user", "content": [{"type": "text", "text": "b"}]},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "Two ports.", "signature": "s"}, {"type": "redacted_thinking", "data": "d"},
				{"type": "text", "text": "Wait."}, {"type": "tool_use", "id": "x", "name": "tide", "input": {"port": "Cork", "day": 1.0}},
				{"type": "tool_use", "id": "y", "name": "tide", "input": {}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": [{"type": "text", "text": "4.2 m"}]},
				{"type": "tool_result", "tool_use_id": "y", "content": "no port", "is_error": true}, {"type": "text", "text": "And?"}]}]`: `
			"tools": [{"type": "function", "function": {"name": "tide", "description": "High tide.", "parameters": ` + portSchema + `}}], "messages": [
			{"role": "system", "content": "Be\n\nbrief."}, {"role": "user", "content": "a\n\nb"},
			{"role": "assistant", "reasoning_content": "Two ports.", "content": "Wait.", "tool_calls": [
				{"id": "x", "function": {"name": "tide", "arguments": {"port": "Cork", "day": 1.0}}}, {"id": "y", "function": {"name": "tide", "arguments": {}}}]},
			{"role": "tool", "tool_call_id": "x", "content": "4.2 m"}, {"role": "tool", "tool_call_id": "y", "content": "Error: no port"}, {"role": "user", "content": "And?"}]`,

		`"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "It is"}]`: `"continue_final_message": true, "reasoning_effort": "none",
			"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "It is"}]`,
		thinking + `, "messages": [{"role": "user", "content": "hello"}, {"role": "assistant", "content": ""}]`: hello,
	} {
		want := s.Post("/v1/chat/completions", "{%s, %s}", greedy, asChat).JSON()
		expect(t, s.Post(count, "{%s}", given).JSON(), "input_tokens", want.At("usage.prompt_tokens").String())
		expect(t, both(t, s, "%s, %s", greedy, given), "content.0.text", want.At("choices.0.message.content").String())
	}
}

func TestThinkingFollowsItsSetting(t *testing.T) {
	s, script := scripted(t, "<think>", "One", " two", " three", " four", "</think>", "Done.")
	for setting, want := range map[string]string{
		thinking:                             "One two three four",
		`"output_config": {"effort": "low"}`: "One two three four",
		`"thinking": {"type": "enabled", "budget_tokens": 3}`: "One two",
		`"thinking": {"type": "disabled"}`:                    "null",
		`"thinking": null`:                                    "null",
	} {
		expect(t, both(t, s, "%s, %s, %s", hello, script, setting), "content.0.thinking", want)
	}
}

func TestForcedCallsAndFormatsAreEnforced(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	const port = `^\{\s*"port":\s*"(Cork|Brest)"\s*\}$`
	for fields, path := range map[string]string{
		tools + `, "tool_choice": {"type": "any", "disable_parallel_tool_use": true}`:                                     "content.0.input",
		`"tools": [{"name": "other", "input_schema": {}}, ` + tide + `], "tool_choice": {"type": "tool", "name": "tide"}`: "content.0.input",
		`"output_config": {"format": {"type": "json_schema", "schema": ` + portSchema + `}}`:                              "content.0.text",
		`"output_format": {"type": "json_schema", "schema": ` + portSchema + `}`:                                          "content.0.text",
	} {
		if message := both(t, s, `%s, "seed": 1, %s`, hello, fields); !regexp.MustCompile(port).MatchString(message.At(path).String()) {
			t.Errorf("%s: got %v", fields, message)
		}
	}
}

func TestCachedTokensAreNoPartOfTheInputTokens(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	body := fmt.Sprintf(`"max_tokens": 1, "system": "%s", %s`, strings.Repeat("long ", 50), hello)
	first, second := s.Post(messages, "{%s}", body).JSON().At("usage"), s.Post(messages, "{%s}", body).JSON().At("usage")
	if cached := second.At("cache_read_input_tokens").Number(); cached == 0 || cached+second.At("input_tokens").Number() != first.At("input_tokens").Number() {
		t.Errorf("got %v and then %v", first, second)
	}
	events := s.Post(messages, `{"stream": true, %s}`, body).NamedEvents()
	expect(t, events[len(events)-2], "usage", second.String())
}

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	s, _ := scripted(t)
	response := s.Post(count+"?beta=true", `{%s, "metadata": {"user_id": "u"}, "context_management": {"edits": []},
		"tools": [{"type": "web_search_20250305", "name": "web_search"}, %s]}`, hello, tide)
	if got := response.Header.Get(serve.IgnoredHeader); got != "context_management, tools[].web_search_20250305" {
		t.Errorf("the header is %q", got)
	}
	expect(t, response.JSON(), "input_tokens", s.Post(count, "{%s, %s}", hello, tools).JSON().At("input_tokens").String())
}

func TestAFailedStreamEndsInAnErrorEvent(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	release := s.Hold()
	stream := s.Post(messages, `{%s, "stream": true, "logit_bias": {"40": 100}}`, hello)
	s.Engine().Fail(errors.New("the device is lost"))
	release()
	events := stream.NamedEvents()
	if expect(t, events[len(events)-1], "type", "error", "error.type", "api_error"); strings.Contains(stream.Text(), "message_stop") {
		t.Error(stream.Text())
	}
}

func TestErrorsHaveAnthropicsShape(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"k"}}})
	keyless := s.Post(messages, "{"+hello+"}")
	s.Header.Set("X-Api-Key", "k")
	for response, want := range map[*servetest.Response]string{
		keyless: "401 authentication_error",
		s.Post(messages, `{"model": "other", %s}`, hello): "404 not_found_error",
		s.Post(messages+"/batches", "{}"):                 "404 not_found_error",
		s.Get(messages):                                   "405 invalid_request_error",
		s.Get(count):                                      "405 invalid_request_error",
		s.Post(messages, "{"):                             "400 invalid_request_error",
	} {
		expect(t, response.JSON(), "type", "error")
		if got := fmt.Sprint(response.Status, " ", response.JSON().At("error.type")); got != want || response.Header.Get("Request-Id") == "" {
			t.Errorf("got %s, want %s, with the headers %v", got, want, response.Header)
		}
	}
	long := fmt.Sprintf(`{"system": "%s", %s}`, strings.Repeat("#", 5000), hello)
	if refusal := s.Post(messages, long); refusal.Status != http.StatusBadRequest || !strings.HasPrefix(refusal.JSON().At("error.message").String(), "prompt is too long") {
		t.Error(refusal.Text())
	}
	if counted := s.Post(count, long).JSON(); counted.At("input_tokens").Number() < 5000 {
		t.Errorf("got %v", counted)
	}
}

func TestTheAnthropicPackageParsesStreamsAndReplays(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts Python")
	}
	python, script := servetest.Python(t), servetest.NewScript(t, "../../..", "hermes", twoCalls...)
	s := servetest.Start(t, script.Dir, servetest.Options{Config: serve.Config{Keys: []string{"sesame"}}})
	servetest.Output(t, python, "testdata/client.py", s.URL, "sesame", "{"+script.Fields()+"}")
}
