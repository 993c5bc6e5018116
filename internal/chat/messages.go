package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/chat/jinja"
)

// parseMessages returns the messages as a template is to see them.
func parseMessages(data json.RawMessage, takesParts map[string]bool) (*jinja.List, error) {
	value, err := parseObjects("messages", data)
	if err != nil {
		return nil, err
	}
	list, _ := value.(*jinja.List)
	if list == nil || len(list.Items()) == 0 {
		return nil, errors.New("messages is empty")
	}
	messages := slices.Clone(list.Items())
	for i, item := range messages {
		message := normalized(item.(*jinja.Dict))
		role, _ := member[string](message, "role")
		if parts, isList := member[*jinja.List](message, "content"); isList && !takesParts[trialRole(role)] {
			text, err := joinParts(parts)
			if err != nil {
				return nil, fmt.Errorf("messages[%d].%w", i, err)
			}
			message.Set("content", text)
		}
		messages[i] = message
	}
	return jinja.NewList(messages), nil
}

func member[T any](object *jinja.Dict, key string) (T, bool) {
	value, _ := object.Get(key)
	typed, ok := value.(T)
	return typed, ok
}

// normalized does to a message what transformers does: it drops the nulls, and gives any reasoning under
// both of the names that templates read.
func normalized(given *jinja.Dict) *jinja.Dict {
	var reasoning jinja.Value
	for _, name := range []string{"reasoning_content", "thinking", "reasoning"} {
		if reasoning, _ = given.Get(name); reasoning != nil {
			break
		}
	}
	message := new(jinja.Dict)
	if reasoning != nil {
		message.Set("thinking", reasoning)
	}
	for key, value := range given.All() {
		if value != nil {
			message.Set(key, value)
		}
	}
	if reasoning != nil {
		message.Set("reasoning_content", reasoning)
	}
	return message
}

// Clients send a message's content as a string or as a list of parts. Where a template was written for
// strings alone, it would print the list in Python's notation or drop it, so the parts are joined first.

func joinParts(parts *jinja.List) (string, error) {
	var texts []string
	for i, part := range parts.Items() {
		var text string
		object, ok := part.(*jinja.Dict)
		if ok {
			text, ok = member[string](object, "text")
		}
		if !ok {
			return "", fmt.Errorf("content[%d] is not text, and the chat template takes only text", i)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "\n"), nil
}

const (
	trialQuestion = `{"role": "user", "content": [{"type": "text", "text": "?"}]}`
	trialCall     = `{"role": "assistant", "content": "", "tool_calls": [{"id": "trial0001", "type": "function", "function": {"name": "f", "arguments": {}}}]}`
	trialTools    = `[{"type": "function", "function": {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}}]`
)

// trials has a conversation around a message of each role.
var trials = []struct{ role, messages string }{
	{"user", `[{"role": "user", "content": %s}]`},
	{"system", `[{"role": "system", "content": %s}, ` + trialQuestion + `]`},
	{"assistant", `[` + trialQuestion + `, {"role": "assistant", "content": %s}, ` + trialQuestion + `]`},
	{"tool", `[` + trialQuestion + `, ` + trialCall + `, {"role": "tool", "tool_call_id": "trial0001", "content": %s}]`},
}

// trialRole lets a model's own roles go by what its template does for a user.
func trialRole(role string) string {
	if role == "system" || role == "assistant" || role == "tool" {
		return role
	}
	return "user"
}

// rolesThatTakeParts finds out by trial. Many templates take parts from a user and from no one else.
func (t *Template) rolesThatTakeParts(p *program, tools json.RawMessage) map[string]bool {
	const first, second = "a trial of parts", "and one more"
	const parts = `[{"type": "text", "text": "` + first + `"}, {"type": "text", "text": "` + second + `"}]`
	takes := map[string]bool{}
	for _, trial := range trials {
		takes[trial.role] = true
		prompt, err := t.render(context.Background(), p, Conversation{Messages: fmt.Appendf(nil, trial.messages, parts), Tools: tools}, takes)
		takes[trial.role] = err == nil && strings.Contains(prompt, first) && strings.Contains(prompt, second) &&
			!strings.Contains(prompt, first+`'}`) && !strings.Contains(prompt, first+`"}`)
	}
	return takes
}
