package grammar

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

type sample struct{ name, schema string }

// samples are the schemas that Pydantic and Zod wrote (see scripts/), and some that neither would.
func samples(t testing.TB) (all []sample) {
	for _, source := range []string{"pydantic", "zod", "written"} {
		data, err := os.ReadFile("testdata/" + source + ".json")
		var schemas map[string]json.RawMessage
		if err != nil || json.Unmarshal(data, &schemas) != nil {
			t.Fatalf("%s: %v", source, err)
		}
		for _, name := range slices.Sorted(maps.Keys(schemas)) {
			all = append(all, sample{source + " " + name, string(schemas[name])})
		}
	}
	return all
}

type javaScriptPattern struct{ *regexp2.Regexp }

func (p javaScriptPattern) MatchString(text string) bool {
	ok, err := p.Regexp.MatchString(text)
	return ok && err == nil
}

// A validator is an independent judge of documents.
type validator func(document string) error

// readNullable rewrites OpenAPI's "nullable", which the validator does not know, as the type "null".
func readNullable(schema any) {
	switch v := schema.(type) {
	case []any:
		for _, item := range v {
			readNullable(item)
		}
	case map[string]any:
		if name, ok := v["type"].(string); ok && v["nullable"] == true && name != "null" {
			v["type"] = []any{name, "null"}
		}
		for _, field := range v {
			readNullable(field)
		}
	}
}

func newValidator(schema string) (validator, error) {
	source, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	readNullable(source)
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	for _, name := range all("semver", "period") { // which are this validator's own
		c.RegisterFormat(&jsonschema.Format{Name: name, Validate: func(any) error { return nil }})
	}
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		re, err := regexp2.Compile(pattern, regexp2.ECMAScript)
		return javaScriptPattern{re}, err
	})
	if err := c.AddResource("schema.json", source); err != nil {
		return nil, err
	}
	compiled, err := c.Compile("schema.json")
	return func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil || !utf8.ValidString(document) {
			return fmt.Errorf("not JSON in UTF-8: %w", err)
		}
		return compiled.Validate(value)
	}, err
}

func mustValidator(t testing.TB, schema string) validator {
	t.Helper()
	validate, err := newValidator(schema)
	if err != nil {
		t.Fatal(err)
	}
	return validate
}

// ramble writes a document of random allowed tokens, with a taste for those that close something.
// It gives up after a while. A dead end fails the test, as an empty mask is an error.
func ramble(t testing.TB, s State, random *rand.Rand, maskOf func(testing.TB, State) []uint32) (document string, finished bool) {
	return rambleFor(t, 400, s, random, maskOf)
}

// rambleFor is ramble for at most so many tokens. After the first 400 it closes what it can more often.
func rambleFor(t testing.TB, tokens int, s State, random *rand.Rand, maskOf func(testing.TB, State) []uint32) (document string, finished bool) {
	for i := range tokens {
		var allowed, closing []int32
		for mask, token := maskOf(t, s), int32(0); int(token) < len(testWords); token++ {
			if has(mask, token) {
				if allowed = append(allowed, token); token == endToken || strings.ContainsAny(testWords[token], `"]},@`) {
					closing = append(closing, token)
				}
			}
		}
		if len(closing) > 0 && (random.IntN(4) == 0) != (i >= 400) {
			allowed = closing
		}
		token := allowed[random.IntN(len(allowed))]
		if token == endToken {
			return document, true
		}
		s, _ = s.next(token)
		document += testWords[token]
	}
	return document, false
}

