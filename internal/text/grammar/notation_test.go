package grammar

import (
	"fmt"
	"testing"
)

const tideSchema = `{"properties": {"unit": {"enum": ["m", null]}, "port": {"type": "string", "maxLength": 6}, "days": {"type": "array", "items": {"$ref": "#"}},
	"high": {"type": "boolean"}}, "required": ["port"]}`

func TestArgumentsInEachNotation(t *testing.T) {
	tag := Brackets{">\n", "\n</p>"}
	xml := Notation{BeforeName: "<p=", Separator: "\n", Value: tag, Strings: []Brackets{tag}}
	typed := Notation{BeforeName: "<", Value: Brackets{" json>", "</>"}, Strings: []Brackets{{" text>", "</>"}}}
	python := Notation{Separator: ", ", Value: Brackets{Open: "="}}
	quoted := Notation{Separator: ",", Value: Brackets{Open: ":"}, Quote: "<q>"}
	checkExamples(t, []example{
		{Arguments(tideSchema, xml),
			all("<p=port>\n\"é\\\n\n</p>", "<p=unit>\nm</p>\n<p=port>\n\n</p>\n<p=high>\nTrue\n</p>", "<p=unit>\nnull\n</p>\n<p=port>\na\n</p>\n<p=days>\n[{\"port\": \"</p>\"}]\n</p>"),
			all("", `{"port": "a"}`, "<p=port>\n1234567\n</p>", "<p=port>\n</p>a\n</p>", "<p=unit>\n\"m\"\n</p>\n<p=port>\na\n</p>", "<p=port>\na\n</p>\n<p=high>\nyes\n</p>")},
		{Arguments(`{"type": "object"}`, typed), all("", "<a text>1</><b:c json>[1]</>"), all(`<a json>"1"</>`, "<a json>b</>")},
		{Arguments(tideSchema, python), all(`unit=None, port="a\n", days=[{"port": "b", "high": False}]`), all(`port=a`, `days=[]`, `port="a", days=[port="b"]`)},
		{Arguments(tideSchema, quoted), all("unit:<q>m<q>,port:<q>\"\n<q>,days:[{port:<q><q>}]"), all(`port:"a"`, "port:<q>a<q>b<q>", `port:<q><q>,days:[{"port":<q><q>}]`)},
		{Arguments(`{"type": "object"}`, quoted), all("a:{b:[<q>\"<q>,1]}"), all(`a:{b:"c"}`, "a:{b:c:1}")},
		{Arguments(`{"properties": {"a": {"type": "array", "uniqueItems": true, "items": {"type": ["boolean", "null"]}}}}`, python),
			all("a=[true, false, null]"), all("a=[True, true]", "a=[null, None]")},
		// One notation's parts are not another's.
		{Sequence(JSON(), Arguments(`{"type": "object"}`, quoted), JSON()), all(`{"a":{"b":"c"}}a:{b:<q>c<q>}{"a":{"b":"c"}}`), all(`{"a":[True]}{}`, `{}{"a":{b:1}}`)},
	})
}

func TestOptionalMembersInAnyOrder(t *testing.T) {
	checkExamples(t, []example{
		{Arguments(tideSchema, Notation{AnyOrder: true}),
			all(`{"port": "a", "unit": "m"}`, `{"high": true, "unit": null, "port": "a", "days": [{"port": "b", "unit": "m"}]}`),
			all(`{}`, `{"unit": "m"}`, `{"port": "a", "port": "a"}`, `{"unit": "m", "port": "a", "unit": "m"}`, `{"port": "a",}`)},
		{Arguments(tideSchema, Notation{}), nil, all(`{"port": "a", "unit": "m"}`)},
		{Arguments(`{"properties": {"a": {}, "b": {}, "c": {}, "d": {}, "e": {}, "f": {}, "g": {}, "h": {}}, "additionalProperties": {"type": "null"}}`, Notation{AnyOrder: true}),
			all(`{}`, `{"h":1,"g":1,"b":1,"a":1}`, `{"a":1,"h":1,"z":null}`, `{"z":null}`), all(`{"z":1}`, `{,"h":1}`)},
	})
}

func TestMembersInAnyOrderAreValid(t *testing.T) {
	c, finished := newTestCompiler(), 0
	for seed := range 150 {
		m := newMaker(seed)
		schema := fmt.Sprintf(`{"type": "object", "properties": {"a": %s, "ab": %s}, "required": [%s]}`, m.schema(2, true), m.schema(2, true), pick(m, "", `"ab"`))
		g, err := c.Compile(ctx, Arguments(schema, Notation{AnyOrder: true}))
		if err != nil {
			continue // it has no value, or cannot be enforced
		}
		if document, ok := ramble(t, g.Start([]int32{endToken}), m.Rand, plainMask); ok {
			if finished++; mustValidator(t, schema)(document) != nil {
				t.Errorf("%s\n%q is not valid", schema, document)
			}
		}
	}
	if finished < 50 {
		t.Errorf("only %d documents were finished", finished)
	}
}

func TestFallbacksAndExceptions(t *testing.T) {
	checkExamples(t, []example{
		{OrElse(Regex("a"), Regex("b")), all("a"), all("b")},
		{OrElse(Regex("("), Regex("b")), all("b"), all("(")},
		{Sequence(OrElse(Arguments("false", Notation{Value: Brackets{Open: "="}}), Literal("a")), JSONSchema(`{"type": "null"}`)), all("anull"), all("aNone")},
		{TextExcept(all(`{"name": "a"`, "<|call|>"), "[TOOL]"),
			all("", `{"name": "ab"}`, `{"name": `, `so {"name": "a"`, "a<|call|>"), all(`{"name": "a"`, " {\n\"name\":\"a\"}", " <|call|>", "{[TOOL]")},
	})
	c := newTestCompiler()
	if has(checkedMask(t, start(t, c, TextExcept(all("<|call|>")))), tokenOf("<|call|>")) {
		t.Error("a special token may spell a beginning")
	}
}
