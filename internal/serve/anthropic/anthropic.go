// Package anthropic speaks Anthropic's Messages API. It translates a request to a chat of package openai, and the
// reply to content blocks.
package anthropic

import (
	"cmp"
	"net/http"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

type object = map[string]any

// Mount adds the routes to a server.
func Mount(server *serve.Server) {
	server.Mount(serve.API{ErrorBody: errorBody, ErrorEvent: "error", IDHeader: "Request-Id", Routes: map[string]serve.Handler{
		"POST /v1/messages":              create,
		"POST /v1/messages/count_tokens": countTokens,
		"/v1/messages":                   serve.NoRoute,
		"/v1/messages/":                  serve.NoRoute,
	}})
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestTimeout:        "timeout_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

func errorBody(e *serve.Error) any {
	message := e.Message
	if e.Code == serve.ContextLengthExceeded { // this API has no codes, so its clients look for these words
		message = "prompt is too long: " + message
	}
	return object{"type": "error", "error": object{"type": cmp.Or(errorTypes[e.Status], "invalid_request_error"), "message": message}}
}

func create(c *serve.Call) error {
	r, model, err := read(c)
	if err != nil {
		return err
	}
	prompt, err := r.Prompt(c.Request.Context(), model, r.messages, model.WithinContext(false))
	if err != nil {
		return r.Blame(err, fieldNames)
	}
	// This API requires max_tokens, so clients send a constant that was meant for a larger context.
	fillsContext := r.FitOutput(model, prompt)
	generation, err := r.Generate(c, model, prompt)
	if err != nil {
		return r.Blame(err, fieldNames)
	}
	w := newWriter(c, generation, model.Name, fillsContext)
	if r.Streams() {
		return w.sendEvents()
	}
	return w.sendWhole()
}

// countTokens also counts a prompt that is longer than the context.
func countTokens(c *serve.Call) error {
	r, model, err := read(c)
	if err != nil {
		return err
	}
	prompt, err := r.Prompt(c.Request.Context(), model, r.messages, engine.Encoding{})
	if err != nil {
		return r.Blame(err, fieldNames)
	}
	return c.JSON(object{"input_tokens": len(prompt.Prompt)})
}
