package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

const byteOrderMark = "\ufeff"

// A value is a part of a schema's source. It keeps the order of keys, and where it stands.
type value struct {
	kind   typeSet
	text   string // of a string; the source of another scalar
	keys   []string
	fields map[string]*value
	items  []*value

	parent *value
	name   string // the key or index in parent
}

type typeSet uint8

const (
	typeNull typeSet = 1 << iota
	typeBoolean
	typeInteger
	typeFraction // a number that is no integer
	typeString
	typeArray
	typeObject

	typeNumber = typeInteger | typeFraction
	allTypes   = typeObject<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": typeNull, "boolean": typeBoolean, "integer": typeInteger, "number": typeNumber,
	"string": typeString, "array": typeArray, "object": typeObject,
}

func parseValue(source string) *value {
	source = strings.TrimPrefix(source, byteOrderMark)
	if problem, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(source), new(json.RawMessage))); ok {
		fail("it is not JSON: %v, at byte %d", problem, problem.Offset)
	}
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	return readValue(decoder, nil, "#", 0)
}

func readValue(decoder *json.Decoder, parent *value, name string, depth int) *value {
	checkDepth(depth)
	next := func() json.Token {
		token, err := decoder.Token()
		check(err)
		return token
	}
	v := &value{parent: parent, name: name}
	switch token := next().(type) {
	case nil:
		v.kind, v.text = typeNull, "null"
	case bool:
		v.kind, v.text = typeBoolean, strconv.FormatBool(token)
	case json.Number:
		v.kind, v.text = typeNumber, token.String()
	case string:
		v.kind, v.text = typeString, token
	case json.Delim:
		if v.kind = typeArray; token == '{' {
			v.kind, v.fields = typeObject, map[string]*value{}
		}
		for decoder.More() {
			if v.kind == typeArray {
				v.items = append(v.items, readValue(decoder, v, strconv.Itoa(len(v.items)), depth+1))
				continue
			}
			key := fmt.Sprint(next())
			if v.fields[key] != nil {
				v.fail("the key %q comes twice", key)
			}
			v.keys, v.fields[key] = append(v.keys, key), readValue(decoder, v, key, depth+1)
		}
		next()
	}
	return v
}

func (v *value) path() string {
	if v.parent == nil {
		return v.name
	}
	return v.parent.path() + "/" + v.name
}

func (v *value) fail(format string, args ...any) {
	fail("%s: %s", v.path(), fmt.Sprintf(format, args...))
}

// blame adds the path of v to a failure that is unwinding. It must be deferred.
func (v *value) blame() {
	switch r := recover().(type) {
	case nil:
	case failure:
		v.fail("%v", r.error)
	default:
		panic(r)
	}
}

// as returns v, which must be of the named type.
func (v *value) as(typeName string) *value {
	if v.kind != typeNames[typeName] {
		v.fail("expected a value of type %s", typeName)
	}
	return v
}

func (v *value) strings() (texts []string) {
	for _, item := range v.as("array").items {
		texts = append(texts, item.as("string").text)
	}
	return texts
}

func (v *value) number() *big.Rat {
	// Exact arithmetic on 1e999999999 would never end.
	_, exponent, _ := strings.Cut(strings.ToLower(v.as("number").text), "e")
	if _, err := strconv.ParseFloat(v.text, 64); err != nil || len(v.text) > 400 || len(strings.TrimLeft(exponent, "+-0")) > 3 {
		v.fail("the number is out of range")
	}
	n, _ := new(big.Rat).SetString(v.text)
	return n
}

func (v *value) count() int {
	n := v.number()
	if !n.IsInt() || n.Sign() < 0 {
		v.fail("expected a whole number, 0 or more")
	}
	count, _ := n.Float64()
	return int(min(count, unbounded))
}

// canonical is the same text for values that JSON Schema counts as equal.
func (b *builder) canonical(v *value) string {
	var parts []string
	text := v.text
	switch v.kind {
	case typeString:
		text = strconv.Quote(v.text)
	case typeNumber:
		text = v.number().String()
	case typeArray:
		for _, item := range v.items {
			parts = append(parts, b.canonical(item))
		}
		text = "[" + strings.Join(parts, ",") + "]"
	case typeObject:
		for _, key := range slices.Sorted(maps.Keys(v.fields)) {
			parts = append(parts, strconv.Quote(key), b.canonical(v.fields[key]))
		}
		text = "{" + strings.Join(parts, ",") + "}"
	}
	b.spend(1 + len(text)/8)
	return text
}
