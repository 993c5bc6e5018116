package openai

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/reply"
)

var roles = []string{"system", "developer", "user", "assistant", "tool"}

// conversation is the part of a request that the chat template reads.
type conversation struct {
	reply.Conversation
	parallel bool
	// generationPrompt is add_generation_prompt if the request has it.
	generationPrompt *bool
}

func newConversation() *conversation {
	return &conversation{parallel: true}
}

func (c *conversation) fields() fields {
	return fields{
		"messages":               &c.Messages,
		"tools":                  &c.Tools,
		"tool_choice":            &c.Choice,
		"parallel_tool_calls":    &c.parallel,
		"reasoning_effort":       &c.Effort,
		"thinking_token_budget":  &c.ThinkingBudget,
		"chat_template_kwargs":   &c.Args,
		"add_generation_prompt":  &c.generationPrompt,
		"continue_final_message": &c.ContinueFinalMessage,
		"chat_template":          only{}, // a template is a program
		"documents":              &c.Documents,
	}
}

// request returns the engine's request, with no settings yet.
func (c *conversation) request(ctx context.Context, model *serve.Model, how engine.Encoding) (engine.Request, error) {
	if err := c.prepareMessages(); err != nil {
		return engine.Request{}, err
	}
	if c.AddGenerationPrompt = valueOr(c.generationPrompt, !c.ContinueFinalMessage); c.AddGenerationPrompt && c.ContinueFinalMessage {
		return engine.Request{}, invalid("continue_final_message", "cannot be used with add_generation_prompt, which starts a new message")
	}
	if c.Documents != nil {
		if err := decode("documents", c.Documents, new([]struct{})); err != nil {
			return engine.Request{}, err
		}
	}
	c.Choice.Single = !c.parallel
	return model.ChatRequest(ctx, c.Conversation, how)
}

// prepareMessages refuses what a template would drop or misprint, and renames OpenAI's role developer to system,
// which templates know.
func (c *conversation) prepareMessages() error {
	if c.Messages == nil {
		return missing("messages")
	}
	var messages []json.RawMessage
	if err := decode("messages", c.Messages, &messages); err != nil {
		return err
	}
	if len(messages) == 0 {
		return invalid("messages", "is empty")
	}
	for i, text := range messages {
		var message map[string]json.RawMessage
		var role string
		name := fmt.Sprintf("messages[%d]", i)
		if err := decode(name, text, &message); err != nil {
			return err
		}
		if json.Unmarshal(message["role"], &role) != nil || !slices.Contains(roles, role) {
			return invalid(name+".role", "must be one of %s", strings.Join(roles, ", "))
		}
		if err := checkContent(name+".content", role, message["content"]); err != nil {
			return err
		}
		if !isNull(message["function_call"]) {
			return serve.Invalid("unsupported_parameter", name+".function_call", "is not supported; use tool_calls")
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

func checkContent(name, role string, content json.RawMessage) error {
	if role == "assistant" && isNull(content) { // the message may hold only tool calls or reasoning
		return nil
	}
	_, err := readText(name, content, "text")
	return err
}

// readText reads a string, or joins an array of parts that have one of the types.
func readText(name string, content json.RawMessage, types ...string) (text string, err error) {
	if isNull(content) {
		return "", missing(name)
	}
	if json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(content, &parts) != nil {
		return "", serve.Invalid("invalid_type", name, "must be a string or an array of parts")
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		if !slices.Contains(types, part.Type) {
			return "", unsupportedType(fmt.Sprintf("%s[%d]", name, i), part.Type, types)
		}
		if part.Text == nil {
			return "", missing(fmt.Sprintf("%s[%d].text", name, i))
		}
		texts[i] = *part.Text
	}
	return strings.Join(texts, "\n"), nil
}
