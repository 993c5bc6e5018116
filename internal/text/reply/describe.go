package reply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/text/chat"
)

const (
	toolsHeading = "You have these tools:"
	// Without this, a small model calls a tool whatever it is asked, and again after each result.
	otherwise = "If you need no tool, or have its result already, answer the user directly."
)

// These write JSON as templates do, so that the prompt does not depend on how a client spaces or escapes it.
var (
	toolList = mustParse("{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}")
	// A small model that is shown the schema of any object answers with that schema.
	schemaNote = mustParse(`Once you need no more tool calls, give your final answer as {% if ` + schemaVariable + ` == {"type": "object"} %}a JSON object.` +
		"{% else %}JSON that follows this schema:\n{{ " + schemaVariable + " | tojson }}{% endif %}")
)

func mustParse(source string) *chat.Template {
	template, err := chat.Parse(source, nil)
	if err != nil {
		panic(err)
	}
	return template
}

// prompt describes the tools itself if the template fails with them. Many templates need a description or parameters,
// which a tool may lack, and some cannot print a $ref or a list of types.
func (f *Format) prompt(ctx context.Context, c Conversation) (string, error) {
	prompt, err := f.render(ctx, c)
	if err == nil || c.Tools == nil || f.described || ctx.Err() != nil || isOverBudget(err) {
		return prompt, err
	}
	described := *f
	described.described = true
	if prompt, otherErr := described.render(ctx, c); otherErr == nil {
		return prompt, nil
	}
	return "", err
}

func isOverBudget(err error) bool {
	_, tooLarge := errors.AsType[*budget.TooLargeError](err)
	return tooLarge || errors.Is(err, budget.ErrFull)
}

// render returns a prompt that lists the tools: through the template if it prints them, or else in a message.
func (f *Format) render(ctx context.Context, conversation Conversation) (string, error) {
	template := f.withTools
	if conversation.Tools == nil || f.described {
		template = f.withoutTools
	}
	messages, err := f.replay(conversation.Messages, template)
	if err != nil {
		return "", err
	}
	c := conversation.Conversation
	c.Messages, c.Args = encodeMessages(messages), conversation.templateArgs()
	tools, err := f.describeTools(ctx, c)
	if err != nil {
		return "", unusable(err)
	}
	answer, err := f.describeAnswer(ctx, conversation)
	if err != nil {
		return "", unusable(err)
	}
	if tools+answer != "" {
		// A system message would displace the template's default one, and some templates take none.
		first := max(slices.IndexFunc(messages, func(m message) bool { return m.role == "user" }), 0)
		messages[first].prepend(tools + answer)
		c.Messages = encodeMessages(messages)
	}
	if f.described {
		c.Tools = nil
	}
	prompt, err := f.template.Render(ctx, c)
	switch {
	case err != nil:
		return "", unusable(err)
	case tools != "" && !strings.Contains(prompt, toolsHeading):
		return "", refuse("tools", "cannot be shown to the model: its chat template prints neither them nor the first user message")
	}
	return prompt, nil
}

// describeTools lists the tools and says how to call one, unless the template prints them.
func (f *Format) describeTools(ctx context.Context, c chat.Conversation) (string, error) {
	if c.Tools == nil {
		return "", nil
	}
	if prints, err := f.printsTools(ctx, c); prints || err != nil {
		return "", err
	}
	list, err := toolList.Render(ctx, chat.Conversation{Messages: json.RawMessage(`[{}]`), Tools: c.Tools})
	example := f.syntax.write([]Call{{ID: "ID", Name: "NAME", Arguments: `{"PARAMETER": "VALUE"}`}})
	return fmt.Sprintf("%s\n%s\nTo call one, answer in this form:\n%s\n%s\n\n", toolsHeading, list, example, otherwise), err
}

// printsTools is tried for each conversation, since it can depend on the messages and on the template's arguments.
func (f *Format) printsTools(ctx context.Context, c chat.Conversation) (bool, error) {
	if f.described {
		return false, nil
	}
	c.Tools = json.RawMessage(trialTools)
	prompt, err := f.template.Render(ctx, c)
	if isOverBudget(err) {
		return false, err
	}
	// If the trial fails and the real tools do not, the template reads them.
	ignoresTools := err == nil && !strings.Contains(prompt, trialPurpose)
	return !ignoresTools, nil
}

// describeAnswer shows the answer's schema to a model that may call tools. The guide bans the prose that such a model
// would answer in, and if it knows of no other way to answer, it repeats its call.
func (f *Format) describeAnswer(ctx context.Context, c Conversation) (string, error) {
	if c.Tools == nil || !json.Valid([]byte(c.AnswerSchema)) || f.template.Mentions(schemaVariable) {
		return "", nil
	}
	c.Args = nil
	note, err := schemaNote.Render(ctx, chat.Conversation{Messages: json.RawMessage(`[{}]`), Args: c.templateArgs()})
	return note + "\n\n", err
}

func unusable(cause error) error {
	return &Error{Field: "messages", Problem: fmt.Sprintf("cannot be used: %v", cause), cause: cause}
}
