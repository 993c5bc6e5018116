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
	// A checkpoint may have a second template for requests with tools.
	withTools, withoutTools printing
}

// printing is what a template does with earlier calls and their results.
type printing struct {
	printsCalls bool
	// dropsResults is for one that passes over a tool's turn in silence.
	dropsResults bool
}

const (
	trialName     = "trial_function"
	trialArgument = "trial_argument"
	trialValue    = "a trial of calls"
	trialPurpose  = "a trial of tools"
	trialResult   = "a trial of results"

	trialTools = `[{"type": "function", "function": {"name": "` + trialName + `", "description": "` + trialPurpose + `",
		"parameters": {"type": "object", "properties": {"` + trialArgument + `": {"type": "string", "description": "any"}}, "required": []}}}]`
	trialCall   = `{"id": "trial0001", "type": "function", "function": {"name": "` + trialName + `", "arguments": {"` + trialArgument + `": "` + trialValue + `"}}}`
	trialAnswer = `, {"role": "tool", "tool_call_id": "trial0001", "content": "` + trialResult + `"}`
)

// Detect finds the format by trial: it has the template render a call, and looks at what comes out.
func Detect(template *chat.Template) *Format {
	try := func(tools, calls, after string) (prompt string, ok bool) {
		messages := `[{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [` + calls + `]}` + after + `]`
		prompt, err := template.Render(chat.Conversation{Messages: json.RawMessage(messages), Tools: json.RawMessage(tools)})
		return prompt, err == nil
	}
	printingOf := func(tools string) printing {
		called, _ := try(tools, trialCall, "")
		answered, ok := try(tools, trialCall, trialAnswer)
		return printing{printsCalls: strings.Contains(called, trialValue), dropsResults: ok && !strings.Contains(answered, trialResult)}
	}
	f := &Format{
		template:     template,
		syntax:       llama, // plain JSON, which any model can be held to
		withTools:    printingOf(trialTools),
		withoutTools: printingOf(""),
	}
	_, f.parallel = try(trialTools, trialCall+","+trialCall, "")
	withTools, _ := try(trialTools, trialCall, "")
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
	template := f.withTools
	if len(plan.tools) == 0 {
		c.Tools, template = nil, f.withoutTools // a model that is shown tools will try them
	}
	if c.Messages, err = f.replay(c.Messages, template); err != nil {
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
