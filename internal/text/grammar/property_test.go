package grammar

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A maker draws random schemas, patterns and grammars.
type maker struct{ *rand.Rand }

func newMaker(seed int) maker { return maker{rand.New(rand.NewPCG(uint64(seed), 0))} }

func pick[T any](m maker, options ...T) T { return options[m.IntN(len(options))] }

// some joins a random part of the options, in order.
func (m maker) some(options ...string) string {
	return strings.Join(slices.DeleteFunc(options, func(string) bool { return m.IntN(2) == 0 }), "")
}

// allows feeds a document in random tokens, and reports whether the masks let it through to its end.
func (m maker) allows(t *testing.T, s State, document string) bool {
	for document != "" {
		var fitting []int32
		for token, text := range s.request.vocabulary.spellings {
			if text != "" && strings.HasPrefix(document, text) {
				fitting = append(fitting, int32(token))
			}
		}
		token := pick(m, fitting...)
		if !has(plainMask(t, s), token) {
			return false
		}
		s, _ = s.next(token)
		document = document[len(testWords[token]):]
	}
	return has(plainMask(t, s), endToken)
}

var (
	someNames   = all(`"a"`, `"ab"`, `"name"`, `"é"`)
	someNumbers = all("0", "1", "-1", "2", "12", "100", "0.5", "-1.25", "99.75")
	someStrings = all(`""`, `"a"`, `"ab"`, `"aaa"`, `"bab"`, `"éa"`, `"日本"`, `"\"\n"`, `"😀"`, `"12"`)
)

// document writes as the grammars do: keys in one order, and numbers and characters in one way.
func (m maker) document(depth int) string {
	var parts []string
	gap := pick(m, "", "", " ", "\n  ")
	switch kind := m.IntN(6); {
	case kind == 0 && depth > 0:
		for range m.IntN(4) {
			parts = append(parts, m.document(depth-1))
		}
		return "[" + gap + strings.Join(parts, ","+gap) + "]"
	case kind <= 2 && depth > 0:
		for _, name := range someNames {
			if m.IntN(3) == 0 {
				parts = append(parts, name+pick(m, ":", ": ")+m.document(depth-1))
			}
		}
		return "{" + strings.Join(parts, ","+gap) + gap + "}"
	}
	return pick(m, pick(m, someNumbers...), pick(m, someStrings...), pick(m, "null", "true", "false"))
}

// schema declares its types and its other members, and lists names in the order of document, so
// that the grammar has to allow every valid document. Only below a container may it refer to the root.
func (m maker) schema(depth int, nested bool) string {
	inner := func() string { return m.schema(depth-1, true) }
	count := func(keyword string, least, most int) string {
		return fmt.Sprintf(`,%q:%d`, keyword, least+m.IntN(most-least+1))
	}
	kind := m.IntN(9)
	if depth == 0 {
		kind = m.IntN(4)
	}
	switch kind {
	case 0:
		if nested && m.IntN(2) == 0 {
			return `{"$ref":"#"}`
		}
		return pick(m, "true", "true", "false", `{"type":["boolean","null"]}`)
	case 1:
		bound := func(keyword string) string { return fmt.Sprintf(`,%q:%s`, keyword, pick(m, someNumbers...)) }
		return `{"type":` + pick(m, `"number"`, `"integer"`) + m.some(bound(pick(m, "minimum", "exclusiveMinimum")),
			bound(pick(m, "maximum", "exclusiveMaximum")), pick(m, "", `,"multipleOf":0.25`, `,"multipleOf":3`)) + "}"
	case 2:
		return `{"type":"string"` + m.some(count("minLength", 0, 2), count("maxLength", 1, 4),
			`,"pattern":`+pick(m, `"a"`, `"^[ab]*$"`, `"^(?!b)"`, `"[^a-z]$"`)) + "}"
	case 3:
		return fmt.Sprintf(`{"enum":[%s,%s,%s,%s]}`, m.document(0), m.document(0), m.document(0), m.document(1))
	case 4:
		return `{"type":"array"` + m.some(`,"items":`+inner(), `,"prefixItems":[`+inner()+m.some(","+inner())+"]", count("minItems", 0, 2), count("maxItems", 1, 3)) + "}"
	case 5, 6:
		var properties []string
		for _, name := range someNames[:m.IntN(len(someNames))] {
			properties = append(properties, name+":"+inner())
		}
		required := strings.TrimPrefix(m.some(","+someNames[0], ","+someNames[1]), ",")
		if len(properties) == 0 && required == someNames[1] {
			required = ""
		}
		return `{"type":"object","properties":{` + strings.Join(properties, ",") + `},"additionalProperties":` + inner() +
			m.some(`,"required":[`+required+"]", count("minProperties", 0, 1), count("maxProperties", 1, 3),
				pick(m, "", `,"patternProperties":{"^a":`+inner()+"}", `,"propertyNames":{"maxLength":2}`)) + "}"
	}
	return fmt.Sprintf(`{%q:[%s,%s]}`, pick(m, "anyOf", "anyOf", "allOf", "oneOf"), m.schema(depth-1, nested), m.schema(depth-1, nested))
}

