// Package openai speaks OpenAI's API for completions, chat and responses, with the further fields and
// routes that clients of trtllm-serve use.
package openai

import (
	"net/http"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

type api struct {
	server *serve.Server
	stored *responseStore
}

// Mount adds the routes to a server, whose unknown paths get OpenAI's errors too.
func Mount(server *serve.Server) {
	a := api{server, newResponseStore(server.Memory(), server.ResponseTTL())}
	server.Mount(serve.API{ErrorBody: errorBody, Routes: map[string]serve.Handler{
		"POST /v1/completions":         a.completions,
		"POST /v1/chat/completions":    a.chat,
		"POST /v1/responses":           a.responses,
		"GET /v1/responses/{id}":       a.retrieveResponse,
		"DELETE /v1/responses/{id}":    a.deleteResponse,
		"GET /v1/models":               a.listModels,
		"GET /v1/models/{name...}":     a.showModel,
		"POST /v1/load_lora_adapter":   a.loadAdapter,
		"POST /v1/unload_lora_adapter": a.unloadAdapter,
		"POST /tokenize":               a.tokenize,
		"POST /detokenize":             a.detokenize,
		"GET /version":                 version,
		"/":                            serve.NoRoute,
	}})
}

func errorBody(e *serve.Error) any {
	body := map[string]any{"message": e.Message, "type": "invalid_request_error", "param": nil, "code": e.Code}
	if e.Field != "" {
		body["param"] = e.Field
	}
	if e.Status == http.StatusTooManyRequests {
		body["type"] = "rate_limit_error"
	} else if e.Status >= http.StatusInternalServerError {
		body["type"] = "server_error"
	}
	return map[string]any{"error": body}
}

func describe(model *serve.Model) map[string]any {
	description := map[string]any{
		"id": model.Name, "object": "model", "created": model.Loaded.Unix(), "owned_by": "aloft", "max_model_len": model.Info.MaxSeqLen,
	}
	if model.Parent != "" {
		description["parent"] = model.Parent
	}
	return description
}

func (a api) listModels(c *serve.Call) error {
	if _, err := a.server.Model(""); err != nil && len(a.server.Models()) == 0 {
		return err
	}
	var models []any
	for _, model := range a.server.Models() {
		models = append(models, describe(model))
		for _, adapted := range model.Adapted() {
			models = append(models, describe(adapted))
		}
	}
	return c.JSON(map[string]any{"object": "list", "data": models})
}

func (a api) showModel(c *serve.Call) error { return a.show(c, c.Request.PathValue("name")) }

func (a api) show(c *serve.Call, name string) error {
	model, err := a.server.ModelOrAdapter(name)
	if err != nil {
		return err
	}
	return c.JSON(describe(model))
}

func version(c *serve.Call) error {
	return c.JSON(map[string]string{"version": engine.Version()})
}

// read decodes a call's body into fields, and returns the model that it names.
func (a api) read(c *serve.Call, f fields) (*serve.Model, error) {
	body, err := c.ReadJSON()
	if err != nil {
		return nil, err
	}
	var name string
	f["model"] = &name
	if err := f.Decode(c, body); err != nil {
		return nil, err
	}
	return c.Use(name)
}
