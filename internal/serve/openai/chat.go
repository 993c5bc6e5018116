package openai

import (
	"cmp"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/reply"
)

// chatCompletion is a request to /v1/chat/completions, and the format of its answer.
type chatCompletion struct {
	params
	words    vocabulary
	decoders decoders
}

func (a api) chat(c *serve.Call) error {
	r, conversation := &chatCompletion{params: newParams(), decoders: decoders{}}, newConversation()
	model, err := a.read(c, r.fields().With(conversation.fields()).With(serviceFields()).With(fields{
		"logprobs":     &r.LogProbs,
		"top_logprobs": &r.TopLogProbs,
		"store":        ignored{"false"}, // at OpenAI it only keeps a copy for the dashboard

		"functions":          only{"[]"},
		"function_call":      only{`"none"`, `"auto"`},
		"echo":               only{"false"},
		"modalities":         only{`["text"]`},
		"audio":              only{},
		"prediction":         ignored{},
		"verbosity":          only{`"medium"`},
		"web_search_options": only{},
	}))
	if err != nil {
		return err
	}
	if err := cmp.Or(r.settleCompletion(c, model, 1), within("top_logprobs", &r.TopLogProbs, 0, maxTopLogProbs)); err != nil {
		return err
	}
	if r.TopLogProbs > 0 && !r.LogProbs {
		return invalid("top_logprobs", "needs logprobs to be true")
	}
	conversation.AnswerSchema = string(r.JSONSchema)
	request, err := conversation.request(c.Request.Context(), model, r.encoding(model))
	if err != nil {
		return err
	}
	requests, err := r.requests(model, "messages", request)
	if err != nil {
		return err
	}
	r.words = vocabulary{model.Tokenizer}
	return r.answer(c, model, requests, r)
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatMessage  `json:"delta,omitempty"`
	TokenIDs     []int32       `json:"token_ids,omitempty"`
	LogProbs     *chatLogProbs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type chatMessage struct {
	Role string `json:"role,omitempty"`
	// Content is left out if nil, and null if it holds a nil *string.
	Content   any              `json:"content,omitempty"`
	Reasoning string           `json:"reasoning_content,omitempty"`
	ToolCalls []reply.WireCall `json:"tool_calls,omitempty"`
}

func (*chatCompletion) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (r *chatCompletion) ofPrompt(stream *engine.Stream) any { return r.promptScores(r.words, stream) }

func (r *chatCompletion) whole(p *delta) any {
	choice := r.scored(p)
	choice.Message, choice.FinishReason = &chatMessage{"assistant", p.Text, p.Reasoning, reply.Wire(p.Calls...)}, p.finishReason()
	if p.Text == "" && len(p.Calls) > 0 {
		choice.Message.Content = (*string)(nil)
	}
	return choice
}

// chunks sends the role, the text, each tool call and the finish reason in separate chunks, as OpenAI does.
func (r *chatCompletion) chunks(p *delta) (choices []any) {
	if p.first {
		choices = append(choices, &chatChoice{Index: p.choice, Delta: &chatMessage{Role: "assistant", Content: ""}})
	}
	if p.Text != "" || p.Reasoning != "" || len(p.Tokens) > 0 && (len(p.Calls) == 0 || r.LogProbs) {
		choice := r.scored(p)
		choice.Delta = &chatMessage{Reasoning: p.Reasoning}
		if p.Text != "" || p.Reasoning == "" {
			choice.Delta.Content = p.Text
		}
		choices = append(choices, choice)
	}
	for _, call := range p.Calls {
		part := reply.Wire(call)
		part[0].Index = &call.Index
		choices = append(choices, &chatChoice{Index: p.choice, Delta: &chatMessage{ToolCalls: part}})
	}
	if reason := p.finishReason(); reason != nil {
		choices = append(choices, &chatChoice{Index: p.choice, Delta: &chatMessage{}, FinishReason: reason})
	}
	return choices
}

func (r *chatCompletion) scored(p *delta) *chatChoice {
	choice := &chatChoice{Index: p.choice, TokenIDs: p.tokenIDs}
	if r.LogProbs {
		choice.LogProbs = newChatLogProbs(r.words, r.decoders.run(p))
	}
	return choice
}
