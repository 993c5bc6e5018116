package openai

import (
	"cmp"

	"github.com/aloft/aloft/internal/serve"
)

// chatCompletion is a request to /v1/chat/completions, and the format of its answer.
type chatCompletion struct {
	params
	words vocabulary
}

func (a api) chat(c *serve.Call) error {
	r, conversation := &chatCompletion{params: newParams()}, newConversation()
	model, err := a.read(c, r.fields().with(conversation.fields()).with(fields{
		"logprobs":     &r.LogProbs,
		"top_logprobs": &r.TopLogProbs,

		// Labels, which change no answer.
		"metadata":          new(map[string]string),
		"safety_identifier": new(string),
		"prompt_cache_key":  new(string),

		"tool_choice":            only{`"none"`, `"auto"`},
		"parallel_tool_calls":    only{"true", "false"},
		"functions":              only{"[]"},
		"function_call":          only{`"none"`, `"auto"`},
		"store":                  only{"false"},
		"echo":                   only{"false"},
		"service_tier":           only{`"auto"`, `"default"`},
		"modalities":             only{`["text"]`},
		"audio":                  only{},
		"moderation":             only{},
		"prompt_cache_options":   only{},
		"prediction":             only{},
		"prompt_cache_retention": only{`"in-memory"`, `"in_memory"`},
		"reasoning_effort":       only{},
		"verbosity":              only{},
		"web_search_options":     only{},
	}))
	if err != nil {
		return err
	}
	if err := cmp.Or(r.settle(model, 1), within("top_logprobs", &r.TopLogProbs, 0, maxTopLogProbs)); err != nil {
		return err
	}
	if r.TopLogProbs > 0 && !r.LogProbs {
		return invalid("top_logprobs", "needs logprobs to be true")
	}
	prompt, err := conversation.encode(model, r.addSpecial)
	if err != nil {
		return err
	}
	requests, err := r.requests(model, "messages", prompt)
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
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

func (*chatCompletion) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (r *chatCompletion) whole(p *piece) any {
	choice := r.scored(p)
	choice.Message, choice.FinishReason = &chatMessage{"assistant", &p.Text}, p.finishReason()
	return choice
}

// chunks gives the role, the content and the finish a chunk each, as OpenAI does.
func (r *chatCompletion) chunks(p *piece) (choices []any) {
	if p.first {
		choices = append(choices, &chatChoice{Index: p.choice, Delta: &chatMessage{"assistant", new("")}})
	}
	if len(p.Tokens) > 0 || p.Text != "" {
		choice := r.scored(p)
		choice.Delta = &chatMessage{Content: &p.Text}
		choices = append(choices, choice)
	}
	if reason := p.finishReason(); reason != nil {
		choices = append(choices, &chatChoice{Index: p.choice, Delta: &chatMessage{}, FinishReason: reason})
	}
	return choices
}

func (r *chatCompletion) scored(p *piece) *chatChoice {
	choice := &chatChoice{Index: p.choice, TokenIDs: p.tokenIDs}
	if r.LogProbs {
		choice.LogProbs = newChatLogProbs(r.words, p.Scores)
	}
	return choice
}