// TestMasksAllowJustTheValidDocuments holds random schemas against an independent validator, both ways.
func TestMasksAllowJustTheValidDocuments(t *testing.T) {
	c := newTestCompiler()
	verdicts := map[bool]int{}
	for seed := range 400 {
		m := newMaker(seed)
		schema := m.schema(3, false)
		validate := mustValidator(t, schema)
		g, err := c.Compile(ctx, JSONSchema(schema))
		if err != nil && expectedRefusal.MatchString(err.Error()) && strings.Contains(schema, "oneOf") && strings.Contains(schema, "$ref") {
			continue // branches that overlap at every level of a recursion
		} else if err != nil && !strings.Contains(err.Error(), "no text") {
			t.Fatalf("%s: %v", schema, err)
		}
		for range 100 {
			document := m.document(2)
			valid := validate(document) == nil
			verdicts[valid]++
			if allowed := err == nil && m.allows(t, g.Start([]int32{endToken}), document); allowed != valid {
				t.Fatalf("%s\n%q: valid %v, allowed %v", schema, document, valid, allowed)
			}
		}
		for i := 0; i < 3 && err == nil; i++ {
			document, finished := ramble(t, g.Start([]int32{endToken}), m.Rand, pick(m, checkedMask, plainMask, plainMask, plainMask))
			if problem := validate(document); finished && problem != nil {
				t.Fatalf("%s\n%q: %v", schema, document, problem)
			}
		}
	}
	if verdicts[true] < 5000 || verdicts[false] < 5000 {
		t.Errorf("too few of one kind: %v", verdicts)
	}
}

func TestNumbersKeepTheirBounds(t *testing.T) {
	c := newTestCompiler()
	for seed := range 100 {
		m := newMaker(seed)
		number := func() string {
			return pick(m, "", "-") + pick(m, "0", "1", "9", "10", "19", "100", "109") + pick(m, "", "", ".0", ".05", ".1", ".10", ".5", ".55", ".9")
		}
		low, high, divisor := number(), number(), pick(m, "0.01", "0.05", "1.5", "1", "10")
		lowKey, highKey := pick(m, "minimum", "exclusiveMinimum"), pick(m, "maximum", "exclusiveMaximum")
		schema := fmt.Sprintf(`{%q:%s,%q:%s,"multipleOf":%s}`, lowKey, low, highKey, high, divisor)
		g, err := c.Compile(ctx, JSONSchema(schema))
		exact := func(text string) *big.Rat { n, _ := new(big.Rat).SetString(text); return n }
		for range 200 {
			text := number()
			n := exact(text)
			above, below := n.Cmp(exact(low)), exact(high).Cmp(n)
			want := (above > 0 || above == 0 && lowKey == "minimum") && (below > 0 || below == 0 && highKey == "maximum") && n.Quo(n, exact(divisor)).IsInt()
			if got := err == nil && m.allows(t, g.Start([]int32{endToken}), text); got != want {
				t.Fatalf("%s: %s is allowed: %v (%v)", schema, text, got, err)
			}
		}
	}
}

// shortTexts returns every text of up to five of the letters.
func shortTexts(letters ...string) []string {
	texts := []string{""}
	for i := 0; len([]rune(texts[i])) < 5; i++ {
		for _, letter := range letters {
			texts = append(texts, texts[i]+letter)
		}
	}
	return texts
}

