package grammar

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var conditionSeeds = flag.Int("condition-seeds", 300, "how many random schemas with conditions to check")

var expectedRefusal = regexp.MustCompile(`"(uniqueItems|minProperties)" cannot|too complex`)

// conditional draws a schema with the keywords that need a condition. Like schema, it declares its types and its
// other members, so the grammar has to allow the valid documents in some order of their members.
func (m maker) conditional(depth int, nested bool) string {
	if depth == 0 {
		return m.schema(m.IntN(2), nested)
	}
	inner := func() string { return m.conditional(m.IntN(depth), true) }
	beside := func() string { return m.conditional(m.IntN(depth), nested) }
	name := func() string { return pick(m, someNames...) }
	object := `{"type":"object","additionalProperties":` + pick(m, "true", inner())
	switch m.IntN(10) {
	case 0:
		return `{"not":` + beside() + "}"
	case 1:
		return `{"if":` + beside() + m.some(`,"then":`+beside(), `,"else":`+beside()) + "}"
	case 2, 3:
		return fmt.Sprintf(`{"oneOf":[%s,%s%s]}`, beside(), beside(), m.some(","+beside()))
	case 4:
		return fmt.Sprintf(`{%q:[%s,%s]}`, pick(m, "allOf", "anyOf"), beside(), beside())
	case 5:
		return object + `,"dependentRequired":{` + name() + ":[" + name() + "]}" + m.some(`,"dependentSchemas":{`+name()+":"+beside()+"}") + "}"
	case 6:
		return object + `,"properties":{` + name() + ":" + inner() + "}" +
			m.some(`,"required":[`+name()+"]", `,"propertyNames":`+pick(m, `{"not":{"const":"a"}}`, `{"oneOf":[{"pattern":"a"},{"maxLength":1}]}`), `,"minProperties":2`) + "}"
	case 7:
		return `{"type":"array","contains":` + inner() + m.some(`,"items":`+inner(), `,"maxItems":2`) + "}"
	case 8:
		return `{"type":"array","uniqueItems":true,"items":` + m.conditional(m.IntN(depth), false) + m.some(`,"minItems":2`, `,"maxItems":3`) + "}"
	}
	return m.schema(2, nested)
}

