package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
	"github.com/aloft/aloft/internal/text/reply"
)

// block has the members of every kind of content block. Others, such as cache_control and signature, are ignored.
type block struct {
	Type           string
	Text           *string
	Thinking       string
	ID, Name       string
	Input, Content json.RawMessage
	ToolUseID      string `json:"tool_use_id"`
	IsError        bool   `json:"is_error"`

	field string // where it stands in the request
}

// blockTypes has the kinds of block that each role may hold.
var blockTypes = map[string][]string{
	"system":    {"text"},
	"user":      {"text", "tool_result"},
	"assistant": {"text", "thinking", "redacted_thinking", "tool_use"},
}

// readConversation makes a message of each block. The chat joins those of one role again.
func (r *request) readConversation(system, messages json.RawMessage) error {
	if messages == nil {
		return param.Missing("messages")
	}
	var list []json.RawMessage
	instructions, err := readText("system", system)
	if err := cmp.Or(err, param.Read("messages", messages, &list)); err != nil {
		return err
	}
	if len(list) == 0 {
		return param.Invalid("messages", "is empty")
	}
	if instructions != "" {
		r.messages = append(r.messages, engine.Message{Role: "system", Content: instructions})
	}
	for i, text := range list {
		if err := r.readMessage(fmt.Sprintf("messages[%d]", i), text); err != nil {
			return err
		}
	}
	r.findPrefill()
	return nil
}

// findPrefill takes a last message of the assistant's as the start of the answer. An empty one asks for a whole answer.
func (r *request) findPrefill() {
	for _, last := range slices.Backward(r.messages) {
		if last.Role != "assistant" || last.ToolCalls != nil {
			return
		}
		if last.Content != "" || last.Reasoning != "" {
			r.ContinueFinalMessage()
			return
		}
		r.messages = r.messages[:len(r.messages)-1]
	}
}

func (r *request) readMessage(name string, text json.RawMessage) error {
	var given struct {
		Role    string
		Content json.RawMessage
	}
	if err := param.Read(name, text, &given); err != nil {
		return err
	}
	if blockTypes[given.Role] == nil {
		return param.Invalid(name+".role", "must be one of user, assistant, system")
	}
	if param.IsNull(given.Content) {
		return param.Missing(name + ".content")
	}
	blocks, err := readBlocks(name+".content", given.Content, blockTypes[given.Role])
	if err != nil {
		return err
	}
	if len(blocks) == 0 {
		r.messages = append(r.messages, engine.Message{Role: given.Role})
	}
	for _, b := range blocks {
		message, err := b.message(given.Role)
		if err != nil {
			return err
		}
		r.messages = append(r.messages, message)
	}
	return nil
}

func (b *block) message(role string) (m engine.Message, err error) {
	m.Role = role
	switch b.Type {
	case "text":
		m.Content = *b.Text
	case "thinking":
		m.Reasoning = b.Thinking
	case "tool_use":
		switch {
		case b.Name == "":
			return m, param.Missing(b.field + ".name")
		case len(b.Input) == 0 || b.Input[0] != '{':
			return m, serve.Invalid("invalid_type", b.field+".input", "must be an object")
		}
		m.ToolCalls = reply.Wire(reply.Call{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
	case "tool_result":
		m.Role, m.ToolCallID = "tool", b.ToolUseID
		if m.Content, err = readText(b.field+".content", b.Content); b.IsError {
			m.Content = "Error: " + m.Content // chat templates have no other place for this
		}
	}
	return m, err
}

// readBlocks reads a string as one block of text, and a null as no block.
func readBlocks(name string, content json.RawMessage, types []string) ([]block, error) {
	var text string
	var list []json.RawMessage
	switch {
	case param.IsNull(content):
	case json.Unmarshal(content, &text) == nil:
		return []block{{Type: "text", Text: &text}}, nil
	case json.Unmarshal(content, &list) != nil:
		return nil, serve.Invalid("invalid_type", name, "must be a string or an array of blocks")
	}
	blocks := make([]block, len(list))
	for i := range blocks {
		b := &blocks[i]
		b.field = fmt.Sprintf("%s[%d]", name, i)
		switch err := param.Read(b.field, list[i], b); {
		case err != nil:
			return nil, err
		case !slices.Contains(types, b.Type):
			return nil, param.UnsupportedType(b.field, b.Type, types)
		case b.Type == "text" && b.Text == nil:
			return nil, param.Missing(b.field + ".text")
		}
	}
	return blocks, nil
}

func readText(name string, content json.RawMessage) (string, error) {
	blocks, err := readBlocks(name, content, []string{"text"})
	texts := make([]string, len(blocks))
	for i, b := range blocks {
		texts[i] = *b.Text
	}
	return strings.Join(texts, "\n\n"), err
}
