package reply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/chat"
)

// Format describes a model's tool calls and reasoning, as detected from its chat template. It is safe for concurrent
// use.
type Format struct {
	template *chat.Template
	brackets brackets // zero if the model does not reason
	syntax   *syntax
	// native is whether the template prints the tools, and writes calls in a known syntax.
	native bool
	// parallel is whether the template takes several calls in one turn.
	parallel bool
	// A checkpoint may have a second template for requests with tools.
	withTools, withoutTools printing
}

// printing is what a template does with earlier calls and their results.
type printing struct {
	// ignoresCalls and dropsResults are set for a template that silently omits calls or their results. A template
	// that fails on them still gets them, since no substitute would match what the model was trained on.
	ignoresCalls, dropsResults bool
	// stringArguments is set for a template that fails unless a call's arguments are a string.
	stringArguments bool
}

const (
	trialName     = "trial_function"
	trialArgument = "trial_argument"
	trialPurpose  = "a trial of tools"
	trialResult   = "a trial of results"

	trialTools = `[{"type": "function", "function": {"name": "` + trialName + `", "description": "` + trialPurpose + `",
		"parameters": {"type": "object", "properties": {"` + trialArgument + `": {"type": "string", "description": "any"}}, "required": []}}}]`
	trialAnswer = `, {"role": "tool", "tool_call_id": "trial0001", "content": "` + trialResult + `"}`
)

var trialCall = Call{ID: "trial0001", Name: trialName, Arguments: `{"` + trialArgument + `": "any"}`}

// Detect finds the format by trial: it has the template render a call, and looks at what comes out.
func Detect(template *chat.Template) *Format {
	f := &Format{template: template, syntax: llama} // plain JSON, which any model can be held to
	f.withTools, f.withoutTools = f.printingWith(trialTools), f.printingWith("")
	_, f.parallel = f.try(f.withTools, trialTools, "", trialCall, trialCall)
	called, _ := f.try(f.withTools, trialTools, "", trialCall)
	if i := slices.IndexFunc(syntaxes, func(s *syntax) bool { return s.sign.MatchString(called) }); i >= 0 {
		f.syntax, f.native = syntaxes[i], strings.Contains(called, trialPurpose)
	}
	if i := slices.IndexFunc(reasoningBrackets, func(b brackets) bool { return template.Mentions(b.open) || template.Mentions(b.close) }); i >= 0 {
		f.brackets = reasoningBrackets[i]
	}
	return f
}

// try renders a question, a turn with the calls, and the messages in after.
func (f *Format) try(p printing, tools, after string, calls ...Call) (prompt string, ok bool) {
	messages := fmt.Appendf(nil, `[{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": %s}%s]`, f.listCalls(calls, p), after)
	prompt, err := f.template.Render(context.Background(), chat.Conversation{Messages: messages, Tools: json.RawMessage(tools)})
	return prompt, err == nil
}

func (f *Format) printingWith(tools string) (p printing) {
	const echo = "trial_echo" // shows if the template prints any part of the call
	call := Call{ID: trialCall.ID, Name: trialName + echo, Arguments: `{"` + echo + `": "` + echo + `"}`}
	called, ok := f.try(p, tools, "", call)
	if !ok {
		called, ok = f.try(printing{stringArguments: true}, tools, "", call)
		p.stringArguments = ok
	}
	answered, takesResults := f.try(p, tools, trialAnswer, call)
	p.dropsResults = takesResults && !strings.Contains(answered, trialResult)
	p.ignoresCalls = !strings.Contains(called+answered, echo) && (ok || !f.template.Mentions("tool_calls"))
	return p
}

// Conversation is a template's input, with messages and tools as OpenAI's clients write them.
type Conversation struct {
	chat.Conversation
	Choice Choice
}

// Prepare returns the prompt of a conversation and the plan of its reply, or an *Error.
func (f *Format) Prepare(ctx context.Context, c Conversation) (prompt string, plan Plan, err error) {
	if plan, err = f.planCalls(c.Tools, c.Choice); err != nil {
		return "", Plan{}, err
	}
	template := f.withTools
	if len(plan.tools) == 0 {
		c.Tools, template = nil, f.withoutTools // a model that is shown tools will try them
	}
	messages, err := f.replay(c.Messages, template)
	if err != nil {
		return "", Plan{}, err
	}
	if prompt, err = f.render(ctx, c.Conversation, messages); err != nil {
		return "", Plan{}, err
	}
	// A template may open the reasoning itself, or close it to switch it off.
	if end := strings.TrimRight(prompt, spaces); f.brackets.open != "" && !strings.HasSuffix(end, f.brackets.close) {
		plan.brackets, plan.opened = f.brackets, strings.HasSuffix(end, f.brackets.open)
	}
	return prompt, plan, nil
}
