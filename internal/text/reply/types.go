package reply

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
)

// A typeSet is the JSON types that a schema allows. XML parameters have no quotes, so only their schema can say whether
// 12 is a string.
type typeSet uint8

const (
	nullType typeSet = 1 << iota
	booleanType
	integerType
	fractionType
	stringType
	arrayType
	objectType

	anyType = objectType<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": integerType | fractionType,
	"string": stringType, "array": arrayType, "object": objectType,
}

// typeOf returns the type of valid JSON.
func typeOf(value []byte) typeSet {
	if t, ok := map[byte]typeSet{'n': nullType, 't': booleanType, 'f': booleanType, '"': stringType, '[': arrayType, '{': objectType}[value[0]]; ok {
		return t
	}
	if _, fraction, _ := bytes.Cut(value, []byte(".")); len(bytes.Trim(fraction, "0")) > 0 {
		return fractionType
	}
	return integerType
}

// maxSchemaVisits bounds the search of a schema whose references branch or loop.
const maxSchemaVisits = 2000

// typesOf returns the types that the tool's schema allows for an argument.
func (t *tool) typesOf(name string) typeSet {
	if t.schema == nil {
		return anyType
	}
	s := typeSearch{root: t.schema()}
	return s.combine(s.root, func(arguments map[string]any) typeSet {
		properties, _ := arguments["properties"].(map[string]any)
		schema, listed := properties[name]
		if !listed && arguments["patternProperties"] == nil {
			schema = arguments["additionalProperties"]
		}
		return s.combine(schema, ownTypes)
	})
}

type typeSearch struct {
	root   any
	visits int
}

// combine applies typesOf to a schema and to those that it refers to, and combines the results as the schema does.
func (s *typeSearch) combine(schema any, typesOf func(map[string]any) typeSet) typeSet {
	keywords, ok := schema.(map[string]any)
	if s.visits++; schema == false {
		return 0
	} else if !ok || s.visits > maxSchemaVisits {
		return anyType
	}
	types := typesOf(keywords) & s.combine(s.resolve(keywords["$ref"]), typesOf)
	for _, part := range list(keywords["allOf"]) {
		types &= s.combine(part, typesOf)
	}
	for _, choice := range []string{"anyOf", "oneOf"} {
		if branches := list(keywords[choice]); branches != nil {
			var union typeSet
			for _, branch := range branches {
				union |= s.combine(branch, typesOf)
			}
			types &= union
		}
	}
	return types
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}

func (s *typeSearch) resolve(ref any) any {
	pointer, _ := ref.(string)
	if !strings.HasPrefix(pointer, "#") {
		return nil
	}
	at := s.root
	for _, step := range strings.Split(pointer, "/")[1:] {
		if decoded, err := url.PathUnescape(step); err == nil {
			step = decoded
		}
		if i, err := strconv.ParseUint(step, 10, 31); err == nil && int(i) < len(list(at)) {
			at = list(at)[i]
		} else {
			members, _ := at.(map[string]any)
			at = members[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		}
	}
	return at
}

func ownTypes(keywords map[string]any) typeSet {
	var named, listed typeSet
	for _, name := range append([]any{keywords["type"]}, list(keywords["type"])...) {
		text, _ := name.(string)
		named |= typeNames[text]
	}
	if named == 0 {
		named = anyType
	} else if keywords["nullable"] == true {
		named |= nullType
	}
	values := list(keywords["enum"])
	if value, ok := keywords["const"]; ok {
		values = []any{value}
	}
	for _, value := range values {
		text, _ := json.Marshal(value) // it was JSON
		listed |= typeOf(text)
	}
	if values == nil {
		return named
	}
	return named & listed
}