// shuffled writes a parsed document with its members in a random order.
func (m maker) shuffled(document any) string {
	var parts []string
	switch v := document.(type) {
	case []any:
		for _, item := range v {
			parts = append(parts, m.shuffled(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, m.shuffled(name)+":"+m.shuffled(v[name]))
		}
		m.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		return "{" + strings.Join(parts, ",") + "}"
	}
	text, _ := json.Marshal(document)
	return string(text)
}

// TestConditionsAllowTheValidDocumentsAndNoOthers holds random schemas against an independent validator, both ways.
func TestConditionsAllowTheValidDocumentsAndNoOthers(t *testing.T) {
	c := newTestCompiler()
	var refused, valid, invalid, lost int
	for seed := range *conditionSeeds {
		m := newMaker(seed)
		schema := m.conditional(3, false)
		validate := mustValidator(t, schema)
		g, err := c.Compile(ctx, JSONSchema(schema))
		if err != nil && !strings.Contains(err.Error(), "no text") {
			if refused++; !expectedRefusal.MatchString(err.Error()) {
				t.Errorf("%s: %v", schema, err)
			}
			continue
		}
		for range 100 {
			document := m.document(2)
			if validate(document) != nil {
				if invalid++; err == nil && takes(g, document) {
					t.Fatalf("%s\nallows %q", schema, document)
				}
				continue
			}
			var parsed any
			_ = json.Unmarshal([]byte(document), &parsed) // as the validator has
			found := false
			for i := 0; i < 300 && !found && err == nil; i++ {
				found = takes(g, m.shuffled(parsed))
			}
			// Sets hold no free members, and no arrays where their items have no schema.
			if valid++; !found && (!strings.Contains(schema, "uniqueItems") || !strings.ContainsAny(document[1:], "[{")) {
				lost++
				t.Logf("%s\nloses %q", schema, document)
			}
		}
		for i := 0; i < 4 && err == nil; i++ {
			document, finished := ramble(t, g.Start([]int32{endToken}), m.Rand, pick(m, checkedMask, plainMask, plainMask, plainMask))
			if problem := validate(document); finished && problem != nil {
				t.Fatalf("%s\n%q: %v", schema, document, problem)
			}
		}
	}
	// A few documents are lost: those that need an item to repeat, or several free members that each fail an atom.
	if seeds := *conditionSeeds; refused > seeds/20 || valid < 15*seeds || invalid < 15*seeds || lost > valid/500 {
		t.Errorf("%d schemas are refused; of %d valid documents %d are lost, and %d are invalid", refused, valid, lost, invalid)
	}
	t.Logf("%d schemas are refused; of %d valid documents %d are lost, and %d are invalid", refused, valid, lost, invalid)
}

func TestConditions(t *testing.T) {
	const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#"`
	checkExamples(t, []example{
		{JSONSchema(`{"type":"string","not":{"enum":["a","é"]}}`), all(`"ab"`, `""`), all(`"a"`, `"\u0061"`, `"\u00e9"`)},
		{JSONSchema(`{"oneOf":[{"type":"integer"},{"minimum":2}]}`), all("1", "2.5"), all("2", "2.0", "1.5", "2.00000000000000000001", "25e-1")},
		{JSONSchema(`{"type":"number","not":{"const":0}}`), all("0.01", "-1"), all("0", "-0.0", "0e1")},
		{JSONSchema(`{"not":{"enum":[null,[1],{"a":1}]}}`), all("true", "[]", "[1,1]", "[2]", `{"a":2}`, `{"a":1,"b":1}`), all("null", "[1]", "[1.0]", `{"a":1}`, `{"a":2,"a":1}`)},
		{JSONSchema(`{"properties":{"a":{},"b":{},"c":{}},"dependencies":{"c":["a"],"b":{"required":["d"]}}}`),
			all(`{"a":1,"c":1}`, `{"b":1,"d":1}`), all(`{"c":1}`, `{"b":1}`, `{"a":1,"d":1}`)},
		{JSONSchema(`{"properties":{"r":{},"w":{},"h":{}},"oneOf":[{"required":["r"]},{"required":["w","h"]}]}`),
			all(`{"r":1}`, `{"r":1,"w":1}`, `{"w":1,"h":1}`), all(`{}`, `{"r":1,"w":1,"h":1}`)},
		// The members of "then" and "else" are written only where they apply.
		{JSONSchema(`{"properties":{"k":{}},"required":["k"],"if":{"properties":{"k":{"const":1}}},"then":{"properties":{"x":{"type":"null"}}},"else":{"required":["y"]}}`),
			all(`{"k":1}`, `{"k":1,"x":null}`, `{"k":2,"y":1}`), all(`{"k":1,"x":1}`, `{"k":1,"y":1}`, `{"k":2}`, `{"k":1.0,"y":1}`, `{"k":2,"x":null,"y":1}`)},
		{JSONSchema(`{"properties":{"k":{}},"required":["k"],"if":{"properties":{"k":{"const":1}}},"then":{"required":["x","y"]},"else":{"required":["y","x"]}}`),
			all(`{"k":1,"x":1,"y":1}`, `{"k":2,"y":1,"x":1}`), all(`{"k":2,"y":1}`)},
		// A member of another branch is written only if nothing else can fail that branch.
		{JSONSchema(`{"oneOf":[{"properties":{"a":{"type":"null"}}},{"properties":{"a":{"type":"string"},"b":{"type":"null"}}}]}`), all(`{"a":null}`), all(`{}`, `{"a":null,"b":1}`)},
		{JSONSchema(`{"properties":{"a":{}},"not":{"properties":{"b":{"type":"null"}}}}`), all(`{"a":1,"b":1}`), all(`{"a":1}`, `{"b":null}`)},
		// A parser keeps the last member of a name.
		{JSONSchema(`{"type":"object","not":{"additionalProperties":{"type":"null"}}}`), all(`{"a":null,"b":1}`), all(`{}`, `{"a":1,"a":null}`)},
		{JSONSchema(`{"oneOf":[{"additionalProperties":{"type":"null"}},{"additionalProperties":{"type":"string"}}]}`), all(`{"a":"","b":""}`), all(`{}`, `{"a":"","b":null}`)},
		{JSONSchema(`{"allOf":[{"contains":{"const":1}},{"contains":{"const":2}}],"maxItems":1000}`), all(`[3,2,3,1,3]`), all(`[]`, `[1,1]`)},
		{JSONSchema(`{"contains":false,"minContains":0}`), all(`[]`, `[1]`), nil},
		// Forms that are never written, such as a URI without a host, still have the format.
		{JSONSchema(`{"type":"string","not":{"format":"uri"}}`), all(`"a b"`), all(`"http://a"`, `"urn:a"`)},
		{JSONSchema(`{"enum":["urn:a","a"],"oneOf":[true,{"format":"uri"}]}`), all(`"a"`), all(`"urn:a"`)},
		{JSONSchema(`{"properties":{"a":{"pattern":"^(urn:a|a)$"}},"required":["a"],"not":{"properties":{"a":{"format":"uri"}}}}`), all(`{"a":"a"}`), all(`{"a":"urn:a"}`)},
		// A validator ignores "discriminator", and before 2019 all that stands beside "$ref".
		{JSONSchema(`{"type":["object","null"],"not":{"type":"object","discriminator":{"propertyName":"k"}}}`), all(`null`), all(`{}`)},
		{JSONSchema(`{"not":{"$ref":"#/n","minimum":5},"n":{"type":"number"}}`), all("1"), all("5")},
		{JSONSchema(`{` + draft7 + `,"not":{"$ref":"#/n","minimum":5},"n":{"type":"number"}}`), all("null"), all("1")},
		{Arguments(`{"properties":{"a":{"type":"string","not":{"const":"x"}},"b":{"type":"null"}},"dependentRequired":{"b":["a"]}}`,
			Notation{AnyOrder: true, Value: Brackets{"=", ";"}, Strings: []Brackets{{"='", "';"}}}), all(`a='y';b=None;`), all(`a='x';`, `b=null;`)},
	})
}

// Each format's outline must hold what is written for it, and the valid forms that are not.
func TestOutlinesHoldTheirFormats(t *testing.T) {
	c := newTestCompiler()
	for name, f := range formats {
		if _, err := c.Compile(ctx, Regex("(?!("+f.outline+")$)("+f.pattern+")")); err == nil || !strings.Contains(err.Error(), "no text") {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, text := range map[string]string{
		"time": "23:59:60Z", "date-time": "2024-01-31t00:00:00z", "duration": "P1234567D", "email": `"a b"@[10.0.0.1]`, "hostname": "1.2.3.4",
		"idn-hostname": "日本.jp", "ipv6": "::ffff:10.0.0.1", "uri": "mailto:a@b", "uri-reference": "//a",
	} {
		if !takes(start(t, c, Regex(formats[name].outline)).Grammar(), text) {
			t.Errorf("%s: %q", name, text)
		}
	}
}

func TestManyConditionsAreWithinTheLimits(t *testing.T) {
	c := newTestCompiler()
	for _, e := range []struct{ schema, good, bad string }{
		{`{"oneOf":[` + lines(500, `{"const":"%d of %d"},`) + `false]}`, `"7 of 8"`, `"7"`},
		{`{"oneOf":[` + lines(200, `{"properties":{"a":{"maximum":%d},"k":{"const":"%d"}},"required":["k"]},`) + `false]}`, `{"a":7,"k":"8"}`, `{"a":8,"k":"8"}`},
		{`{"properties":{"k":{"type":"string"}},"required":["k"],"allOf":[` + lines(100, `{"if":{"properties":{"k":{"const":"%d"}}},"then":{"required":["%d"]}},`) + `true]}`,
			`{"k":"7","8":1}`, `{"k":"7"}`},
		{`{"dependentRequired":{` + lines(100, `"%d":["%d"],`) + `"":[]}}`, `{"99":1,"100":1}`, `{"98":1,"100":1}`},
		{`{"oneOf":[` + lines(10, `{"pattern":"<%d of %d>"},`) + `false]}`, `"a<7 of 8>"`, `"<1 of 2><7 of 8>"`},
	} {
		if g := start(t, c, JSONSchema(e.schema)).Grammar(); !takes(g, e.good) || takes(g, e.bad) {
			t.Errorf("%.80s", e.schema)
		}
	}
}