func plainMask(t testing.TB, s State) []uint32 {
	mask, err := s.Mask(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return mask
}

func TestRandomDocumentsOfSamplesAreValid(t *testing.T) {
	c := newTestCompiler()
	for _, sample := range samples(t) {
		t.Run(sample.name, func(t *testing.T) {
			s, validate, random := start(t, c, JSONSchema(sample.schema)), mustValidator(t, sample.schema), rand.New(rand.NewPCG(1, 2))
			judged := 0
			for i := range 40 {
				maskOf := plainMask
				if i < 3 {
					maskOf = checkedMask
				}
				if document, finished := ramble(t, s, random, maskOf); finished {
					judged++
					if err := validate(document); err != nil {
						t.Fatalf("%q: %v", document, err)
					}
				}
			}
			if judged < 10 {
				t.Errorf("only %d documents came to an end", judged)
			}
		})
	}
}

func TestSchemas(t *testing.T) {
	format := func(name string) Spec { return JSONSchema(`{"format":"` + name + `"}`) }
	quoted := func(texts ...string) []string {
		for i, text := range texts {
			texts[i] = `"` + text + `"`
		}
		return texts
	}
	checkExamples(t, []example{
		{JSONSchema("\ufeff{\r\n\r\n\"type\": \"null\"}\r\n"), all("null"), all("1")},
		{JSONSchema(`true`), all("1e9", `[[{"a":[]}]]`, `"\/\u0041"`), all("", "+1", "1.")},
		{JSONSchema(`{"type":"string","nullable":true,"x-unknown":1,"format":"password"}`), all("null", `"a"`), all("1")},
		{JSONSchema(`{"minLength":2,"maxLength":2}`), quoted("日本", `\ud83d\ude00😀`, `\n\\`), quoted("a", `\ud83d\ude00`, "abc")},
		{JSONSchema(`{"minLength":22,"maxLength":45}`), quoted(strings.Repeat("a", 22), strings.Repeat("é", 45)), quoted(strings.Repeat("a", 21), strings.Repeat("a", 46))},
		{JSONSchema(`{"pattern":"^(ab)+$","minLength":3,"maxLength":45}`), quoted("abab", strings.Repeat("ab", 22)), quoted("ab", strings.Repeat("ab", 23))},
		{JSONSchema(`{"pattern":"[\"é😀]\\s"}`), quoted(`a\"\nb`, `\u00E9 `, `\ud83d\ude00\u00a0`), quoted("a ", `\ud83d\ude01 `)},
		// Patterns of other releases of Pydantic and Zod.
		{JSONSchema(`{"pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"}`), quoted("-1.5", ".5"), quoted("", "-.", "1..")},
		{JSONSchema(`{"pattern":"^(?!\\.)(?!.*\\.\\.)[a-z.]*@b$"}`), quoted("a.a@b"), quoted(".a@b", "a..a@b")},
		{JSONSchema(`{"format":"time","pattern":"^\\d\\d:\\d\\d$"}`), quoted("12:30"), quoted("12:30:00Z")},
		{JSONSchema(`{"exclusiveMinimum":0,"exclusiveMaximum":1}`), all("0.5", "0.9999999999999999", "0.00001"), all("0", "-0.0", "1.0", "0.99999999999999999", "0.000")},
		{JSONSchema(`{"type":"integer","maximum":18446744073709551615}`), all("18446744073709551615"), all("18446744073709551616")},
		{JSONSchema(`{"enum":[1.0,2,"a",[1]],"const":1}`), all("1.0"), all("2", `"a"`)},
		{JSONSchema(`{"type":"object","properties":{}}`), all("{}"), all(`{"a":1}`)},
		{JSONSchema(`{"properties":{"a":{"type":"null"}},"additionalProperties":{"type":"integer"}}`),
			all(`{"a":null,"ab":1,"":2}`), all(`{"a":1}`, `{"\u0061":1}`, `{"a":null,"a":1}`)},
		{JSONSchema(`{"properties":{"a":{"$ref":"#/$defs/endless"}},"$defs":{"endless":{"properties":{"b":{"$ref":"#/$defs/endless"}},"required":["b"]}}}`),
			all(`{}`), all(`{"a":{}}`)},
		{JSONSchema(`{"oneOf":[{"properties":{"k":{"const":1}}},{"properties":{"k":{"const":2}}}],"discriminator":{"propertyName":"k"}}`), all(`{"k":2}`), all(`{}`)},
		{format("date"), quoted("2024-02-29", "2000-02-29", "1999-12-31"), quoted("2023-02-29", "1900-02-29", "2023-04-31", "0000-01-01")},
		{format("date-time"), quoted("2024-01-31T23:59:59.123Z", "2024-01-31T00:00:00-05:30"), quoted("2024-01-31T24:00:00Z", "2024-01-31T00:00:00")},
		{format("duration"), quoted("P3DT4H", "PT90S", "P2W"), quoted("P", "PT", "P1WT1H")},
		{format("email"), quoted("first.last+tag@mail.example-site.org"), quoted("a@b", "a..b@c.de")},
		{format("ipv6"), quoted("::", "::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8"), quoted(":::", "1:2:3:4:5:6:7::8", "1::2::3")},
		{format("uri"), quoted("https://example.org:8080/a%20b?q=1&r#top", "http://10.0.0.1"), quoted("example.org", "http://a/ b", "http://a/%2")},
	})
}
