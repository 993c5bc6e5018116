package reply

import (
	"cmp"
	"context"
	"strings"

	"github.com/aloft/aloft/internal/text/chat"
)

// Format describes a model's tool calls and reasoning, as derived from its chat template. It is safe for concurrent
// use.
type Format struct {
	template *chat.Template
	blocks
	syntax *syntax
	// described is set if aloft describes the tools and the template is given none. That is so if the syntax is aloft's
	// choice, since the template might ask for calls in another form.
	described bool
	// shortIDs is for templates that take only ids of nine letters and digits.
	shortIDs bool
	// A checkpoint may have a second template for requests with tools.
	withTools, withoutTools printing
}

// printing is what a template does with earlier calls and their results.
type printing struct {
	// callsAsText and resultsAsText are set for a template that omits them, fails on them or prints them in a syntax
	// that was not derived.
	callsAsText, resultsAsText bool
	// stringArguments is set for a template that fails unless a call's arguments are a string.
	stringArguments bool
	// objectArguments is set for a template that omits or fails on arguments that are not an object.
	objectArguments bool
	// noUserAfterResult is set for a template that fails if a user's message follows a result, as Mistral's do.
	noUserAfterResult bool
}

// Vocabulary is what Detect needs of a tokenizer.
type Vocabulary struct {
	// Ends are the texts of the tokens that end a reply.
	Ends []string
	// Has reports whether a text is one token. It may be nil.
	Has func(text string) bool
}

// Detect finds the format by trial: it has the template render reasoning, text and calls, and looks at what comes out.
func Detect(template *chat.Template, v Vocabulary) *Format {
	f := &Format{template: template}
	f.withTools, f.withoutTools = f.tryCalls(trialTools), f.tryCalls("")
	longID := Call{ID: "call_" + trialID, Name: trialName, Arguments: trialCall.Arguments}
	f.shortIDs = !f.withTools.callsAsText && f.try(trialTools, false, f.trialTurn(f.withTools, "", "", longID)) == ""

	prompt := f.try(trialTools, true)
	if template.IsHarmony() {
		f.blocks, f.syntax = harmonyBlocks, harmony
	} else {
		d := deriver{Format: f, ends: v.Ends, generation: afterLast(prompt, trialQuestion)}
		f.blocks = d.deriveBlocks()
		f.syntax = d.deriveSyntax()
	}
	if f.syntax == nil {
		known := knownSyntax(prompt, func(sign string) bool { return template.Mentions(sign) || v.Has != nil && v.Has(sign) })
		f.syntax, f.described = cmp.Or(known, hermes), known == nil
		f.withTools.callsAsText, f.withoutTools.callsAsText = true, true
	}
	f.tryResults(trialTools, &f.withTools)
	f.tryResults("", &f.withoutTools)
	return f
}

func (f *Format) tryCalls(tools string) (p printing) {
	prints := func(p printing, call Call) bool {
		return strings.Contains(afterLast(f.try(tools, false, f.trialTurn(p, "", "", call)), trialQuestion), "trial_argument")
	}
	if prints(p, trialCall) {
		p.objectArguments = !prints(p, Call{ID: trialID, Name: trialName, Arguments: `{"trial_argument`})
	} else {
		p.stringArguments = prints(printing{stringArguments: true}, trialCall)
		p.callsAsText = !p.stringArguments
	}
	return p
}

func (f *Format) tryResults(tools string, p *printing) {
	const result = `{"role": "tool", "tool_call_id": "` + trialID + `", "content": "` + trialResult + `"}`
	turn := f.trialTurn(*p, "", trialText)
	if !p.callsAsText {
		turn = f.trialTurn(*p, "", "", trialCall)
	}
	p.resultsAsText = !strings.Contains(f.try(tools, true, turn, result), trialResult)
	p.noUserAfterResult = !p.resultsAsText && f.try(tools, true, turn, result, `{"role": "user", "content": "`+trialText+`"}`) == ""
}

// Ends returns the tokens that end a reply whatever the checkpoint says, and one that never does. Harmony's <|end|>
// only separates the messages of one reply.
func (f *Format) Ends() (ends []string, notEnd string) {
	if f.syntax != harmony {
		return nil, ""
	}
	return harmonyEnds, f.text.close
}

// Conversation is a template's input, with messages and tools as OpenAI's clients write them.
type Conversation struct {
	chat.Conversation
	Choice Choice
	// Effort is OpenAI's reasoning_effort, or empty for the template's default.
	Effort string
	// ThinkingBudget, unless it is nil, is the number of tokens after which the reasoning is closed.
	ThinkingBudget *int
	// AnswerSchema is the JSON Schema that a guide will hold the answer to, if there is one.
	AnswerSchema string
}

// Prepare returns the prompt of a conversation and the plan of its reply, or an *Error.
func (f *Format) Prepare(ctx context.Context, c Conversation) (prompt string, plan Plan, err error) {
	if plan, err = f.planCalls(c.Tools, c.Choice); err != nil {
		return "", Plan{}, err
	}
	if plan.budget, err = c.thinkingBudget(); err != nil {
		return "", Plan{}, err
	}
	if len(plan.tools) == 0 {
		c.Tools = nil // a model that is shown tools will try them
	}
	if prompt, err = f.prompt(ctx, c); err != nil {
		return "", Plan{}, err
	}
	// A template may open the reasoning itself, or close it to switch it off.
	plan.blocks = f.blocks
	switch end := strings.TrimRight(prompt, spaces); {
	case c.ContinueFinalMessage && f.hasHeaders() && plan.forced:
		return "", Plan{}, refuse("continue_final_message", "cannot be used with a forced call, since this model's calls do not follow its final text")
	case c.ContinueFinalMessage && f.hasHeaders(): // the prompt has the header of the reply's last block
		plan = Plan{}
	case f.reasoning.open == nil:
	case strings.HasSuffix(end, f.reasoning.open[0].text):
		plan.opened = true
	case strings.HasSuffix(end, f.reasoning.close) && !f.hasHeaders():
		plan.reasoning = block{}
	}
	return prompt, plan, nil
}
