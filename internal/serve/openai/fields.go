package openai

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

// fields maps each key of a JSON object to a pointer, to the fields of an inner object, or to a value of type only.
// Any other key is refused, so none is ever ignored. A null counts as an absent key.
type fields map[string]any

// only marks the field of a feature that aloft lacks. It lists, as compact JSON, the values that are accepted
// because they leave the feature off.
type only []string

func (f fields) with(more fields) fields {
	maps.Copy(f, more)
	return f
}

func (f fields) pick(keys ...string) fields {
	maps.DeleteFunc(f, func(key string, _ any) bool { return !slices.Contains(keys, key) })
	return f
}

func (f fields) decode(body []byte) error {
	var given map[string]json.RawMessage
	err := json.Unmarshal(body, &given)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body is not JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	if err != nil || given == nil {
		return serve.Refuse(http.StatusBadRequest, "invalid_json", "the body must be a JSON object")
	}
	return f.set("", given)
}

func (f fields) set(prefix string, given map[string]json.RawMessage) error {
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if isNull(given[key]) {
			continue
		}
		if err := store(fmt.Sprintf("%s%.64s", prefix, key), given[key], f[key]); err != nil {
			return err
		}
	}
	return nil
}

func store(name string, value json.RawMessage, target any) error {
	switch target := target.(type) {
	case nil:
		return serve.Invalid("unknown_parameter", name, "is not a parameter of this request")
	case only:
		return target.check(name, value)
	case fields:
		var inner map[string]json.RawMessage
		if err := store(name, value, &inner); err != nil {
			return err
		}
		return target.set(name+".", inner)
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

// storeByType stores an object whose member "type" says which fields it has, and returns the type.
func storeByType(name string, value json.RawMessage, types map[string]fields) (string, error) {
	var given struct{ Type string }
	if err := store(name, value, &given); err != nil {
		return "", err
	}
	f, ok := types[given.Type]
	if !ok {
		return "", unsupportedType(name, given.Type, slices.Sorted(maps.Keys(types)))
	}
	return given.Type, store(name, value, f.with(fields{"type": new(string)}))
}

func unsupportedType(name, given string, supported []string) error {
	return serve.Invalid("unsupported_value", name+".type", "is %.64q, and is supported only as %s", given, strings.Join(supported, " or "))
}

func isNull(value json.RawMessage) bool { return value == nil || string(value) == "null" }

var kinds = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.String: "a string", reflect.Slice: "an array", reflect.Float64: "a number",
	reflect.Int: "a whole number", reflect.Int64: "a whole number", reflect.Int32: "a token id",
}

func (o only) check(name string, value json.RawMessage) error {
	var compact bytes.Buffer
	if json.Compact(&compact, value) == nil && slices.Contains(o, compact.String()) {
		return nil
	}
	if len(o) == 0 {
		return serve.Invalid("unsupported_parameter", name, "is not supported")
	}
	return serve.Invalid("unsupported_value", name, "is supported only as %s", strings.Join(o, " or "))
}

// errNull refuses a null among values, which encoding/json would read as 0 or "".
var errNull = errors.New("cannot hold a null")

// numbers decodes a list or a map of numbers, and refuses a null. It has no strings, so a text search finds one.
func numbers(text []byte, target any) error {
	err := json.Unmarshal(text, target)
	if err == nil && bytes.Contains(text, []byte("null")) {
		return errNull
	}
	return err
}

type tokenIDs []int32

func (t *tokenIDs) UnmarshalJSON(text []byte) error { return numbers(text, (*[]int32)(t)) }

type biases map[int32]float64

func (b *biases) UnmarshalJSON(text []byte) error { return numbers(text, (*map[int32]float64)(b)) }

// stringOrList is a list of strings, or one by itself.
type stringOrList []string

func (s *stringOrList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	var list []*string
	err := json.Unmarshal(text, &list)
	for _, item := range list {
		if item == nil {
			return cmp.Or(err, errNull)
		}
		*s = append(*s, *item)
	}
	return err
}

// seed is any 64-bit number, signed or not.
type seed uint64

func (s *seed) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*uint64)(s)) == nil {
		return nil
	}
	var signed int64
	err := json.Unmarshal(text, &signed)
	*s = seed(signed)
	return err
}

func missing(field string) error {
	return serve.Invalid("missing_required_parameter", field, "is required")
}

func invalid(field, problem string, args ...any) error {
	return serve.Invalid("invalid_value", field, problem, args...)
}

func within(field string, value *int, low, high int) error {
	if value != nil && (*value < low || *value > high) {
		return invalid(field, "is %d, and must be from %d to %d", *value, low, high)
	}
	return nil
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
