package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/text/chat/jinja"
)

// parseMessages returns the messages in the form that the template is given.
func parseMessages(data json.RawMessage, forms contentForms) (*jinja.List, error) {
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
		if err := forms.fit(message); err != nil {
			return nil, fmt.Errorf("messages[%d].%w", i, err)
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
