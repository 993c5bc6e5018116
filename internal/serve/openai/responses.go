package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
)

// responseRequest is a request to /v1/responses. Nothing is stored, so it holds the whole conversation.
type responseRequest struct {
	params
	conversation *conversation
	input        json.RawMessage
	echo         responseEcho
}

// responseEcho is what a response repeats of its request.
type responseEcho struct {
	Instructions    *string           `json:"instructions"`
	Tools           json.RawMessage   `json:"tools"`
	ToolChoice      json.RawMessage   `json:"tool_choice"`
	Parallel        bool              `json:"parallel_tool_calls"`
	Text            json.RawMessage   `json:"text"`
	Temperature     *float64          `json:"temperature"`
	TopP            *float64          `json:"top_p"`
	MaxOutputTokens *int              `json:"max_output_tokens"`
	Metadata        map[string]string `json:"metadata"`
	Store           bool              `json:"store"`
}

func (a api) responses(c *serve.Call) error {
	r := &responseRequest{params: newParams(), conversation: newConversation()}
	r.echo = responseEcho{Tools: []byte("[]"), ToolChoice: []byte(`"auto"`), Text: []byte(`{"format":{"type":"text"}}`), Metadata: map[string]string{}}
	model, err := a.read(c, r.fields())
	if err != nil {
		return err
	}
	request, err := r.request(c.Request.Context(), model)
	if err != nil {
		return inTermsOfResponses(err)
	}
	generation, err := c.Generate(model, request...)
	if err != nil {
		return inTermsOfResponses(r.blameGuide(err))
	}
	r.echo.Temperature, r.echo.TopP, r.echo.MaxOutputTokens, r.echo.Parallel = r.Temperature, r.TopP, r.maxTokens, r.conversation.parallel
	w := newResponseWriter(c, generation, model.Name, r.echo)
	if r.stream {
		return w.sendEvents()
	}
	return w.sendWhole()
}

func (r *responseRequest) fields() fields {
	shared := r.params.fields().With(r.conversation.fields()).Pick(
		"temperature", "top_p", "stream", "user", "parallel_tool_calls",
		// OpenAI has none of these here.
		"seed", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias",
		"stop", "cache_salt", "priority", "chat_template_kwargs",
	)
	return param.Foreign().With(shared).With(serviceFields()).With(fields{
		"input":             &r.input,
		"instructions":      &r.echo.Instructions,
		"max_output_tokens": &r.maxTokens,
		"tools":             &r.echo.Tools,
		"tool_choice":       &r.echo.ToolChoice,
		"text":              &r.echo.Text,
		"metadata":          &r.echo.Metadata,

		// Clients set these to get reasoning that they can send back. They get it unencrypted.
		"include":   only{"[]", `["reasoning.encrypted_content"]`},
		"reasoning": fields{"summary": only{`"auto"`}, "effort": only{}},

		"previous_response_id": only{},
		"conversation":         only{},
		"prompt":               only{},
		"background":           only{"false"},
		"background_options":   only{},
		"storage_routing":      only{},
		"context_management":   only{"[]"},
		"truncation":           only{`"disabled"`},
		"max_tool_calls":       only{},
		"top_logprobs":         only{"0"},
		"stream_options":       fields{"include_obfuscation": only{"false"}},
		"access_programs":      only{},
		"image":                only{},
	})
}

func (r *responseRequest) request(ctx context.Context, model *serve.Model) ([]engine.Request, error) {
	messages, err := readInput(r.echo.Instructions, r.input)
	if err != nil {
		return nil, err
	}
	c := r.conversation
	if c.Messages, err = json.Marshal(messages); err != nil {
		return nil, err
	}
	if c.Tools, err = readTools(r.echo.Tools); err != nil {
		return nil, err
	}
	var format json.RawMessage
	if err := cmp.Or(
		store("tool_choice", r.echo.ToolChoice, &c.Choice),
		store("text", r.echo.Text, fields{"format": &format, "verbosity": only{`"medium"`}}),
		r.unwrapGuide("text.format", format, readTextFormat),
		r.settle(model, 1),
	); err != nil {
		return nil, err
	}
	request, err := c.request(ctx, model, r.encoding(model))
	if err != nil {
		return nil, err
	}
	return r.requests(model, "input", request)
}

var responsesTerms = strings.NewReplacer("messages", "input", "max_tokens", "max_output_tokens", "].function", "]")

// inTermsOfResponses replaces the chat API's field name in an error with that of the Responses API.
func inTermsOfResponses(err error) error {
	refusal := *serve.AsError(err)
	if refusal.Code == "invalid_value" || refusal.Code == "context_length_exceeded" {
		field := responsesTerms.Replace(refusal.Field)
		refusal.Field, refusal.Message = field, field+strings.TrimPrefix(refusal.Message, refusal.Field)
	}
	return &refusal
}
