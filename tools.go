package aloft

import (
	"context"
	"encoding/json"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/text/reply"
)

// Tool is a function that the model may call. The caller runs it, and adds the result to the messages.
type Tool struct {
	Name, Description string
	// Parameters is the JSON Schema of an object. Nil means no arguments.
	Parameters json.RawMessage
	// Strict refuses a request whose Parameters cannot be enforced, even when the model is free not to call.
	Strict bool
}

// ToolChoice says which calls the model may make. The arguments of a required call are constrained to the
// tool's Parameters.
type ToolChoice struct {
	// Mode is "auto", "none" or "required". Empty is "auto", or with a Name, "required".
	Mode string
	// Name asks for exactly one call, of this tool.
	Name string
	// Single ends the output with its first call.
	Single bool
}

// ToolCall is a call of a [Tool]. In [Model.Generate] it comes in parts that share an Index: the
// first has the ID and the Name, and their Arguments are to be concatenated.
type ToolCall struct {
	Index    int
	ID, Name string
	// Arguments is a JSON object as the model wrote it. It is valid unless the reply was cut short in it.
	Arguments string
}

func (r *Request) chat(ctx context.Context, e *engine.Engine) (engine.Request, error) {
	conversation, err := engine.NewConversation(convert(r.Messages, Message.internal))
	if err != nil {
		return engine.Request{}, &RequestError{Field: "messages", Message: err.Error()}
	}
	conversation.Choice, conversation.AnswerSchema = reply.Choice(r.ToolChoice), r.Guide.JSONSchema
	conversation.Effort, conversation.ThinkingBudget = r.ReasoningEffort, r.ThinkingBudget
	if conversation.Tools, err = json.Marshal(convert(r.Tools, Tool.definition)); err != nil {
		return engine.Request{}, &RequestError{Field: "tools", Message: "a tool's Parameters are not JSON: " + err.Error()}
	}
	if conversation.Args, err = json.Marshal(r.TemplateArgs); err != nil {
		return engine.Request{}, &RequestError{Field: "chat_template_kwargs", Message: "TemplateArgs: " + err.Error()}
	}
	return e.ChatRequest(ctx, conversation, e.WithinContext(false))
}

func (m Message) internal() engine.Message {
	calls := convert(m.ToolCalls, func(call ToolCall) reply.Call { return reply.Call(call) })
	return engine.Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, ToolCalls: reply.Wire(calls...), ToolCallID: m.ToolCallID}
}

func (t Tool) definition() reply.WireTool { return reply.Function(t).Wire() }
