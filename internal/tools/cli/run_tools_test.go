package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

func TestRunReturnsReasoningAndToolCalls(t *testing.T) {
	const call = `<tool_call>{"name": "tide", "arguments": {"z": 1}}</tool_call>`
	script := servetest.NewScript(t, "../../..", "hermes", "<think>", "Hm.", "</think>", "Wait.", call, call)
	bias, _ := json.Marshal(script.LogitBias)
	run := []string{"run", script.Dir, "--logit-bias=" + string(bias), fmt.Sprint("--presence-penalty=", script.PresencePenalty)}
	const line = `{"messages": [{"role": "user", "content": "?"}], "tools": [{"type": "function", "function": {"name": "tide", "parameters": {}}}]%s}` + "\n"

	input := fmt.Sprintf(strings.Repeat(line, 6), `, "reasoning_effort": "none"`, `, "thinking_token_budget": 1`, "", `, "parallel_tool_calls": false`, `, "tool_choice": "none"`, `, "chat_template_kwargs": {"enable_thinking": false}`)
	var got []string
	for _, record := range objects(t, succeed(t, input, append(run, "--input=-", "--json")...)) {
		calls, _ := record["tool_calls"].([]any)
		got = append(got, fmt.Sprintf("%v %d %v", record["reasoning_content"], len(calls), record["finish_reason"]))
	}
	if want := "[<nil> 2 tool_calls <nil> 2 tool_calls Hm. 2 tool_calls Hm. 1 tool_calls Hm. 0 stop <nil> 2 tool_calls]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if text := succeed(t, fmt.Sprintf(line, ""), append(run, "--input=-")...); text != "Wait.\n"+strings.Repeat(`tide({"z": 1})`+"\n", 2)+"\n" {
		t.Errorf("got %q", text)
	}
	if o := invoke(t, "", append(run, "?", "--max-tokens=4")...); o.stdout != "Wait.\n" || !strings.Contains(o.stderr, "Hm.\n\n") {
		t.Errorf("got %+v", o)
	}
	if o := invoke(t, `{"prompt": "?", "tool_choice": "none"}`, append(run, "--input=-")...); !strings.Contains(o.stderr, "need messages") {
		t.Errorf("got %+v", o)
	}
}

func TestRunTakesAnotherChatTemplate(t *testing.T) {
	script := servetest.NewScript(t, "../../..", "llama", "<ponder>", "Hm.", "</ponder>", "Yes.")
	bias, _ := json.Marshal(script.LogitBias)
	o := invoke(t, "", "run", script.Dir, "?", "--chat-template=../../text/reply/testdata/xml.jinja",
		"--logit-bias="+string(bias), fmt.Sprint("--presence-penalty=", script.PresencePenalty))
	if o.stdout != "Yes.\n" || !strings.Contains(o.stderr, "Hm.") {
		t.Errorf("got %+v", o)
	}
}
