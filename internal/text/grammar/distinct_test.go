package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func setOf(items string, more ...string) Spec {
	return JSONSchema(`{"uniqueItems":true,"items":` + items + strings.Join(more, "") + "}")
}

func TestSets(t *testing.T) {
	checkExamples(t, []example{
		{setOf(`{"type":"string"}`),
			all(`[]`, `["a","aa","","a a", "ab","\"","\\"]`, `["a\",\"a","a"]`, `["\ud83d\ude00","\ud83d\ude01"]`, `["1.0","1"]`),
			all(`["a","a"]`, `["",""]`, `["a","b","\u0061"]`, `["😀","\uD83D\ude00"]`, `["/","\/"]`, `["\"","\u0022"]`, `["\n","\u000A"]`)},
		{setOf(`{"type":"integer"}`), all(`[1,10,100,-1,12]`, `[100,10,1]`), all(`[12,1,12]`, `[0,-0]`)},
		{setOf(`{"type":"number"}`), all(`[1.0,1.05,2,20,0.50,-0.5]`), all(`[1,1.0]`, `[1.50,1.5]`, `[0,-0.0]`, `[10,1e1]`, `[0.1,0.10000000000000001]`)},
		{setOf(`{}`), all(`[1,"1",true,"true",null]`), all(`[null,null]`, `[{"a":1,"b":2},{"b":2,"a":1}]`)},
		{setOf(`{"enum":["a","ab",1e2,100]}`), all(`["ab",100,"a"]`), all(`["a","a"]`, `[100,1e2]`)},
		{setOf(`{"enum":["a","b","c"]}`, `,"minItems":2,"maxItems":2`), all(`["c","a"]`), all(`["c"]`, `["a","b","c"]`, `["b","b"]`)},
		{setOf(`{"anyOf":[{"properties":{"x":{},"y":{}}},{"properties":{"y":{},"x":{}}}]}`),
			all(`[{"x":1,"y":2},{"x":2,"y":1},{}]`), all(`[{"x":1,"y":2},{ "x": 1.0,`+"\n"+`"y":2 }]`, `[{"x":1,"y":2},{"y":2,"x":1}]`)},
		{setOf(`{"properties":{"x":{},"y":{"properties":{"y":{},"x":{}}}}}`), all(`[{"x":1,"y":{"y":1,"x":1}}]`), all(`[{"y":{"x":1,"y":1}}]`)},
		{setOf(`{"anyOf":[{"properties":{"p":{"properties":{"x":{},"y":{}}}}},{"properties":{"p":{"properties":{"y":{},"x":{}}}}}]}`),
			all(`[{"p":{"x":1,"y":2}}]`), all(`[{"p":{"x":1,"y":2}},{"p":{"y":2,"x":1}}]`)},
		{setOf(`{"uniqueItems":true,"items":{"type":"boolean"}}`), all(`[[true,false],[false,true],[true],[]]`), all(`[[true],[true]]`, `[[true,true]]`)},
		{setOf(`{"properties":{"next":{"$ref":"#"}}}`), all(`[{"next":[{},{"next":[]}]},{}]`), all(`[{"next":[{},{}]}]`, `[{"next":[]},{"next":[ ]}]`)},
		{setOf(`{"type":"string"}`, `,"prefixItems":[{"const":"a"},{"type":"integer"}]`), all(`["a",1,"b"]`), all(`["a",1,"a"]`)},
		{JSONSchema(`{"uniqueItems":true,"enum":[[1,1.0],[{"a":1},{"a":2}]]}`), all(`[{"a":1},{"a":2}]`), all(`[1,1.0]`)},
		{JSONSchema(`{"type":"array","if":{"minItems":3},"then":{"uniqueItems":true}}`), all(`[1,1]`, `[1,2,3]`), all(`[1,2,1]`)},
		{JSONSchema(`{"minProperties":2}`), all(`{"a":1,"ab":1}`, `{"a:":{"a":1,"a":2},"a":1}`), all(`{"a":1}`, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`)},
		{Arguments(`{"properties":{"a":{"uniqueItems":true}}}`, Notation{Quote: "<|call|>", Value: Brackets{Open: ":"}, Separator: ","}),
			all(`a:[<|call|>x y<|call|>,<|call|>xy<|call|>, true]`), all(`a:[<|call|>x<|call|>, <|call|>x<|call|>]`, `a:[true,True]`)},
	})
}

func TestASpecialTokenAndItsTextAreTheSameQuote(t *testing.T) {
	const quote = endToken + 1
	s := start(t, newTestCompiler(), Arguments(`{"properties":{"a":{"uniqueItems":true}}}`, Notation{Quote: testWords[quote], Value: Brackets{Open: ":"}}))
	s, _ = feed(t, s, `a:[<|call|>x<|call|>,`).next(quote)
	if has(checkedMask(t, feed(t, s, "x")), quote) || !has(checkedMask(t, feed(t, s, "xx")), quote) {
		t.Error("only the second text may end")
	}
}

// With few values, most prefixes could lead only to a repeat. An empty mask or a walk that never ends fails the test.
func TestASetWithFewValuesHasNoDeadEnd(t *testing.T) {
	c, random := newTestCompiler(), rand.New(rand.NewPCG(1, 2))
	for items, values := range map[string]int{
		`{"enum":["a","aa","é","éa",""]}`:                              5,
		`{"pattern":"^[aé]{1,2}$"}`:                                    6,
		`{"type":"integer","minimum":-1,"maximum":12}`:                 14,
		`{"minimum":0,"maximum":1,"multipleOf":0.25}`:                  5,
		`{"properties":{"a":{"type":"boolean"},"b":{"const":0}}}`:      6,
		`{"uniqueItems":true,"items":{"type":"boolean"},"minItems":1}`: 4,
	} {
		spec := setOf(items, fmt.Sprintf(`,"minItems":%d`, values))
		s, validate := start(t, c, spec), mustValidator(t, spec.Texts[0])
		for range 5 {
			if document, finished := rambleFor(t, 4000, s, random, checkedMask); !finished || validate(document) != nil {
				t.Errorf("%s: %q: %v", items, document, validate(document))
			}
		}
		if _, err := c.Compile(ctx, setOf(items, fmt.Sprintf(`,"minItems":%d`, values+1))); err == nil {
			t.Errorf("%s has more than %d values", items, values)
		}
	}
}

func TestTheItemsOfASetShareTheirMasks(t *testing.T) {
	c := newTestCompiler()
	s := feed(t, start(t, c, setOf(`{"type":"string"}`)), `["a","b`)
	if n := walks(c, func() {
		for _, char := range strings.Repeat("some text ", 20) {
			plainMask(t, s)
			s = feed(t, s, string(char))
		}
	}); n > 10 {
		t.Errorf("%d walks for 200 tokens", n)
	}
}

func TestASetStopsGrowingAtItsLimit(t *testing.T) {
	s := feed(t, start(t, newTestCompiler(), setOf(`{"type":"string"}`)), "[")
	for items := range 10_000 {
		for _, c := range fmt.Appendf(nil, `"%04d",`, items) {
			var err error
			if s, err = s.Next(ctx, int32(c)); err != nil {
				if !errors.Is(err, errSetTooLarge) || items < 100<<10/(6+16) {
					t.Errorf("after %d items: %v", items, err)
				}
				return
			}
		}
	}
	t.Error("the state has no limit")
}
