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

// inputItem has the members of every kind of item. Members that an earlier response added, such as id and status,
// are ignored.
type inputItem struct {
	Type, Role      string
	Content, Output json.RawMessage
	CallID          string `json:"call_id"`
	Name, Arguments string
}

// readInput turns a response's input into the messages of a chat.
func readInput(instructions *string, input json.RawMessage) (messages []engine.Message, err error) {
	var items []json.RawMessage
	switch {
	case input == nil:
		return nil, missing("input")
	case input[0] == '"':
		items = append(items, fmt.Appendf(nil, `{"role": "user", "content": %s}`, input))
	case json.Unmarshal(input, &items) != nil:
		return nil, serve.Invalid("invalid_type", "input", "must be a string or an array of items")
	}
	if valueOr(instructions, "") != "" {
		messages = append(messages, engine.Message{Role: "system", Content: *instructions})
	}
	for i, text := range items {
		var item inputItem
		name := fmt.Sprintf("input[%d]", i)
		if err := store(name, text, &item); err != nil {
			return nil, err
		}
		message, err := item.message(name)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	return joinTurns(messages), nil
}

func (item *inputItem) message(name string) (m engine.Message, err error) {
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
	case "function_call":
		if item.Name == "" {
			return m, missing(name + ".name")
		}
		m.ToolCalls = reply.Wire(reply.Call{ID: item.CallID, Name: item.Name, Arguments: item.Arguments})
	case "function_call_output":
		m.Role, m.ToolCallID = "tool", item.CallID
		m.Content, err = readText(name+".output", item.Output, "input_text")
	default:
		err = unsupportedType(name, item.Type, []string{"message", "reasoning", "function_call", "function_call_output"})
	}
	return m, err
}

// joinTurns merges consecutive assistant items into one message, and likewise consecutive system items.
func joinTurns(messages []engine.Message) (turns []engine.Message) {
	for len(messages) > 0 {
		turn, length := messages[0], 1
		for joins := turn.Role == "assistant" || turn.Role == "system"; joins && length < len(messages) && messages[length].Role == turn.Role; {
			turn.ToolCalls = append(turn.ToolCalls, messages[length].ToolCalls...)
			length++
		}
		turn.Content = paragraphs(messages[:length], func(m engine.Message) string { return m.Content })
		turn.Reasoning = paragraphs(messages[:length], func(m engine.Message) string { return m.Reasoning })
		turns, messages = append(turns, turn), messages[length:]
	}
	return turns
}

func paragraphs(messages []engine.Message, textOf func(engine.Message) string) string {
	var texts []string
	for _, message := range messages {
		if text := textOf(message); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n\n")
}

// readTools converts tools to the chat API's nested form, which chat templates expect.
func readTools(text json.RawMessage) (json.RawMessage, error) {
	var list []json.RawMessage
	if err := store("tools", text, &list); err != nil {
		return nil, err
	}
	tools := make([]reply.WireTool, len(list))
	for i, definition := range list {
		var f reply.Function
		_, err := storeByType(fmt.Sprintf("tools[%d]", i), definition, map[string]fields{"function": {
			"name": &f.Name, "description": &f.Description, "parameters": &f.Parameters, "strict": &f.Strict,
			"defer_loading": only{"false"}, "async": only{"false"}, "allowed_callers": only{`["direct"]`}, "output_schema": only{},
		}})
		if err != nil {
			return nil, err
		}
		tools[i] = f.Wire()
	}
	return json.Marshal(tools)
}
