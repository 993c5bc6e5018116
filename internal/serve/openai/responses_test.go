package openai_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	responses = "/v1/responses"
	flatTools = `"tools": [{"type": "function", ` + tide + `}]`
)

// namedEvents checks the names and numbers of a stream's events.
func namedEvents(t *testing.T, response *servetest.Response) (events []value) {
	t.Helper()
	events = response.NamedEvents()
	for i, event := range events {
		expect(t, event, "sequence_number", fmt.Sprint(i))
	}
	return events
}

func withoutIDs(v value) string {
	return regexp.MustCompile(`"(call_)?id":"\w+",`).ReplaceAllString(v.String(), "")
}

func TestAResponseHasAnItemForEachPart(t *testing.T) {
	s, script := scripted(t, "hermes", twoCalls["hermes"]...)
	whole := s.whole(responses, `"input": "hello", %s, %s`, flatTools, script)
	expect(t, whole, "object", "response", "status", "completed", "tools.0.name", "tide", "output.4", "null",
		"output.0.type", "reasoning", "output.0.content.0.text", "Two ports.", "output.1.type", "message", "output.1.content.0.text", "Wait.",
		"output.2.type", "function_call", "output.2.name", "tide", "output.2.arguments", `{"port": "Cork"}`, "output.3.arguments", `{"port": "Brest"}`,
		"usage.output_tokens", "17", "usage.output_tokens_details.reasoning_tokens", "4")

	events := namedEvents(t, s.Post(responses, `{"input": "hello", "stream": true, %s, %s}`, flatTools, script))
	var names []string
	joined := make([]string, 4)
	for _, event := range events {
		names = append(names, strings.TrimPrefix(event.At("type").String(), "response."))
		if delta, ok := event.At("delta").Any.(string); ok {
			joined[int(event.At("output_index").Number())] += delta
		}
	}
	text := " output_item.added content_part.added %[1]s.delta %[1]s.done content_part.done output_item.done"
	call := " output_item.added function_call_arguments.delta function_call_arguments.done output_item.done"
	want := "created in_progress" + fmt.Sprintf(text, "reasoning_text") + fmt.Sprintf(text, "output_text") + call + call + " completed"
	if got := strings.Join(slices.Compact(names), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got := strings.Join(joined, "|"); got != `Two ports.|Wait.|{"port": "Cork"}|{"port": "Brest"}` {
		t.Errorf("the deltas join to %s", got)
	}
	if got, want := withoutIDs(events[len(events)-1].At("response.output")), withoutIDs(whole.At("output")); got != want {
		t.Errorf("streamed %s\nwhole    %s", got, want)
	}

	expect(t, s.whole(responses, `"input": "hello", "max_output_tokens": 8, %s, %s`, flatTools, script),
		"status", "incomplete", "incomplete_details.reason", "max_output_tokens", "output.1.status", "completed", "output.2.status", "incomplete")
}

func TestAResponsesInputGivesThePromptOfTheSameChat(t *testing.T) {
	s, script := scripted(t, "hermes", twoCalls["hermes"]...)
	output := s.whole(responses, `"input": "hello", %s, %s`, flatTools, script).At("output")
	id := output.At("2.call_id")
	asChat := s.whole(chat, `"temperature": 0, "max_tokens": 8, %s, "messages": [{"role": "system", "content": "Be\n\nbrief."}, {"role": "user", "content": "a\nb"},
		{"role": "assistant", "content": "Wait.", "reasoning_content": "Two ports.", "tool_calls": [
			{"function": {"name": "tide", "arguments": {"port": "Cork"}}}, {"function": {"name": "tide", "arguments": {"port": "Brest"}}}]},
		{"role": "tool", "tool_call_id": "%s", "content": "4.2 m"}]`, tools, id)
	asResponse := s.whole(responses, `"temperature": 0, "max_output_tokens": 8, %s, "instructions": "Be", "input": [{"role": "developer", "content": "brief."},
		{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]},
		%s, {"type": "function_call_output", "call_id": "%s", "output": "4.2 m"}]`, flatTools, strings.Trim(output.String(), "[]"), id)
	expect(t, asResponse, "usage.input_tokens", asChat.At("usage.prompt_tokens").String(), "output.0.content.0.text", asChat.At("choices.0.message.content").String())
}

func TestLateInstructionsAreTheUsersIfTheTemplateRefusesThem(t *testing.T) {
	const (
		printing = `{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}`
		refusing = `{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('too late') }}{% endfor %}`
		input    = `"input": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}, {"role": "developer", "content": "c"}]`
	)
	for template, prompt := range map[string]string{printing: "system: a user: b system: c ", refusing + printing: "system: a user: b\n\nc "} {
		s := start(t, editedLlama(t, "chat_template.jinja", template))
		want := s.whole("/tokenize", `"prompt": %s, "add_special_tokens": false`, jsonOf(prompt)).At("count")
		expect(t, s.whole(responses, "%s, %s", brief, input), "usage.input_tokens", want.String())
	}
}

func TestAFailedResponseSaysSo(t *testing.T) {
	s := start(t, llama)
	release := s.Hold()
	stream := s.Post(responses, `{"input": "hello", "stream": true, "logit_bias": {"40": 100}}`)
	s.Engine().Fail(errors.New("the device is lost"))
	release()
	events := namedEvents(t, stream)
	expect(t, events[len(events)-1], "type", "response.failed", "response.status", "failed")
	contains(t, events[len(events)-1].At("response.error.message").String(), "the device is lost")
}
