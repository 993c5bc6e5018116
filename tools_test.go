package aloft

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

var tideTool = Tool{Name: "tide", Description: "x<y", Parameters: json.RawMessage(`{"properties": {"z": {"enum": [1, 2]}}, "required": ["z"], "additionalProperties": false}`)}

// callingTwice returns a model, and a request to which it reasons and calls the tool twice.
func callingTwice(t *testing.T) (*Model, Request) {
	t.Helper()
	script := servetest.NewScript(t, ".", "hermes", "<think>", "Hm.", "</think>", "Wait.",
		`<tool_call>{"name": "tide", "arguments": {"z"`, `: 1}}</tool_call>`, `<tool_call>{"name": "tide", "arguments": {"z": 2}}</tool_call>`)
	m, err := Open(t.Context(), script.Dir, Options{Device: "cpu"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m, Request{
		Messages: []Message{{Role: "user", Content: "Tides?"}}, Tools: []Tool{tideTool},
		Sampling: Sampling{LogitBias: script.LogitBias, PresencePenalty: script.PresencePenalty},
	}
}

func outline(outputs ...Output) (text string) {
	for _, o := range outputs {
		text += o.Reasoning + o.Text
		for _, call := range o.ToolCalls {
			if call.ID != "" {
				text += fmt.Sprint(" ", call.Index, call.Name)
			}
			text += call.Arguments
		}
		text += o.FinishReason
	}
	return text
}

func TestToolCallsComeWholeOrInPartsAndAreReplayed(t *testing.T) {
	m, request := callingTwice(t)
	var parts []Output
	for part, err := range m.Generate(t.Context(), request) {
		if err != nil {
			t.Fatal(err)
		}
		parts = append(parts, part)
	}
	whole := complete(t, m, request).Outputs[0]
	if want := `Hm.Wait. 0tide{"z": 1} 1tide{"z": 2}tool_calls`; outline(whole) != want || outline(parts...) != want || whole.Text != "Wait." {
		t.Fatalf("got %+v\nand %+v", whole, parts)
	}

	request.Messages = append(request.Messages,
		Message{Role: "assistant", Content: whole.Text, Reasoning: whole.Reasoning, ToolCalls: whole.ToolCalls},
		Message{Role: "tool", Content: "4.2 m", ToolCallID: whole.ToolCalls[1].ID})
	request.TemplateArgs = map[string]any{"enable_thinking": false}
	prompt, _ := m.Decode(complete(t, m, request).PromptIDs)
	for _, want := range []string{
		`{"type": "function", "function": {"name": "tide", "description": "x<y", "parameters": {"properties": {"z": `,
		"<think>\nHm.\n</think>", `"arguments": {"z": 2}}`, "tool for " + whole.ToolCalls[1].ID + "\n4.2 m", "<think>\n\n</think>",
	} {
		if !strings.Contains(prompt, want) {
			t.Errorf("%q is missing from %q", want, prompt)
		}
	}
}

func TestToolChoice(t *testing.T) {
	m, request := callingTwice(t)
	request.ToolChoice = ToolChoice{Single: true}
	if got := outline(complete(t, m, request).Outputs...); got != `Hm.Wait. 0tide{"z": 1}tool_calls` {
		t.Errorf("single: %s", got)
	}
	request.ToolChoice = ToolChoice{Name: "tide"}
	if got := complete(t, m, request).Outputs[0]; got.Text != "" || len(got.ToolCalls) != 1 || !json.Valid([]byte(got.ToolCalls[0].Arguments)) {
		t.Errorf("named: %+v", got)
	}
	for want, bad := range map[string]Request{
		"needs Messages":          {Prompt: "a", Tools: request.Tools},
		"Parameters are not JSON": {Messages: request.Messages, Tools: []Tool{{Name: "a", Parameters: []byte("{")}}},
		`tool_choice is "always"`: {Messages: request.Messages, ToolChoice: ToolChoice{Mode: "always"}},
	} {
		if _, err := m.Complete(t.Context(), bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
