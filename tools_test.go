package aloft

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

var tideTool = Tool{Name: "tide", Description: "x<y", Parameters: json.RawMessage(`{"properties": {"z": {"enum": [1, 2]}}, "required": ["z"], "additionalProperties": false}`)}

// callingTwice returns a model, and a request to which it reasons and calls the tool twice.
func callingTwice(t *testing.T, o Options) (*Model, Request) {
	t.Helper()
	script := servetest.NewScript(t, ".", "hermes", "<think>", "Hm.", "</think>", "Wait.",
		`<tool_call>{"name": "tide", "arguments": {"z"`, `: 1}}</tool_call>`, `<tool_call>{"name": "tide", "arguments": {"z": 2}}</tool_call>`)
	o.Device = "cpu"
	m, err := Open(t.Context(), script.Dir, o)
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
	m, request := callingTwice(t, Options{})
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
	m, request := callingTwice(t, Options{})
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

func TestCallsWorkWhereTheirGuideCannot(t *testing.T) {
	m, request := callingTwice(t, Options{})
	const want = `Hm.Wait. 0tide{"z": 1} 1tide{"z": 2}tool_calls`
	beams := request
	if beams.Beam.Width = 2; outline(complete(t, m, beams).Outputs[0]) != want {
		t.Errorf("beam search gave %+v", complete(t, m, beams))
	}

	// This template prints no schema, so the prompt stays short.
	path := filepath.Join(t.TempDir(), "names.jinja")
	const source = `{{ tools | map(attribute="function.description") | join }} <tool_call>{"name": ...</think>{{ messages[0].content }}`
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	m, request = callingTwice(t, Options{ChatTemplate: path})
	request.Tools[0].Parameters = fmt.Appendf(nil, `{"title": %q}`, strings.Repeat("a", 1<<20))
	if got := outline(complete(t, m, request).Outputs...); got != want {
		t.Errorf("a schema past the limit of guides gave %s", got)
	}
}

func TestReasoningSettings(t *testing.T) {
	m, request := callingTwice(t, Options{})
	request.ThinkingBudget = new(1)
	if got := complete(t, m, request).Outputs[0]; got.Reasoning != "" || got.Text != "Hm.Wait." {
		t.Errorf("a budget gave %+v", got)
	}
	request.ReasoningEffort = "none"
	if prompt, _ := m.Decode(complete(t, m, request).PromptIDs); !strings.HasSuffix(prompt, "</think>\n\n") {
		t.Errorf("no effort gave %q", prompt)
	}
}

func TestABadChatTemplateFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	for name, c := range map[string][2]string{"absent": {"", "does not exist"}, "prose": {"ChatML", "is not a chat template"}, "broken": {"{{ messages ", "line 1"}} {
		if c[0] != "" {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(c[0]), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		_, err := Open(t.Context(), "testdata/models/llama", Options{Device: "cpu", ChatTemplate: filepath.Join(dir, name)})
		if got := fmt.Sprint(err); !strings.Contains(got, "Options.ChatTemplate") || !strings.Contains(got, c[1]) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
