package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/text/reply"
)

var errNoTemplate = errors.New("the model has no chat template, so it takes a prompt and not messages")

// HasChatTemplate reports whether the model was made for conversations.
func (t *Text) HasChatTemplate() bool { return t.format != nil || t.templateErr != nil }

// ChatRequest returns a request for the next turn of a conversation; the caller adds the settings. The
// template writes any BOS itself, so AddSpecial is rarely wanted. It returns the same errors as Tokenize.
func (t *Text) ChatRequest(ctx context.Context, conversation reply.Conversation, how Encoding) (Request, error) {
	if t.format == nil {
		return Request{}, invalid.Field("messages", "cannot be used: %v", cmp.Or(t.templateErr, errNoTemplate))
	}
	text, plan, err := t.render(ctx, conversation)
	if err != nil {
		return Request{}, err
	}
	prompt, err := t.Tokenize(ctx, "messages", text, how)
	return Request{Prompt: prompt, Reply: plan, isChat: !conversation.ContinueFinalMessage}, err
}

func (t *Text) render(ctx context.Context, conversation reply.Conversation) (string, reply.Plan, error) {
	ctx, release := WithAccount(ctx)
	defer release()
	refund, err := borrow(ctx, "messages", renderCopies*(len(conversation.Messages)+len(conversation.Tools)+len(conversation.Documents)+len(conversation.Args)))
	if err != nil {
		return "", reply.Plan{}, err
	}
	defer refund()
	text, plan, err := t.format.Prepare(ctx, conversation)
	var ofTemplate *invalid.FieldError
	switch refusal, refused := errors.AsType[*reply.Error](err); {
	case refused && ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, budget.ErrFull):
		err = budget.ErrFull
	case errors.As(err, &ofTemplate):
		err = ofTemplate
	case refused:
		err = invalid.Field(refusal.Field, "%s", refusal.Problem)
	}
	return text, plan, err
}

// Message is one turn of a conversation.
type Message struct {
	Role       string           `json:"role"`
	Content    string           `json:"content"`
	Reasoning  string           `json:"reasoning_content,omitempty"`
	ToolCalls  []reply.WireCall `json:"tool_calls,omitempty"`
	ToolCallID string           `json:"tool_call_id,omitempty"`
}

// NewConversation returns a conversation that asks for the assistant's turn after messages.
func NewConversation(messages []Message) (c reply.Conversation, err error) {
	for _, m := range messages {
		valid := utf8.ValidString(m.Content) && utf8.ValidString(m.Reasoning)
		for _, call := range m.ToolCalls {
			valid = valid && utf8.ValidString(call.Function.Arguments)
		}
		if !valid { // JSON encoding would silently replace the bytes
			return c, errors.New("the text is not valid UTF-8")
		}
	}
	c.Messages, err = json.Marshal(messages)
	c.AddGenerationPrompt = true
	return c, err
}

// MessagesRequest is ChatRequest for a conversation without tools.
func (e *Engine) MessagesRequest(ctx context.Context, messages []Message) (Request, error) {
	conversation, err := NewConversation(messages)
	if err != nil {
		return Request{}, err
	}
	return e.ChatRequest(ctx, conversation, e.WithinContext(false))
}

// PromptRequest wraps text in a user message. If raw is set or the model has no chat template, it uses text
// as the prompt.
func (e *Engine) PromptRequest(ctx context.Context, text string, raw bool) (Request, error) {
	if raw || !e.HasChatTemplate() {
		prompt, err := e.Tokenize(ctx, "prompt", text, e.WithinContext(true))
		return Request{Prompt: prompt}, err
	}
	return e.MessagesRequest(ctx, []Message{{Role: "user", Content: text}})
}
