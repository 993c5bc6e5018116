// Package param reads the parameters of a JSON request from a table, and names the parameter in every error.
package param

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/serve"
)

// Fields maps each key of a JSON object to a pointer, to the fields of an inner object, or to a value of type Only
// or Ignored. A null counts as an absent key. Reader says what becomes of any other key.
type Fields map[string]any

// Only marks a field that would change the answer, of a feature that aloft lacks. It lists, as compact JSON, the
// values that are accepted because they leave the feature off.
type Only []string

// Ignored marks a field that aloft does not act on, and that would not change the answer. The client is told so
// unless the value is one of those listed, which ask for nothing.
type Ignored []string

// maxUnknown is the most unknown keys in one object. Each is compared with every known key.
const maxUnknown = 64

// With adds more to f, and returns f.
func (f Fields) With(more Fields) Fields {
	maps.Copy(f, more)
	return f
}

// Pick removes all other keys from f, and returns f.
func (f Fields) Pick(keys ...string) Fields {
	maps.DeleteFunc(f, func(key string, _ any) bool { return !slices.Contains(keys, key) })
	return f
}

// A Reader accepts a key that its table lacks, and names it with Call.Ignore, unless the key is a near miss of one
// in the table. With a nil Call it refuses every such key.
type Reader struct{ Call *serve.Call }

// Read is for an object in which any member may change the answer, such as a guide, so it refuses an unknown key.
func Read(name string, value json.RawMessage, target any) error {
	return Reader{}.Read(name, value, target)
}

// ReadByType refuses an unknown key, as Read does.
func ReadByType(name string, value json.RawMessage, types map[string]Fields) (string, error) {
	return Reader{}.ReadByType(name, value, types)
}

// Decode reads the body of a call, as the call's Reader would.
func (f Fields) Decode(c *serve.Call, body []byte) error {
	var given map[string]json.RawMessage
	err := json.Unmarshal(body, &given)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	if err != nil || given == nil {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body must be a JSON object")
	}
	return Reader{c}.set(f, "", given)
}

func (r Reader) set(f Fields, prefix string, given map[string]json.RawMessage) (err error) {
	unknown := 0
	for _, key := range slices.Sorted(maps.Keys(given)) {
		name := fmt.Sprintf("%s%.64s", prefix, key)
		switch {
		case IsNull(given[key]):
		case f[key] != nil:
			err = r.Read(name, given[key], f[key])
		case unknown == maxUnknown:
			err = serve.Invalid("unknown_parameter", name, "is not a parameter of this request, and at most %d unknown ones are ignored", maxUnknown)
		default:
			unknown++
			err = r.unknown(name, f.misspelled(key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Reader) unknown(name, meant string) error {
	switch {
	case meant != "":
		return serve.Invalid("unknown_parameter", name, "is not a parameter of this request; did you mean %s?", meant)
	case r.Call == nil:
		return serve.Invalid("unknown_parameter", name, "is not a parameter of this request")
	}
	r.Call.Ignore(name)
	return nil
}

// Read decodes the value of the parameter name into target, which is any value that Fields can hold.
func (r Reader) Read(name string, value json.RawMessage, target any) error {
	switch target := target.(type) {
	case Only:
		return target.check(name, value)
	case Ignored:
		if r.Call != nil && !listed(target, value) {
			r.Call.Ignore(name)
		}
		return nil
	case Fields:
		var inner map[string]json.RawMessage
		if err := Read(name, value, &inner); err != nil {
			return err
		}
		return r.set(target, name+".", inner)
	}
	// Clients with one type for all numbers write a count of 4 as 4.0.
	err := json.Unmarshal(bytes.TrimSuffix(value, []byte(".0")), target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Type.Kind() == reflect.Pointer { // to a type that reads text
			wrong.Type = wrong.Type.Elem()
		}
		return serve.Invalid("invalid_type", name, "has the %.64s where %s belongs", wrong.Value, cmp.Or(kinds[wrong.Type.Kind()], "an object"))
	}
	if err != nil {
		return serve.Invalid("invalid_type", name, "%v", err)
	}
	return nil
}

// ReadByType reads an object whose member "type" says which fields it has, and returns the type.
func (r Reader) ReadByType(name string, value json.RawMessage, types map[string]Fields) (string, error) {
	var given struct{ Type string }
	if err := Read(name, value, &given); err != nil {
		return "", err
	}
	f, ok := types[given.Type]
	if !ok {
		return "", UnsupportedType(name, given.Type, slices.Sorted(maps.Keys(types)))
	}
	return given.Type, r.Read(name, value, f.With(Fields{"type": new(string)}))
}

// UnsupportedType refuses the member "type" of an object.
func UnsupportedType(name, given string, supported []string) error {
	return serve.Invalid("unsupported_value", name+".type", "is %.64q, and is supported only as %s", given, strings.Join(supported, " or "))
}

// IsNull reports whether a value is null or absent.
func IsNull(value json.RawMessage) bool { return value == nil || string(value) == "null" }

var kinds = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.String: "a string", reflect.Slice: "an array", reflect.Float64: "a number",
	reflect.Int: "a whole number", reflect.Int64: "a whole number", reflect.Int32: "a token id",
}

func listed(values []string, value json.RawMessage) bool {
	var compact bytes.Buffer
	return json.Compact(&compact, value) == nil && slices.Contains(values, strings.TrimSuffix(compact.String(), ".0"))
}

func (o Only) check(name string, value json.RawMessage) error {
	if listed(o, value) {
		return nil
	}
	if len(o) == 0 {
		return serve.Invalid("unsupported_parameter", name, "is not supported")
	}
	return serve.Invalid("unsupported_value", name, "is supported only as %s", strings.Join(o, " or "))
}

// Missing refuses a request that lacks a field.
func Missing(field string) error {
	return serve.Invalid("missing_required_parameter", field, "is required")
}

// Invalid refuses a field's value.
func Invalid(field, problem string, args ...any) error {
	return serve.Invalid("invalid_value", field, problem, args...)
}
