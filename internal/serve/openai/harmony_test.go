package openai_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

var (
	analysis  = []string{"<|channel|>", "analysis", "<|message|>", "Think", " twice.", "<|end|>", "<|start|>", "assistant"}
	finalText = []string{"<|channel|>", "final", "<|message|>", `{"port": "Cork"}`, "<|return|>", "unseen"}
	toolCall  = []string{"<|channel|>", "commentary to=functions.tide ", "<|constrain|>", "json", "<|message|>", `{"port"`, `: "Cork"}`, "<|call|>"}
)

// gptOSS returns a server whose model writes the parts in Harmony. Its generation_config.json wrongly names <|end|> as
// an end token, and lacks the right ones.
func gptOSS(t *testing.T, parts ...[]string) (s server, fields string) {
	t.Helper()
	pieces := slices.Concat(parts...)
	script := servetest.NewScript(t, "../../..", "../../chat/harmony", pieces...)
	config := fmt.Appendf(nil, `{"eos_token_id": [1, %d]}`, script.ID(slices.Index(pieces, "<|end|>")))
	if err := os.WriteFile(filepath.Join(script.Dir, "generation_config.json"), config, 0o600); err != nil {
		t.Fatal(err)
	}
	return start(t, script.Dir), script.Fields()
}

func TestHarmonysChannels(t *testing.T) {
	s, script := gptOSS(t, analysis, finalText)
	for _, fields := range []string{`"n": 1`, tools, tools + `, "tool_choice": "none"`, `"response_format": {"type": "json_schema", "json_schema": {"schema": ` + portSchema + `}}`} {
		expect(t, s.both(chat, "%s, %s, %s", hello, script, fields), "choices.0.finish_reason", "stop",
			"choices.0.message.reasoning_content", "Think twice.", "choices.0.message.content", `{"port": "Cork"}`,
			"usage.completion_tokens_details.reasoning_tokens", "6")
	}
	expect(t, s.whole(responses, `"input": "?", %s`, script), "status", "completed",
		"output.0.content.0.text", "Think twice.", "output.1.content.0.text", `{"port": "Cork"}`)
	expect(t, s.both(chat, `%s, %s, "max_tokens": 10`, hello, script), "choices.0.finish_reason", "length", "choices.0.message.content", "")
}

func TestHarmonysCalls(t *testing.T) {
	s, script := gptOSS(t, analysis, toolCall)
	for _, choice := range []string{`"auto"`, `"required"`, `{"type": "function", "function": {"name": "tide"}}`} {
		expect(t, s.both(chat, `%s, %s, %s, "tool_choice": %s`, hello, tools, script, choice), "choices.0.finish_reason", "tool_calls",
			"choices.0.message.reasoning_content", "Think twice.", "choices.0.message.content", "null",
			"choices.0.message.tool_calls.0.function", `{"arguments":"{\"port\": \"Cork\"}","name":"tide"}`)
	}
	request := fmt.Sprintf(`"input": "?", "tools": [{"type": "function", %s}], %s`, tide, script)
	expect(t, s.whole(responses, "%s", request), "output.0.type", "reasoning", "output.1.name", "tide", "output.1.arguments", `{"port": "Cork"}`)
	events := namedEvents(t, s.Post(responses, `{"stream": true, %s}`, request))
	var deltas []string
	for _, event := range events {
		if delta, ok := event.At("delta").Any.(string); ok {
			deltas = append(deltas, delta)
		}
	}
	contains(t, fmt.Sprint(deltas), "Think", `"Cork"}`)
}

func TestReasoningEffortReachesTheTemplate(t *testing.T) {
	s, script := gptOSS(t, analysis, finalText)
	tokens := s.whole("/tokenize", `%s, "reasoning_effort": "high"`, hello)
	contains(t, s.whole("/detokenize", `"tokens": %s`, tokens.At("tokens")).At("prompt").String(), "Reasoning: high\n")
	inputTokens := func(effort string) string {
		return s.whole(responses, `"input": "?", "reasoning": {"effort": %q}, %s`, effort, script).At("usage.input_tokens").String()
	}
	if inputTokens("low") == inputTokens("medium") {
		t.Error("reasoning.effort left the prompt as it was")
	}
}

func TestAContinuedMessageIsHarmonysFinalText(t *testing.T) {
	s, script := gptOSS(t, []string{`"Cork"`, "<|return|>", "<|end|>"})
	expect(t, s.both(chat, `"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "It is "}], "continue_final_message": true,
		"guided_choice": ["\"Cork\""], %s`, script), "choices.0.message.content", `"Cork"`)
}
