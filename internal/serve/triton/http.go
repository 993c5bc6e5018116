package triton

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

func (s *Service) mountHTTP() {
	api := rpc{Service: s}
	statistics := func(c *serve.Call, name, version string) error {
		return reply(c)(api.ModelStatistics(c.Request.Context(), &inference.ModelStatisticsRequest{Name: name, Version: version}))
	}
	routes := map[string]serve.Handler{
		"GET /v2":                                  func(c *serve.Call) error { return reply(c)(api.ServerMetadata(c.Request.Context(), nil)) },
		"GET /v2/models/stats":                     func(c *serve.Call) error { return statistics(c, "", "") },
		"POST /v2/repository/index":                api.index,
		"POST /v2/repository/models/{name}/load":   api.loadModel,
		"POST /v2/repository/models/{name}/unload": api.unloadModel,
		"/v2/": serve.NoRoute,
	}
	ofModel := func(method, suffix string, handler func(c *serve.Call, name, version string) error) {
		for _, prefix := range []string{" /v2/models/{name}", " /v2/models/{name}/versions/{version}"} {
			routes[method+prefix+suffix] = func(c *serve.Call) error {
				return handler(c, c.Request.PathValue("name"), c.Request.PathValue("version"))
			}
		}
	}
	ofModel("GET", "", func(c *serve.Call, name, version string) error {
		return reply(c)(api.ModelMetadata(c.Request.Context(), &inference.ModelMetadataRequest{Name: name, Version: version}))
	})
	ofModel("GET", "/config", func(c *serve.Call, name, version string) error {
		response, err := api.ModelConfig(c.Request.Context(), &inference.ModelConfigRequest{Name: name, Version: version})
		return reply(c)(response.GetConfig(), err)
	})
	ofModel("GET", "/ready", func(c *serve.Call, name, version string) error { return verdict(c, s.ready(name, version)) })
	ofModel("GET", "/stats", statistics)
	ofModel("POST", "/infer", s.inferHTTP)
	ofModel("POST", "/generate", s.generate)
	ofModel("POST", "/generate_stream", s.generateStream)

	errorBody := func(e *serve.Error) any { return map[string]string{"error": e.Message} }
	s.server.Mount(serve.API{ErrorBody: errorBody, Routes: routes})
	s.server.Mount(serve.API{ErrorBody: errorBody, Open: true, Routes: map[string]serve.Handler{
		"GET /v2/health/live":  func(c *serve.Call) error { return verdict(c, s.server.Live()) },
		"GET /v2/health/ready": func(c *serve.Call) error { return verdict(c, s.server.Ready()) },
	}})
}

// verdict answers a probe. KServe reports a failing probe with the status 400.
func verdict(c *serve.Call, objection error) error {
	if objection != nil {
		c.WriteHeader(http.StatusBadRequest)
	}
	return nil
}

func (s rpc) index(c *serve.Call) error {
	var filter struct{ Ready bool }
	if err := readJSON(c, &filter); err != nil {
		return err
	}
	response, err := s.RepositoryIndex(c.Request.Context(), &inference.RepositoryIndexRequest{Ready: filter.Ready})
	if err != nil {
		return err
	}
	return c.JSON(plain(response.ProtoReflect())["models"])
}

func (s rpc) loadModel(c *serve.Call) error {
	var body struct{ Parameters map[string]any }
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if len(body.Parameters) > 0 {
		return errOverride
	}
	return s.load(c.Request.Context(), c.Request.PathValue("name"))
}

func (s rpc) unloadModel(c *serve.Call) error {
	var body struct {
		Parameters struct {
			Dependents bool `json:"unload_dependents"`
		}
	}
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.Parameters.Dependents {
		return errDependents
	}
	return s.unload(c.Request.PathValue("name"))
}

// readJSON leaves value as it is if there is no body.
func readJSON(c *serve.Call, value any) error {
	body, err := readBody(c, serve.MaxBodyBytes)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return decodeJSON(c, body, value)
}

func decodeJSON(c *serve.Call, body []byte, value any) error {
	text, err := c.JSONText(body)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body cannot have a JSON %.40s at .%s", mismatch.Value, mismatch.Field)
	}
	if err != nil {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v", err)
	}
	return nil
}

func reply(c *serve.Call) func(proto.Message, error) error {
	return func(message proto.Message, err error) error {
		if err != nil {
			return err
		}
		return c.JSON(plain(message.ProtoReflect()))
	}
}

// plain returns a message in Triton's JSON, which differs from protojson's in that 64-bit integers are numbers.
func plain(message protoreflect.Message) map[string]any {
	object, fields := map[string]any{}, message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name, value := field.TextName(), message.Get(field); {
		case field.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = plainValue(field.MapValue(), entry)
			}
			object[name] = entries
		case field.IsList():
			items := make([]any, value.List().Len())
			for i := range items {
				items[i] = plainValue(field, value.List().Get(i))
			}
			object[name] = items
		case message.Has(field) || !field.HasPresence():
			object[name] = plainValue(field, value)
		}
	}
	return object
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return plain(value.Message())
	case protoreflect.EnumKind:
		return field.Enum().Values().ByNumber(value.Enum()).Name()
	default:
		return value.Interface()
	}
}
