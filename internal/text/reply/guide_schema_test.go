package reply

import (
	"fmt"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/text/grammar"
)

// The schemas that arguments are drawn from. Each has few values, so that a random walk ends.
var argumentSchemas = []string{
	`{"type": "string", "maxLength": 3}`, `{"type": "string", "pattern": "^(1|true|\\[\\]|\"a\")$"}`, `{"type": "integer", "minimum": -3, "maximum": 20}`,
	`{"type": ["boolean", "null"]}`, `{"enum": ["a\nb", "it's", 1.5, null, {"k": [true]}]}`, `{"$ref": "#/$defs/point"}`,
	`{"anyOf": [{"type": "string", "maxLength": 2}, {"type": "null"}]}`, `{"type": "string", "maxLength": 1, "not": {"const": "a"}}`,
	`{"type": "array", "maxItems": 2, "items": {"$ref": "#/$defs/point"}}`,
	`{"type": "array", "uniqueItems": true, "items": {"enum": [true, false, null, "a", "\"", {"k": "}"}]}}`,
	`{"type": "array", "uniqueItems": true, "maxItems": 3, "items": {"type": "string", "pattern": "^[a,\"]?$"}}`,
	`{"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": {"const": ","}, "maxProperties": 2}`,
}

const pointSchema = `{"type": "object", "properties": {"x y": {"type": "string", "maxLength": 1}, "z": {"type": "boolean"}}, "required": ["z"]}`

// TestGuidedArgumentsAreValidInEachNotation holds what the parser makes of a guided call against an independent validator.
func TestGuidedArgumentsAreValidInEachNotation(t *testing.T) {
	for _, name := range []string{"hermes", "xml", "typed_xml", "python", "quoted"} {
		t.Run(name, func(t *testing.T) {
			f := testFormats[name]
			vocabulary := vocabularyOf(f)
			compiler := grammar.NewCompiler(vocabulary, len(vocabulary), grammar.Options{})
			rapid.Check(t, func(t *rapid.T) {
				argument := rapid.SampledFrom(argumentSchemas)
				schema := fmt.Sprintf(`{"$defs": {"point": %s}, "properties": {"a": %s, "b": %s}, "required": ["b"]}`, pointSchema, argument.Draw(t, "a"), argument.Draw(t, "b"))
				plan := Plan{syntax: f.syntax, tools: must(parseTools([]byte(`[{"type": "function", "function": {"name": "f", "parameters": ` + schema + `}}]`))), forced: true, single: true}
				text, ended := walk(t, vocabulary, must(compiler.Compile(t.Context(), plan.Guide(grammar.Spec{}))).Start([]int32{endToken}))
				if !ended {
					t.Skip("too long")
				}
				validator := jsonschema.NewCompiler()
				_ = validator.AddResource("schema.json", must(jsonschema.UnmarshalJSON(strings.NewReader(schema))))
				got := parse(plan, text...)
				arguments, err := jsonschema.UnmarshalJSON(strings.NewReader(got.Calls[0].Arguments))
				if err == nil {
					err = validator.MustCompile("schema.json").Validate(arguments)
				}
				if err != nil {
					t.Fatalf("%q gave %+v: %v", strings.Join(text, ""), got, err)
				}
			})
		})
	}
}

// OpenAI's limit is 128 tools.
func TestAnAgentsToolsFitTheDefaultGuide(t *testing.T) {
	var definitions []string
	for i := range 128 {
		var properties []string
		for j, schema := range strings.Fields(strings.Repeat(`{"type":"string"} {"type":"integer"} {"type":"array","items":{"type":"string"}} {"enum":["a","b"]} `, 2)) {
			properties = append(properties, fmt.Sprintf(`"argument_%d_%d": %s`, i, j, schema))
		}
		definitions = append(definitions, fmt.Sprintf(`{"type": "function", "function": {"name": "mcp__server__tool_%d", "parameters": {"properties": {%s}, "required": ["argument_%[1]d_0"]}}}`,
			i, strings.Join(properties, ",")))
	}
	tools, allows := must(parseTools([]byte("["+strings.Join(definitions, ",")+"]"))), checker(t)
	for _, name := range []string{"hermes", "llama", "harmony", "xml", "quoted"} {
		f := testFormats[name]
		plan := Plan{blocks: f.blocks, syntax: f.syntax, tools: tools, single: f.syntax.next == nil}
		for value, want := range map[string]bool{"1": true, "1.5": false} {
			text := f.syntax.write([]Call{{Name: "mcp__server__tool_127", Arguments: `{"argument_127_1": ` + value + `, "argument_127_0": "a"}`}})
			if allows(plan.Guide(grammar.Spec{}), text) != want {
				t.Errorf("%s: the guide allows %q: %v", name, text, !want)
			}
		}
	}
}