func (m maker) pattern(depth int) string {
	if depth == 0 {
		return pick(m, "a", "b", "é", "ab", ".", "[ab]", "[^a]", `\w`, `\S`, `\u00e9`, "", "^", "$")
	}
	x, y := m.pattern(depth-1), m.pattern(m.IntN(depth))
	return pick(m, x+y, x+y, "("+x+"|"+y+")", "(?:"+x+")"+pick(m, "*", "+", "?", "{2}", "{1,3}", "{2,}", "*?")+y, pick(m, "(?=", "(?!")+x+")"+y)
}

func TestPatternsMatchAsJavaScriptsDo(t *testing.T) {
	c, texts := newTestCompiler(), shortTexts("a", "b", "é")
	for seed := range 300 {
		m := newMaker(seed)
		pattern := m.pattern(3)
		reference := javaScriptPattern{regexp2.MustCompile("^(?:"+pattern+")$", regexp2.ECMAScript)}
		g, err := c.Compile(ctx, Regex(pattern))
		for _, text := range texts {
			if got := err == nil && m.allows(t, g.Start([]int32{endToken}), text); got != reference.MatchString(text) {
				t.Fatalf("%s allows %q: %v (%v)", pattern, text, got, err)
			}
		}
	}
}

// A language is the texts of up to five characters that a part of a grammar matches.
type language map[string]bool

func (l language) then(next language) language {
	joined := language{}
	for x := range l {
		for y := range next {
			if utf8.RuneCountInString(x+y) <= 5 {
				joined[x+y] = true
			}
		}
	}
	return joined
}

func (l language) or(other language) language {
	joined := l.then(language{"": true})
	for text := range other {
		joined[text] = true
	}
	return joined
}

// phrase returns GBNF, and its language given those of the rules.
func (m maker) phrase(depth int, rules map[string]language) (string, func() language) {
	if depth == 0 {
		if name := pick(m, "root", "x", "y", "", "", ""); name != "" {
			return name, func() language { return rules[name] }
		}
		text := pick(m, "a", "a", "é", "é", "éa", "")
		return `"` + text + `"`, func() language { return language{text: true} }
	}
	x, xs := m.phrase(depth-1, rules)
	y, ys := m.phrase(m.IntN(depth), rules)
	switch m.IntN(5) {
	case 0, 1:
		return x + " " + y, func() language { return xs().then(ys()) }
	case 2, 3:
		return "(" + x + " | " + y + ")", func() language { return xs().or(ys()) }
	}
	least, most := m.IntN(2), pick(m, 1, 2, 9)
	return fmt.Sprintf("(%s){%d,%d}", x, least, most), func() language {
		once, power, found := xs(), language{"": true}, language{}
		for n := range min(most, 5) + 1 {
			if n >= least {
				found = found.or(power)
			}
			power = power.then(once)
		}
		return found
	}
}

func TestGrammarsMatchTheirLanguages(t *testing.T) {
	// These grammars are wildly ambiguous, so a long token would be too much to follow.
	short := slices.IndexFunc(testWords, func(text string) bool { return len(text) > 16 })
	c, texts, compiled := NewCompiler(testWords[:short], len(testWords), Options{}), shortTexts("a", "é"), 0
	for seed := range 500 {
		m := newMaker(seed)
		source, rules, bodies := "", map[string]language{}, map[string]func() language{}
		for _, name := range all("root", "x", "y") {
			text, body := m.phrase(3, rules)
			source, bodies[name] = source+name+" ::= "+text+"\n", body
		}
		for grown := true; grown; {
			grown = false
			for name, body := range bodies {
				before := len(rules[name])
				rules[name] = body()
				grown = grown || len(rules[name]) > before
			}
		}
		g, err := c.Compile(ctx, EBNF(source))
		if err != nil && strings.Contains(err.Error(), "come back to itself") {
			continue
		} else if err == nil {
			compiled++
		}
		for _, text := range texts {
			if got := err == nil && m.allows(t, g.Start([]int32{endToken}), text); got != rules["root"][text] {
				t.Fatalf("%sallows %q: %v (%v)", source, text, got, err)
			}
		}
	}
	if compiled < 150 {
		t.Errorf("only %d grammars compiled", compiled)
	}
}
