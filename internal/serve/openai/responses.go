package openai

import (
	"cmp"
	"encoding/json"
	"slices"

	option "github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
)

// responseRequest is a request to /v1/responses.
type responseRequest struct {
	*Chat
	input json.RawMessage
	store *bool
	// include names optional parts of the output. Most belong to hosted tools, so there is nothing to add for them.
	include []string
	echo    responseEcho
	offered toolSet
	// items is the conversation: that of the previous response, and then the input.
	items []*storedItem
}

// responseEcho is what a response repeats of its request.
type responseEcho struct {
	Instructions    *string           `json:"instructions"`
	Previous        *string           `json:"previous_response_id"`
	Tools           json.RawMessage   `json:"tools"`
	ToolChoice      json.RawMessage   `json:"tool_choice"`
	Parallel        bool              `json:"parallel_tool_calls"`
	Text            json.RawMessage   `json:"text"`
	Temperature     *float64          `json:"temperature"`
	TopP            *float64          `json:"top_p"`
	MaxOutputTokens *int              `json:"max_output_tokens"`
	Truncation      string            `json:"truncation"`
	Metadata        map[string]string `json:"metadata"`
	Store           bool              `json:"store"`
}

// responseNames has the names that this API gives to a chat's fields.
var responseNames = map[string]string{"messages": "input", "max_tokens": "max_output_tokens", "reasoning_effort": "reasoning.effort"}

func (a api) responses(c *serve.Call) error {
	r := &responseRequest{Chat: NewChat(), echo: responseEcho{
		Tools: []byte("[]"), ToolChoice: []byte(`"auto"`), Parallel: true, Text: []byte(`{"format":{"type":"text"}}`),
		Truncation: "disabled", Metadata: map[string]string{},
	}}
	model, err := a.read(c, r.fields())
	if err != nil {
		return err
	}
	if err := r.readOptions(c, a.stored); err != nil {
		return err
	}
	messages, err := r.readConversation(c, a.stored)
	if err != nil {
		return err
	}
	generation, err := r.generate(c, model, messages)
	if err != nil {
		return r.Blame(err, responseNames)
	}
	w := newResponseWriter(c, generation, model.Name, r, a.stored)
	if r.stream {
		return w.sendEvents()
	}
	return w.sendWhole()
}

func (r *responseRequest) fields() fields {
	return r.SharedFields().With(r.Fields().Pick("user", "stop", "thinking_token_budget")).With(serviceFields()).With(fields{
		"input":                &r.input,
		"instructions":         &r.echo.Instructions,
		"previous_response_id": &r.echo.Previous,
		"store":                &r.store,
		"truncation":           &r.echo.Truncation,
		"max_output_tokens":    &r.maxTokens,
		"tools":                &r.echo.Tools,
		"tool_choice":          &r.echo.ToolChoice,
		"parallel_tool_calls":  &r.echo.Parallel,
		"text":                 &r.echo.Text,
		"metadata":             &r.echo.Metadata,

		// Clients set these to get reasoning that they can send back. They get it whole and unencrypted.
		"include":   &r.include,
		"reasoning": fields{"summary": new(string), "generate_summary": new(string), "effort": &r.conversation.Effort},

		"max_tool_calls": new(int), // it limits only hosted tools

		"reasoning_effort":   only{},
		"conversation":       only{},
		"prompt":             only{},
		"background":         only{"false"},
		"background_options": only{},
		"storage_routing":    ignored{},
		"context_management": only{"[]"},
		"top_logprobs":       only{"0"},
		"stream_options":     fields{"include_obfuscation": ignored{"false"}},
		"access_programs":    ignored{},
		"image":              only{},
	})
}

func (r *responseRequest) readOptions(c *serve.Call, stored *responseStore) error {
	r.echo.Temperature, r.echo.TopP, r.echo.MaxOutputTokens = r.Temperature, r.TopP, r.maxTokens
	if r.echo.Store = valueOr(r.store, stored.ttl > 0); r.echo.Store && stored.ttl == 0 {
		return serve.Invalid("unsupported_value", "store", "is supported only as false, since the server's %v is 0", option.ResponseTTL)
	}
	if r.echo.Truncation != "auto" && r.echo.Truncation != "disabled" {
		return invalid("truncation", "must be auto or disabled")
	}
	if slices.Contains(r.include, "message.output_text.logprobs") {
		return serve.Invalid("unsupported_value", "include", "has message.output_text.logprobs, which only a chat completion returns")
	}
	if err := r.offered.read(c, r.echo.Tools); err != nil {
		return err
	}
	choice, err := r.offered.choose(r.echo.ToolChoice)
	choice.Single = !r.echo.Parallel
	var format json.RawMessage
	return cmp.Or(
		err,
		r.SetTools(r.offered.functions(), choice),
		param.Reader{Call: c}.Read("text", r.echo.Text, fields{"format": &format, "verbosity": ignored{`"medium"`}}),
		r.SetTextFormat("text.format", format),
	)
}

func (r *responseRequest) generate(c *serve.Call, model *serve.Model, messages []engine.Message) (*serve.Generation, error) {
	render := func(messages []engine.Message) (engine.Request, error) {
		return r.Prompt(c.Request.Context(), model, messages, model.WithinContext(false))
	}
	if r.echo.Truncation == "auto" {
		render = truncating(render, promptRoom(model.Info.MaxSeqLen, r.maxTokens))
	}
	request, err := render(messages)
	if err != nil {
		return nil, err
	}
	return r.Generate(c, model, request)
}
