package openai

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/chat"
	"github.com/aloft/aloft/internal/serve"
)

var roles = []string{"system", "developer", "user", "assistant", "tool", "function"}

// conversation is the part of a request that the chat template reads.
type conversation struct{ chat.Conversation }

func newConversation() *conversation {
	return &conversation{chat.Conversation{AddGenerationPrompt: true}}
}

func (c *conversation) fields() fields {
	return fields{
		"messages":              &c.Messages,
		"chat_template_kwargs":  &c.Args,
		"add_generation_prompt": &c.AddGenerationPrompt,
		"chat_template":         only{}, // a template is a program
		"documents":             only{"[]"},
		"tools":                 only{"[]"},
	}
}

func (c *conversation) encode(model *serve.Model, addSpecial bool) ([]int32, error) {
	if c.Messages == nil {
		return nil, missing("messages")
	}
	if err := c.prepareMessages(); err != nil {
		return nil, err
	}
	text, err := model.RenderChat(c.Conversation)
	if err != nil {
		return nil, invalid("messages", "cannot be used: %v", err)
	}
	prompt, err := model.Encode(text, addSpecial)
	if err != nil {
		return nil, invalid("messages", "cannot be used: %v", err)
	}
	return prompt, nil
}

// prepareMessages refuses what a template would drop or misprint, and gives OpenAI's developer the
// name that templates know, system.
func (c *conversation) prepareMessages() error {
	var messages []json.RawMessage
	if err := store("messages", c.Messages, &messages); err != nil {
		return err
	}
	if len(messages) == 0 {
		return invalid("messages", "is empty")
	}
	for i, text := range messages {
		var message map[string]json.RawMessage
		var role string
		name := fmt.Sprintf("messages[%d]", i)
		if err := store(name, text, &message); err != nil {
			return err
		}
		if json.Unmarshal(message["role"], &role) != nil || !slices.Contains(roles, role) {
			return invalid(name+".role", "must be one of %s", strings.Join(roles, ", "))
		}
		if err := checkContent(name+".content", message); err != nil {
			return err
		}
		if role == "developer" {
			message["role"] = json.RawMessage(`"system"`)
			messages[i], _ = json.Marshal(message) // it was JSON a moment ago
		}
	}
	var err error
	c.Messages, err = json.Marshal(messages)
	return err
}

func checkContent(name string, message map[string]json.RawMessage) error {
	given := func(key string) bool { return message[key] != nil && string(message[key]) != "null" }
	switch {
	case !given("content") && (given("tool_calls") || given("function_call")):
		return nil
	case !given("content"):
		return missing(name)
	case message["content"][0] == '"':
		return nil
	}
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(message["content"], &parts) != nil {
		return serve.Invalid("invalid_type", name, "must be a string or an array of parts")
	}
	for i, part := range parts {
		if part.Type != "text" {
			return serve.Invalid("unsupported_value", fmt.Sprintf("%s[%d].type", name, i), `is %.64q, and only "text" is supported`, part.Type)
		}
		if part.Text == nil {
			return missing(fmt.Sprintf("%s[%d].text", name, i))
		}
	}
	return nil
}
