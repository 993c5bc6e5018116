package reply

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
)

// maxTools is eight times OpenAI's limit.
const maxTools = 1024

const maxNameBytes = 128

// A name needs no escaping in any syntax.
func isValidName(name string) bool {
	return name != "" && leading([]byte(name), nameBytes, maxNameBytes) == len(name)
}

// tool is what a reply needs of a definition. The template gets the whole of it, untouched.
type tool struct {
	field      string // where it stands in the request
	name       string
	parameters json.RawMessage // the schema of an object
	strict     bool
	schema     func() any // the parameters, decoded
}

func parseTools(definitions json.RawMessage) ([]tool, error) {
	var list []json.RawMessage
	if len(definitions) > 0 && json.Unmarshal(definitions, &list) != nil {
		return nil, refuse("tools", "must be an array")
	}
	if len(list) > maxTools {
		return nil, refuse("tools", "has %d items, and the most is %d", len(list), maxTools)
	}
	tools, taken := make([]tool, len(list)), map[string]bool{}
	for i, definition := range list {
		t := &tools[i]
		if err := t.parse(fmt.Sprintf("tools[%d]", i), definition); err != nil {
			return nil, err
		}
		if taken[t.name] {
			return nil, refuse(t.field+".name", "is %q, as an earlier tool's is", t.name)
		}
		taken[t.name] = true
	}
	return tools, nil
}

func (t *tool) parse(field string, definition json.RawMessage) error {
	var outer, function object
	var kind string
	if json.Unmarshal(definition, &outer) != nil {
		return refuse(field, "must be an object")
	}
	t.field = field + ".function"
	switch {
	case !outer.read("type", &kind) || kind != "function":
		return refuse(field+".type", `must be "function"`)
	case !outer.read("function", &function) || function == nil:
		return refuse(t.field, "must be an object")
	case !function.read("name", &t.name) || !isValidName(t.name):
		return refuse(t.field+".name", "must be 1 to 128 letters, digits and marks of _-.:/")
	case !function.read("description", new(string)):
		return refuse(t.field+".description", "must be a string")
	case !function.read("strict", &t.strict):
		return refuse(t.field+".strict", "must be true or false")
	}
	t.schema = sync.OnceValue(func() (schema any) {
		_ = json.Unmarshal(function["parameters"], &schema) // no schema allows any type
		return schema
	})
	return t.parseParameters(function["parameters"])
}

func (t *tool) parseParameters(text json.RawMessage) error {
	var schema object
	switch kind := "object"; {
	case text == nil:
		t.parameters = []byte(`{"type": "object", "properties": {}, "additionalProperties": false}`)
	case json.Unmarshal(text, &schema) != nil:
		return refuse(t.field+".parameters", "must be an object")
	case !schema.read("type", &kind) || kind != "object":
		return refuse(t.field+".parameters.type", `is %.64s, and must be "object"`, schema["type"])
	case schema["type"] != nil:
		t.parameters = text
	case len(schema) == 0:
		t.parameters = []byte(`{"type": "object"}`)
	default:
		t.parameters = append([]byte(`{"type": "object",`), text[1:]...)
	}
	return nil
}

// object is a JSON object without its nulls. Unlike a struct, its keys are case-sensitive, as a template's are.
type object map[string]json.RawMessage

func (o *object) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*map[string]json.RawMessage)(o))
	for key, value := range *o {
		if string(value) == "null" {
			delete(*o, key)
		}
	}
	return err
}

// read reports whether a member is absent or suits target.
func (o object) read(key string, target any) bool {
	return o[key] == nil || json.Unmarshal(o[key], target) == nil
}

// UnmarshalJSON reads OpenAI's tool_choice, in which a function's name stands in an inner object for
// a chat and beside the type for a response.
func (c *Choice) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &c.Mode)
	}
	var named struct {
		Type, Name string
		Function   struct{ Name string }
	}
	err := json.Unmarshal(text, &named)
	if c.Name = named.Name + named.Function.Name; err != nil || named.Type != "function" || c.Name == "" {
		return errors.New(`must be auto, none, required, or an object of type "function" with a name`)
	}
	return nil
}
