package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
	"github.com/aloft/aloft/internal/text/reply"
)

// Chat is a chat request that another API translates its own request into, so that all share one set of checks,
// defaults and prompts. Its errors name the fields of a chat, until Blame renames them.
type Chat struct {
	params
	conversation *conversation
	tools        []Tool
}

// Tool is a function, with the places where the client's request has it and its schema.
type Tool struct {
	reply.Function
	Field, SchemaField string
}

// NewChat returns a request with no field set.
func NewChat() *Chat { return &Chat{params: newParams(), conversation: newConversation()} }

// Fields returns the table of a chat's fields.
func (c *Chat) Fields() param.Fields { return c.params.fields().With(c.conversation.fields()) }

// SharedFields returns the fields that keep their name and meaning in every API, whether or not its makers have them.
// It refuses the other fields that are known to change an answer.
func (c *Chat) SharedFields() param.Fields {
	return param.Foreign().With(c.samplingFields()).With(c.Fields().Pick("stream", "cache_salt", "priority", "chat_template_kwargs"))
}

// Streams reports whether the client asked for events.
func (c *Chat) Streams() bool { return c.stream }

// SetTools sets the tools, and which of them the reply may call.
func (c *Chat) SetTools(tools []Tool, choice reply.Choice) (err error) {
	wire := make([]reply.WireTool, len(tools))
	for i, tool := range tools {
		wire[i] = tool.Wire()
	}
	c.tools, c.conversation.Choice, c.conversation.parallel = tools, choice, !choice.Single
	c.conversation.Tools, err = json.Marshal(wire)
	return err
}

// SetTextFormat reads the format of the answer from the field name: text, json_object, or json_schema with a schema.
func (c *Chat) SetTextFormat(name string, format json.RawMessage) error {
	return c.unwrapGuide(name, format, readTextFormat)
}

// SetReasoning sets reasoning_effort and thinking_token_budget.
func (c *Chat) SetReasoning(effort string, budget *int) {
	c.conversation.Effort, c.conversation.ThinkingBudget = effort, budget
}

// ContinueFinalMessage makes the reply continue the last message.
func (c *Chat) ContinueFinalMessage() { c.conversation.ContinueFinalMessage = true }

// Prompt checks the settings, and returns a request that has only the prompt of messages. It may be called again.
func (c *Chat) Prompt(ctx context.Context, model *serve.Model, messages []engine.Message, how engine.Encoding) (engine.Request, error) {
	if err := c.settle(model, 1); err != nil {
		return engine.Request{}, err
	}
	turns := joinTurns(messages)
	request, err := c.render(ctx, model, turns, how)
	if err == nil || serve.AsError(err).Code != "invalid_value" || len(turns) == 0 || !slices.ContainsFunc(turns[1:], isSystem) {
		return request, err
	}
	// Coding agents add instructions as a conversation goes on, and many templates take a system message only as the
	// first. As the user's, the instructions keep their place, and the cached prefix stays valid.
	for i := 1; i < len(turns); i++ {
		if isSystem(turns[i]) {
			turns[i].Role = "user"
		}
	}
	return c.render(ctx, model, joinTurns(turns), how)
}

func isSystem(m engine.Message) bool { return m.Role == "system" }

func (c *Chat) render(ctx context.Context, model *serve.Model, turns []engine.Message, how engine.Encoding) (engine.Request, error) {
	text, err := json.Marshal(turns)
	if err != nil {
		return engine.Request{}, err
	}
	c.conversation.Messages, c.conversation.AnswerSchema = text, string(c.JSONSchema)
	return c.conversation.request(ctx, model, how)
}

// FitOutput lowers max_tokens to the room that a prompt leaves in the context, and reports whether that was less.
func (c *Chat) FitOutput(model *serve.Model, request engine.Request) (lowered bool) {
	room := max(model.Info.MaxSeqLen-len(request.Prompt), 1)
	if lowered = valueOr(c.maxTokens, 0) > room; lowered {
		c.maxTokens = &room
	}
	return lowered
}

// Generate adds the settings to the result of Prompt, and submits it.
func (c *Chat) Generate(call *serve.Call, model *serve.Model, request engine.Request) (*serve.Generation, error) {
	requests, err := c.requests(model, "messages", request)
	if err != nil {
		return nil, err
	}
	generation, err := call.Generate(model, requests...)
	return generation, c.blameGuide(err)
}

// Blame makes an error of Prompt or Generate name the field of the client's request. names has the fields of a chat that
// the client knows by other names.
func (c *Chat) Blame(err error, names map[string]string) error {
	return param.Rename(err, func(field string) string {
		for i, tool := range c.tools {
			if rest, found := strings.CutPrefix(field, fmt.Sprintf("tools[%d].function", i)); found {
				if inSchema, found := strings.CutPrefix(rest, ".parameters"); found {
					return tool.SchemaField + inSchema
				}
				return tool.Field + rest
			}
		}
		if strings.HasPrefix(field, "messages") { // whose indexes are not the client's
			field = "messages"
		}
		return cmp.Or(names[field], field)
	})
}

// joinTurns merges consecutive messages of one role, except tool results, since many templates need roles to alternate.
func joinTurns(messages []engine.Message) []engine.Message {
	turns := []engine.Message{}
	for len(messages) > 0 {
		turn, length := messages[0], 1
		turn.ToolCalls = slices.Clip(turn.ToolCalls)
		for turn.Role != "tool" && length < len(messages) && messages[length].Role == turn.Role {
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
