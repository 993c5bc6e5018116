package batch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/openai"
	"github.com/aloft/aloft/internal/serve/param"
)

// limitFields has the routes that a line may name, and each one's names for the limit on the output.
var limitFields = map[string][]string{
	"/v1/chat/completions": {"max_tokens", "max_completion_tokens"},
	"/v1/completions":      {"max_tokens", "max_completion_tokens"},
	"/v1/responses":        {"max_output_tokens"},
}

// IsOpenAI reports whether a file is in the format of OpenAI's Batch API, which its first JSON object shows.
func IsOpenAI(lines []Line) bool {
	for _, line := range lines {
		var keys *struct{ URL, Body json.RawMessage }
		if json.Unmarshal(line.Text, &keys) == nil && keys != nil {
			return keys.URL != nil || keys.Body != nil
		}
	}
	return false
}

// call is a line of OpenAI's format.
type call struct {
	url  string
	body map[string]json.RawMessage
}

func parseCall(text []byte) (c call, err error) {
	method := http.MethodPost
	err = readObject(text, map[string]any{"method": &method, "url": &c.url, "body": &c.body})
	switch {
	case err != nil:
		return c, fmt.Errorf("%w, in a file of OpenAI's Batch format", err)
	case !strings.EqualFold(method, http.MethodPost):
		return c, fmt.Errorf("method is %.64q, and must be POST", method)
	case limitFields[c.url] == nil:
		return c, fmt.Errorf("url is %.200q, and must be one of %s", c.url, strings.Join(slices.Sorted(maps.Keys(limitFields)), ", "))
	case c.body == nil:
		return c, errors.New("body is required")
	}
	return c, nil
}

// addDefaults adds the fields that the body lacks.
func (c *call) addDefaults(defaults map[string]json.RawMessage) {
	given := func(name string) bool { return !param.IsNull(c.body[name]) }
	for name, value := range defaults {
		names := []string{name}
		if name == "max_tokens" {
			names = limitFields[c.url]
		}
		if !slices.ContainsFunc(names, given) {
			c.body[names[0]] = value
		}
	}
}

// routes runs the lines of OpenAI's format through the server's own routes, so that a body gets the answer that
// `aloft serve` would give it.
type routes struct {
	*Options
	server   *serve.Server
	adapters int
	// otherModel warns of the first model that a line names and is not there.
	otherModel sync.Once
}

func openAIStarter(ctx context.Context, e *engine.Engine, options *Options) starter {
	server, err := serve.NewLocal(ctx, e, options.Model, options.Log)
	if err != nil {
		return func(context.Context, *Result) (func() error, error) { return nil, err }
	}
	openai.Mount(server)
	return (&routes{Options: options, server: server, adapters: len(e.Adapters.Names())}).start
}

func (r *routes) start(ctx context.Context, result *Result) (func() error, error) {
	c, err := parseCall(result.Text)
	if err != nil {
		return nil, err
	}
	c.addDefaults(r.BodyDefaults)
	r.chooseModel(c.body)
	for _, name := range []string{"stream", "stream_options", "store"} { // a result is whole, and is kept in the output
		delete(c.body, name)
	}
	var body strings.Builder
	if err := serve.WriteJSON(&body, c.body); err != nil {
		return nil, err
	}
	wait := r.server.CallLocally(ctx, c.url, []byte(body.String()))
	return func() error {
		response := wait()
		if response.Status == serve.StatusClientLeft || response.Status != http.StatusOK && ctx.Err() != nil {
			response.Body.Close()
			return cmp.Or(ctx.Err(), ErrInterrupted)
		}
		if result.response = &response; response.Status != http.StatusOK {
			return readRefusal(&response)
		}
		return nil
	}, nil
}

// readRefusal returns the error that a response holds, and leaves its body to be read again.
func readRefusal(response *serve.LocalResponse) error {
	text, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(text))
	var body struct{ Error struct{ Message string } }
	return cmp.Or(err, json.Unmarshal(text, &body), errors.New(body.Error.Message))
}

// chooseModel gives the default model to a body that names none. A file that was written for OpenAI names one of
// their models, which gets the default too, unless there are several adapters whose name it may have misspelled.
func (r *routes) chooseModel(body map[string]json.RawMessage) {
	var name string
	if given := body["model"]; given != nil && json.Unmarshal(given, &name) != nil {
		return // the route refuses it
	}
	chosen := cmp.Or(r.Adapter, r.Model)
	if name != "" {
		if _, err := r.server.ModelOrAdapter(name); err == nil || r.adapters > 1 {
			return
		}
		r.otherModel.Do(func() {
			r.Log.Warn(fmt.Sprintf("the input names the model %.200q, and %s answers in its place", name, chosen))
		})
	}
	body["model"], _ = json.Marshal(chosen) // any string can be written
}
