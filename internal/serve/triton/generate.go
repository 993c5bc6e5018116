package triton

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

func (s *Service) generate(c *serve.Call, name, version string) error {
	r := &Request{Model: name, Version: version, streamsOut: true}
	if err := s.readFlat(c, r); err != nil {
		return err
	}
	return s.Infer(c, r, func(outputs []tensor.Tensor, _ bool) error { return c.JSON(flatResponse(r, outputs)) })
}

// generateStream starts the event stream only at the first response, so that a refusal still gets its HTTP status.
func (s *Service) generateStream(c *serve.Call, name, version string) error {
	r := &Request{Model: name, Version: version, Decoupled: true, streamsOut: true}
	if err := s.readFlat(c, r); err != nil {
		return err
	}
	started := false
	return s.Infer(c, r, func(outputs []tensor.Tensor, _ bool) error {
		if !started {
			if err := c.StartEvents(); err != nil {
				return err
			}
			started = true
		}
		if outputs == nil {
			return nil
		}
		return cmp.Or(c.Event(flatResponse(r, outputs)), c.Flush())
	})
}

// readFlat reads an object whose keys name inputs, at the top or inside "parameters".
func (s *Service) readFlat(c *serve.Call, r *Request) error {
	var fields, parameters map[string]json.RawMessage
	if err := readJSON(c, &fields); err != nil {
		return err
	}
	if _, err := s.find(r.Model, r.Version); err != nil {
		return err
	}
	if text, given := fields["id"]; given && json.Unmarshal(text, &r.ID) != nil {
		return serve.Invalid("invalid_value", "id", "must be a string")
	}
	if text, given := fields["parameters"]; given && json.Unmarshal(text, &parameters) != nil {
		return serve.Invalid("invalid_value", "parameters", "must be an object")
	}
	delete(fields, "parameters")
	for _, object := range []map[string]json.RawMessage{fields, parameters} {
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if err := s.addFlat(r, key, object[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) addFlat(r *Request, key string, value json.RawMessage) error {
	spec, err := s.checkInput(r.Model, key)
	if isScalar := value[0] != '[' && value[0] != '{'; err != nil && isScalar && trtllm.Lacking(key) == "" {
		return nil // Triton makes it a parameter of the request, which none of these models reads
	}
	return s.addInput(r, tensor.Tensor{Name: key, Type: spec.Type}, func(t *tensor.Tensor) error {
		if err := t.DecodeJSON(value); err != nil {
			return err
		}
		t.Shape = fitShape(spec.Shape(), int64(t.Len()))
		return nil
	})
}

// fitShape fills in a shape's variable dimensions so that it holds count elements. All but the innermost become 1.
func fitShape(shape []int64, count int64) []int64 {
	innermost := 0
	for d, dim := range shape {
		if dim == -1 {
			shape[d], innermost = 1, d
		}
		count /= shape[d]
	}
	shape[innermost] = count
	return shape
}

func flatResponse(r *Request, outputs []tensor.Tensor) map[string]any {
	response := map[string]any{"model_name": r.Model, "model_version": version}
	if r.ID != "" {
		response["id"] = r.ID
	}
	for _, t := range outputs {
		if response[t.Name] = jsonArray(t); t.Len() == 1 {
			response[t.Name] = t.At(0)
		}
	}
	return response
}
