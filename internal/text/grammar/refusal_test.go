package grammar

import (
	"fmt"
	"strings"
	"testing"
)

func lines(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestRefusalsNameTheCause(t *testing.T) {
	c := newTestCompiler()
	for _, refusal := range []struct {
		spec Spec
		want string
	}{
		{JSONSchema(`{"type":"strnig"}`), `JSON schema: #/type: "strnig" is not a type`},
		{JSONSchema(`{"$ref":"#/$defs/absent"}`), `#/$ref: "#/$defs/absent" points to nothing`},
		{JSONSchema(`{"$ref":"file:///etc/hostname"}`), "not a pointer into this schema"},
		{JSONSchema(`{"$ref":"https://example.org/a.json#/b"}`), "not a pointer into this schema"},
		{JSONSchema(`{"anyOf":[{"$ref":"#"},{"type":"null"}]}`), "leads back here"},
		{JSONSchema(`{"not":{"$ref":"#"}}`), "leads back here"},
		{JSONSchema(`{"if":true,"else":{"$ref":"#"}}`), "leads back here"},
		{JSONSchema(`{"properties":{"a":{"unevaluatedItems":false}}}`), `#/properties/a/unevaluatedItems: the keyword "unevaluatedItems" cannot be enforced`},
		{JSONSchema(`{"uniqueItems":true,"items":{"type":"object"}}`), `#/uniqueItems: "uniqueItems" cannot be enforced for items that hold an object of free names`},
		{JSONSchema(`{"uniqueItems":true,"contains":{"const":1}}`), `#/uniqueItems: "uniqueItems" cannot be enforced where some item must also`},
		{JSONSchema(`{"type":"array","not":{"uniqueItems":true}}`), `#/not/uniqueItems: "uniqueItems" cannot be enforced where "not", "if" or "oneOf" needs an item to repeat`},
		{JSONSchema(`{"uniqueItems":true,"minItems":2,"prefixItems":[{"enum":[1,2]},{"const":1}]}`), "so few values"},
		{JSONSchema(`{"uniqueItems":true,"minItems":2,"items":{"properties":{"a":{"$ref":"#/items"}}}}`), "items of a recursive schema"},
		{JSONSchema(`{"uniqueItems":true,"minItems":3,"items":{"type":"boolean"}}`), "no text"},
		{JSONSchema(`{"uniqueItems":1}`), "#/uniqueItems: expected a value of type boolean"},
		{JSONSchema(`{"contains":true,"maxContains":2}`), `#/maxContains: the keyword "maxContains" cannot be enforced`},
		{JSONSchema(`{"contains":true,"minContains":2}`), `#/minContains: "minContains" cannot be enforced above 1`},
		{JSONSchema(`{"contains":{"const":1},"maxItems":1002}`), "at most 1000"},
		{JSONSchema(`{"dependencies":{"a":"b"}}`), "#/dependencies/a: a schema must be"},
		{JSONSchema(`{"if":true,"then":false}`), "no text"},
		{JSONSchema(`{"format":"regex"}`), `"regex" cannot be enforced`},
		{JSONSchema(`{"oneOf":[{"$ref":"#/$defs/a"},{"$ref":"#/$defs/a"}],"$defs":{"a":true}}`), "no text"},
		{JSONSchema(`{"minProperties":2,"additionalProperties":{"anyOf":[{"type":"null"},{"$ref":"#"}]}}`), `#: "minProperties" cannot count`},
		{JSONSchema(`{"minProperties":3,"propertyNames":{"enum":["a","b"]}}`), "no text"},
		{JSONSchema(`{"multipleOf":123456}`), `"multipleOf" can be enforced only`},
		{JSONSchema(`{"multipleOf":0}`), `above 0`},
		{JSONSchema(`{"minimum":1e-999999999}`), "#/minimum: the number is out of range"},
		{JSONSchema(`{"minLength":-1}`), "#/minLength: expected a whole number"},
		{JSONSchema(`{"required":"a"}`), "#/required: expected a value of type array"},
		{JSONSchema(`{"items":3}`), "#/items: a schema must be"},
		{JSONSchema(`{"type":"null","type":"string"}`), `"type" comes twice`},
		{JSONSchema(`{"pattern":"(a"}`), `#/pattern: missing closing )`},
		{JSONSchema(`{"type":"integer","minimum":0.2,"maximum":0.8}`), "no text"},
		{JSONSchema(`{"items":{"$ref":"#"},"minItems":1}`), "no text"},
		{JSONSchema(`{"type":`), "not JSON"},
		{JSONSchema(``), "not JSON"},
		{JSONSchema(strings.Repeat(`{"items":`, 600) + "true" + strings.Repeat("}", 600)), "500 levels"},
		{JSONSchema(strings.Repeat(" ", 2<<20)), "the limit is 1048576"},
		{Sequence(Literal("a"), JSONSchema(`{"type":1}`)), "#/type: expected a value of type string"},
		{Regex(`(a)\1`), "back-reference"},
		{Regex(`(?<!a)b`), "look-behind"},
		{Regex(`a\b`), "word boundaries"},
		{Regex(`a{1001}`), "at most 1000"},
		{Regex("\xff"), "not valid UTF-8"},
		{Regex(`a^b`), "no text"},
		{Choice(), "no text"},
		{Until(""), "a marker is empty"},
		{Spec{}, "unknown"},
		{EBNF(`start ::= "a"`), "no rule named root"},
		{EBNF("root ::= \"a\"\n  | b"), "grammar: line 2, column 5: rule b is not defined"},
		{EBNF("root ::= \"a\"\nroot ::= \"b\""), "line 2, column 1: rule root is defined twice"},
		{EBNF(`root ::= "a`), "the string is not closed"},
		{EBNF(`root ::= ("a"`), "expected )"},
		{EBNF(`root ::= [z-a]`), "wrong order"},
		{EBNF(`root ::= "a"{3,2}`), "wrong order"},
		{EBNF(`root ::= "\q"`), `\q is not an escape`},
		{EBNF(`root = "a"`), `expected a rule, as in name ::= ..., and found "root = `},
		{EBNF(`root ::= "a" root`), "no text"},
		{EBNF(`root ::= "a"? root "b" | "c"`), "rule root can come back to itself"},
		{EBNF("root ::= " + strings.Repeat("(", 600)), "500 levels"},
		{EBNF(`root ::= "a"` + strings.Repeat("?", 600)), "500 levels"},
	} {
		if _, err := c.Compile(ctx, refusal.spec); err == nil || !strings.Contains(err.Error(), refusal.want) {
			t.Errorf("%.100v: got %v, want %q", refusal.spec, err, refusal.want)
		}
	}
}

// hostile are small sources that would take for ever to compile in full.
var hostile = map[string]Spec{
	"look-ahead":    Regex(`(?!.*a.{40}b).*`),
	"closure":       Regex(strings.Repeat(`(a?b?){1000}`, 20)),
	"classes":       Regex(strings.Repeat(`\pL{1000}`, 3000)),
	"tables":        Regex(`[` + strings.Repeat(`\pL`, 10_001) + `]`),
	"case folding":  Regex(`(?i)` + strings.Repeat(`[B-\u{1e000}]`, 2000)),
	"deep constant": JSONSchema(`{"const":` + strings.Repeat("[", 490) + `"` + strings.Repeat("a", 2000) + `"` + strings.Repeat("]", 490) + `}`),
	"long numbers":  JSONSchema(`{"enum":[` + strings.Repeat("1e-999,", 300) + `1],"allOf":[` + strings.Repeat(`{"multipleOf":1e-999},`, 100) + `true]}`),
	"choices":       JSONSchema(`{"allOf":[` + lines(40, `{"anyOf":[{"minimum":%d},{"maximum":%d}]},`) + `true]}`),
	"patterns":      JSONSchema(`{"patternProperties":{` + lines(40, `"%d-%d":true,`) + `"":true}}`),
	"dependencies":  JSONSchema(`{"properties":{` + lines(40, `"a%d-%d":true,`) + lines(40, `"b%d-%d":true,`) + `"":true},"dependencies":{` + lines(40, `"a%d-%d":["b%[1]d-%[2]d"],`) + `"":[]}}`),
	"diagram":       JSONSchema(`{"allOf":[{"anyOf":[true,` + lines(40, `{"$ref":"#/a%d-%d"},`) + `true]}],"not":{"anyOf":[` + lines(40, `{"allOf":[{"$ref":"#/a%d-%d"},{"maximum":%[1]d}]},`) + `false]},` + lines(40, `"a%d-%d":{"minimum":%[1]d},`) + `"":0}`),
	"witnesses":     JSONSchema(`{"allOf":[` + lines(40, `{"contains":{"enum":[%d,%d]}},`) + `true]}`),
	"clauses":       JSONSchema(`{"type":"object","allOf":[` + lines(40, `{"not":{"allOf":[{"additionalProperties":{"minimum":%d}},{"additionalProperties":{"maximum":%d}}]}},`) + `true]}`),
	"long items":    JSONSchema(`{"uniqueItems":true,"minItems":2,"items":{"pattern":"^a*$","minLength":10000}}`),
	"large set":     JSONSchema(`{"uniqueItems":true,"minItems":1000000000}`),
	"length":        JSONSchema(`{"pattern":"a","minLength":2000000000}`),
	"counts":        JSONSchema(`{"maxProperties":9000,"properties":{` + lines(10_000, `"%d-%d":true,`) + `"":true}}`),
	"rule passes":   EBNF("root ::= r0\n" + lines(3000, `r%d ::= "a" r%[1]d "b" | r%d "c" root`+"\n") + `r3000 ::= "d"`),
}

func TestHostileSourcesRunOutOfSteps(t *testing.T) {
	c := newTestCompiler()
	for name, spec := range hostile {
		err := (&call{Compiler: c, ctx: ctx, account: new(account)}).build(maxCompileSteps/50, errTooComplex, func(b *builder) { b.spec(spec) })
		if err == nil || !strings.Contains(err.Error(), errTooComplex.Error()) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func BenchmarkHostileSources(b *testing.B) {
	for name, spec := range hostile {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := newTestCompiler().Compile(ctx, spec); err == nil {
					b.Log("it compiles")
				}
			}
		})
	}
}

// Definitions that double at each level are compiled once each, and entered only as far as they are read.
func TestDoublingDefinitionsAreCheap(t *testing.T) {
	c := newTestCompiler()
	for spec, text := range map[*Spec]string{
		new(EBNF("root ::= r0\n" + lines(60, "r%d ::= r%d r%[2]d\n") + `r60 ::= "ab"`)):                                                         "ababab",
		new(JSONSchema(`{"$ref":"#/0",` + lines(60, `"%d":{"prefixItems":[{"$ref":"#/%d"},{"$ref":"#/%[2]d"}],"minItems":2},`) + `"60":true}`)): "[[[[[[",
	} {
		checkedMask(t, feed(t, start(t, c, *spec), text))
	}
}
