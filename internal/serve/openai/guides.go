package openai

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/param"
)

const anyObject generation.Schema = `{"type": "object"}`

// guides holds the request fields that wrap a guided decoding constraint in an object.
type guides struct {
	responseFormat, structuredOutputs json.RawMessage
	// guideField names the field that set the guide, for error messages.
	guideField string
}

func (p *params) guideFields() fields {
	return fields{
		"response_format": &p.responseFormat,

		// vLLM's.
		"structured_outputs":        &p.structuredOutputs,
		"guided_json":               &p.JSONSchema,
		"guided_regex":              &p.Regex,
		"guided_choice":             &p.Choice,
		"guided_grammar":            &p.EBNF,
		"guided_decoding_backend":   ignored{`"auto"`},
		"guided_whitespace_pattern": only{},
		"structural_tag":            only{},
	}
}

func (p *params) settleGuide() error {
	return cmp.Or(
		p.unwrapGuide("response_format", p.responseFormat, readResponseFormat),
		p.unwrapGuide("structured_outputs", p.structuredOutputs, readStructuredOutputs),
	)
}

// A guideReader fills g from the value of a field.
type guideReader func(name string, value json.RawMessage, g *generation.Guiding) error

func (p *params) unwrapGuide(name string, value json.RawMessage, read guideReader) error {
	var g generation.Guiding
	if value == nil {
		return nil
	}
	if err := read(name, value, &g); err != nil || reflect.ValueOf(g).IsZero() {
		return err
	}
	if !reflect.ValueOf(p.Guiding).IsZero() {
		return invalid(name, "cannot be used with another guide, since a request has one")
	}
	p.Guiding, p.guideField = g, name
	return nil
}

// blameGuide makes the engine's refusal of a guide name the field that wrapped it.
func (p *params) blameGuide(err error) error {
	if err == nil || p.guideField == "" {
		return err
	}
	ofGuides := maps.Collect(generation.Fields(&p.Guiding))
	return param.Rename(err, func(field string) string {
		if _, wrapped := ofGuides[field]; wrapped {
			return p.guideField
		}
		return field
	})
}

func readResponseFormat(name string, value json.RawMessage, g *generation.Guiding) error {
	return readFormat(name, value, g, map[string]fields{
		"json_schema": {"json_schema": schemaFields(g)},
		// trtllm-serve's.
		"json":  {"schema": &g.JSONSchema},
		"regex": {"regex": &g.Regex},
		"ebnf":  {"ebnf": &g.EBNF},
	})
}

// readTextFormat reads the format of a response's text.
func readTextFormat(name string, value json.RawMessage, g *generation.Guiding) error {
	return readFormat(name, value, g, map[string]fields{"json_schema": schemaFields(g)})
}

func readFormat(name string, value json.RawMessage, g *generation.Guiding, types map[string]fields) error {
	types["text"], types["json_object"] = fields{}, fields{}
	kind, err := decodeByType(name, value, types)
	switch {
	case err != nil || kind == "text":
		return err
	case kind == "json_object":
		g.JSONSchema = anyObject
	case reflect.ValueOf(*g).IsZero():
		return invalid(name, "is of type %s, and lacks what the text is to follow", kind)
	}
	return nil
}

// schemaFields reads a json_schema format. The schema is enforced whatever strict says, and name and description
// have no effect.
func schemaFields(g *generation.Guiding) fields {
	return fields{"schema": &g.JSONSchema, "name": new(string), "description": new(string), "strict": new(bool)}
}

func readStructuredOutputs(name string, value json.RawMessage, g *generation.Guiding) error {
	var isObject bool
	err := decode(name, value, fields{
		"json": &g.JSONSchema, "regex": &g.Regex, "choice": &g.Choice, "grammar": &g.EBNF, "json_object": &isObject,
		"disable_fallback": ignored{"false"}, "disable_any_whitespace": only{"false"}, "disable_additional_properties": only{"false"},
		"whitespace_pattern": only{}, "structural_tag": only{},
	})
	if isObject {
		g.JSONSchema = cmp.Or(g.JSONSchema, anyObject)
	}
	return err
}
