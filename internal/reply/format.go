package reply

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/chat"
)

// Format is what a chat template tells of its model's replies. It is safe for concurrent use.
type Format struct {
	template *chat.Template
	brackets brackets // zero if the model does not reason
	syntax   *syntax
	// native is whether the template teaches the model its tools, and a syntax that is known here.
	native bool
	// parallel is whether the template takes several calls in one turn.
	parallel bool
	// Whether the template prints earlier calls. A checkpoint may have two templates.
	replaysWithTools, replaysWithout bool
}

const (
	trialName     = "trial_function"
	trialArgument = "trial_argument"
	trialValue    = "a trial of calls"
	trialPurpose  = "a trial of tools"

	trialTools = `[{"type": "function", "function": {"name": "` + trialName + `", "description": "` + trialPurpose + `",
		"parameters": {"type": "object", "properties": {"` + trialArgument + `": {"type": "string", "description": "any"}}, "required": []}}}]`
	trialCall = `{"id": "trial0001", "type": "function", "function": {"name": "` + trialName + `", "arguments": {"` + trialArgument + `": "` + trialValue + `"}}}`
)

// Detect finds the format by trial: it has the template render a call, and looks at what comes out.
func Detect(template *chat.Template) *Format {
	try := func(tools string, calls ...string) (prompt string, ok bool) {
		messages := `[{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [` + strings.Join(calls, ",") + `]}]`
		prompt, err := template.Render(chat.Conversation{Messages: json.RawMessage(messages), Tools: json.RawMessage(tools)})
		return prompt, err == nil
	}
	withTools, _ := try(trialTools, trialCall)
	without, _ := try("", trialCall)
	f := &Format{
		template:         template,
		syntax:           llama, // plain JSON, which any model can be held to
		replaysWithTools: strings.Contains(withTools, trialValue),
		replaysWithout:   strings.Contains(without, trialValue),
	}
	_, f.parallel = try(trialTools, trialCall, trialCall)
	if i := slices.IndexFunc(syntaxes, func(s *syntax) bool { return s.sign.MatchString(withTools) }); i >= 0 {
		f.syntax, f.native = syntaxes[i], strings.Contains(withTools, trialPurpose)
	}
	if i := slices.IndexFunc(reasoningBrackets, func(b brackets) bool { return template.Mentions(b.open) || template.Mentions(b.close) }); i >= 0 {
		f.brackets = reasoningBrackets[i]
	}
	return f
}

// Conversation is a template's input, with messages and tools as OpenAI's clients write them.
type Conversation struct {
	chat.Conversation
	Choice Choice
}

// Prepare returns the prompt of a conversation and the plan of its reply, or an *Error.
func (f *Format) Prepare(c Conversation) (prompt string, plan Plan, err error) {
	if plan, err = f.planCalls(c.Tools, c.Choice); err != nil {
		return "", Plan{}, err
	}
	if len(plan.tools) == 0 {
		c.Tools = nil // a model that is shown tools will try them
	}
	if c.Messages, err = f.replay(c.Messages, c.Tools != nil); err != nil {
		return "", Plan{}, err
	}
	if prompt, err = f.template.Render(c.Conversation); err != nil {
		return "", Plan{}, refuse("messages", "cannot be used: %v", err)
	}
	// A template may open the reasoning itself, or close it to switch it off.
	if end := strings.TrimRight(prompt, spaces); f.brackets.open != "" && !strings.HasSuffix(end, f.brackets.close) {
		plan.brackets, plan.opened = f.brackets, strings.HasSuffix(end, f.brackets.open)
	}
	return prompt, plan, nil
}
