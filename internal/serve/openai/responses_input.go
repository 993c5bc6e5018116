package openai

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/reply"
)

// inputItem has the members of every kind of item. Others that an earlier response added, such as status, are ignored.
type inputItem struct {
	Type, ID, Role   string
	Content, Output  json.RawMessage
	CallID           string `json:"call_id"`
	Namespace, Name  string
	Arguments, Input string
}

// readConversation returns the instructions, the previous response's conversation and the input as a chat's messages.
func (r *responseRequest) readConversation(c *serve.Call, stored *responseStore) (messages []engine.Message, err error) {
	if r.echo.Previous != nil {
		previous := stored.response(c.Key, *r.echo.Previous)
		if previous == nil {
			return nil, serve.Invalid("previous_response_not_found", "previous_response_id", "%s", stored.whyMissing(*r.echo.Previous))
		}
		r.items = slices.Clone(previous.items)
	}
	earlier := len(r.items)
	if err := r.readInput(c, stored); err != nil {
		return nil, err
	}
	if valueOr(r.echo.Instructions, "") != "" {
		messages = append(messages, engine.Message{Role: "system", Content: *r.echo.Instructions})
	}
	bytes := 0
	for i, item := range r.items {
		if bytes += len(item.text); bytes > serve.MaxBodyBytes {
			return nil, invalid("input", "is longer than the limit of %d MiB, with the stored items that it continues", serve.MaxBodyBytes>>20)
		}
		if i < earlier || item.id != "" { // the rest was charged as a part of the body
			if err := c.ChargeJSON(item.text); err != nil {
				return nil, err
			}
		}
		message, err := readItem(fmt.Sprintf("input[%d]", i-earlier), item.text)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	return messages, nil
}

// readInput appends the input to the items, with each reference replaced by the stored item that it names.
func (r *responseRequest) readInput(c *serve.Call, stored *responseStore) error {
	var texts []json.RawMessage
	switch {
	case r.input == nil && r.echo.Previous != nil:
	case r.input == nil:
		return missing("input")
	case r.input[0] == '"':
		texts = append(texts, fmt.Appendf(nil, `{"role": "user", "content": %s}`, r.input))
	case json.Unmarshal(r.input, &texts) != nil:
		return serve.Invalid("invalid_type", "input", "must be a string or an array of items")
	}
	for i, text := range texts {
		var given struct{ Type, ID, Role string }
		if err := decode(fmt.Sprintf("input[%d]", i), text, &given); err != nil {
			return err
		}
		item := &storedItem{text: text}
		if given.Type == "item_reference" || given.Type == "" && given.Role == "" && given.ID != "" {
			if item = stored.item(c.Key, given.ID); item == nil {
				return serve.Invalid("item_not_found", fmt.Sprintf("input[%d].id", i), "%s", stored.whyMissing(given.ID))
			}
		}
		r.items = append(r.items, item)
	}
	return nil
}

func readItem(name string, text json.RawMessage) (m engine.Message, err error) {
	var item inputItem
	if err := decode(name, text, &item); err != nil {
		return m, err
	}
	m.Role = "assistant"
	switch item.Type {
	case "", "message":
		if !slices.Contains([]string{"system", "developer", "user", "assistant"}, item.Role) {
			return m, invalid(name+".role", "must be one of system, developer, user, assistant")
		}
		m.Role = strings.Replace(item.Role, "developer", "system", 1)
		m.Content, err = readText(name+".content", item.Content, "input_text", "output_text")
	case "reasoning":
		if !isNull(item.Content) {
			m.Reasoning, err = readText(name+".content", item.Content, "reasoning_text")
		}
	case "function_call", "custom_tool_call":
		if item.Name == "" {
			return m, missing(name + ".name")
		}
		if item.Type == "custom_tool_call" {
			item.Arguments = wrapInput(item.Input)
		}
		m.ToolCalls = reply.Wire(reply.Call{ID: item.CallID, Name: qualified(item.Namespace, item.Name), Arguments: item.Arguments})
	case "function_call_output", "custom_tool_call_output":
		m.Role, m.ToolCallID = "tool", item.CallID
		m.Content, err = readText(name+".output", item.Output, "input_text")
	default:
		err = unsupportedType(name, item.Type, []string{
			"message", "reasoning", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "item_reference",
		})
	}
	return m, err
}
