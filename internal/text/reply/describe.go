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

const toolsHeading = "You have these tools:"

// toolList writes JSON as templates do, so that the prompt does not depend on how a client spaces or escapes it.
var toolList = func() *chat.Template {
	list, err := chat.Parse("{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}", nil)
	if err != nil {
		panic(err)
	}
	return list
}()

// render returns a prompt that lists the tools: through the template if it prints them, or else in a message.
func (f *Format) render(ctx context.Context, c chat.Conversation, messages []message) (string, error) {
	c.Messages = encodeMessages(messages)
	description, err := f.describeTools(ctx, c)
	if err != nil {
		return "", unusable(err)
	}
	if description != "" {
		// A system message would displace the template's default one, and some templates take none.
		first := max(slices.IndexFunc(messages, func(m message) bool { return m.role == "user" }), 0)
		messages[first].prepend(description)
		c.Messages = encodeMessages(messages)
	}
	prompt, err := f.template.Render(ctx, c)
	switch {
	case err != nil:
		return "", unusable(err)
	case description != "" && !strings.Contains(prompt, toolsHeading):
		return "", refuse("tools", "cannot be shown to the model: its chat template prints neither them nor the first user message")
	}
	return prompt, nil
}

// describeTools lists the tools and says how to call one, unless the template prints them. That can depend
// on the messages and on the template's arguments, so it is tried for each conversation.
func (f *Format) describeTools(ctx context.Context, c chat.Conversation) (string, error) {
	if c.Tools == nil {
		return "", nil
	}
	trial := c
	trial.Tools = json.RawMessage(trialTools)
	prompt, err := f.template.Render(ctx, trial)
	if _, tooLarge := errors.AsType[*budget.TooLargeError](err); tooLarge || errors.Is(err, budget.ErrFull) {
		return "", err
	}
	// If the trial fails and the real tools do not, the template reads them.
	if ignoresTools := err == nil && !strings.Contains(prompt, trialPurpose); !ignoresTools {
		return "", nil
	}
	list, err := toolList.Render(ctx, chat.Conversation{Messages: json.RawMessage(`[{}]`), Tools: c.Tools})
	example := f.syntax.write([]Call{{Name: "NAME", Arguments: `{"PARAMETER": VALUE}`}})
	return fmt.Sprintf("%s\n%s\nTo call one, answer in this form:\n%s\n\n", toolsHeading, list, example), err
}

func unusable(cause error) error {
	return &Error{Field: "messages", Problem: fmt.Sprintf("cannot be used: %v", cause), cause: cause}
}
