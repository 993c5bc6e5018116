package grammar

import (
	"context"
	"strings"
	"testing"
)

// words is a vocabulary in which a token is special if it starts with "<|" or "[T".
type words []string

func (w words) Size() int                  { return len(w) }
func (w words) TokenBytes(id int32) []byte { return []byte(w[id]) }
func (w words) IsSpecial(id int32) bool {
	return strings.HasPrefix(w[id], "<|") || strings.HasPrefix(w[id], "[T")
}

const endToken = 256

// testWords has each byte as the token of that number, and tokens that straddle every kind of border.
var testWords = func() (w words) {
	for c := range 256 {
		w = append(w, string([]byte{byte(c)}))
	}
	return append(w, "<|end|>", "<|call|>", "[TOOL]", "", "a", "aa", "aaa", "ab", "abc", "ba", "bab", " a", "name", "true", "null",
		"12", "100", "0.", ".5", "-1", "e+", `{"`, `":`, `":"`, `": "`, `","`, `", "`, `"}`, `"]`, `"},{"`, `"}]}`, `a"`, `a",`, `""`, `[]`, `{}`, `[[`, `]]`, `]]]`, `}}`, `],[`, `1,`, `1]`,
		`\"`, `\\`, `\n`, `\u00`, "\n  ", ",\n", "    ", "é", "éa", "a\xc3", "\xa9\"", "日本", "\xe6\x97", "\xa5\xe6", "😀", "\xf0\x9f", "\xed\xa0",
		"</think>", "</", "think", ">{", "</think>{", "<tool_call>", "))", "(a", "+a", strings.Repeat("a", 17), strings.Repeat("ab", 10))
}()

func newTestCompiler() *Compiler { return NewCompiler(testWords, len(testWords)+3, Options{}) }

var ctx = context.Background()

func (s State) next(token int32) (State, bool) {
	next, err := s.Next(ctx, token)
	return next, err == nil
}

func start(t testing.TB, c *Compiler, spec Spec) State {
	t.Helper()
	g, err := c.Compile(ctx, spec)
	if err != nil {
		t.Fatalf("%v: %v", spec, err)
	}
	return g.Start([]int32{endToken})
}

func has(mask []uint32, token int32) bool { return mask[token/32]>>(token%32)&1 != 0 }

// checkedMask returns the mask of s, which must be just the tokens that Next takes.
func checkedMask(t testing.TB, s State) []uint32 {
	t.Helper()
	mask, err := s.Mask(ctx)
	if err != nil {
		t.Fatal(err)
	}
	for token := range int32(32 * len(mask)) {
		if _, ok := s.next(token); ok != has(mask, token) {
			t.Fatalf("token %d, %q: Next says %v, and the mask does not", token, s.request.vocabulary.spelling(token), ok)
		}
	}
	return mask
}

// accepts feeds text byte by byte, and checks every mask on the way.
func accepts(t testing.TB, s State, text string) bool {
	t.Helper()
	for i := range len(text) {
		if !has(checkedMask(t, s), int32(text[i])) {
			return false
		}
		s, _ = s.next(int32(text[i]))
	}
	return has(checkedMask(t, s), endToken)
}

type example struct {
	spec      Spec
	good, bad []string
}

func checkExamples(t *testing.T, examples []example) {
	c := newTestCompiler()
	for _, e := range examples {
		s := start(t, c, e.spec)
		for _, text := range e.good {
			if !accepts(t, s, text) {
				t.Errorf("%v refuses %q", e.spec, text)
			}
		}
		for _, text := range e.bad {
			if accepts(t, s, text) {
				t.Errorf("%v accepts %q", e.spec, text)
			}
		}
	}
}

// triggered is free text in which each trigger is followed by then, after which the text resumes.
func triggered(trigger string, then Spec) Spec {
	return Sequence(Repeat(Sequence(Until(trigger), then), 0, Unbounded), Text(trigger))
}

func all(texts ...string) []string { return texts }

func TestSpecs(t *testing.T) {
	integer := JSONSchema(`{"type":"integer"}`)
	checkExamples(t, []example{
		{JSON(), all(`{}`, `{"a":[1,-2.5e+3,{"b":null}], "é\u00e9\ud83d\ude00":"\n"}`, "{\n  \"a\": true\n}"),
			all(`[]`, `{"a":01}`, `{"a":1,}`, ` {}`, `{} `, `{"a":"\ud83d"}`, "{\"\xed\xa0\x80\":1}", "{\"\n\":1}", `{  }`, "{\n"+strings.Repeat(" ", 65)+"}")},
		{JSONSchema(`{"properties":{"z":{"type":"integer","minimum":3},"a":{"items":{"$ref":"#"}}},"required":["z"]}`),
			all(`{"z":3}`, `{"z":12,"a":[{"z":4}]}`), all(`{"z":2}`, `{}`, `{"a":[],"z":3}`, `{"z":3,"a":[{}]}`)},
		{Regex(`(?!ab)[a-c]{2,3}|\d+é`), all("aa", "bab", "12é"), all("", "a", "abc", "aaaa", "12")},
		{EBNF("root ::= root \"+\" t | t\nt ::= \"a\" | \"(\" root \")\""), all("a", "a+(a+a)+a"), all("", "a+", "(a", "a))")},
		{Choice("a", "ab", "日本", ""), all("a", "ab", "日本", ""), all("b", "abc", "日")},
		{Sequence(Until("</think>"), integer), all("</think>1", "a</</think>12"), all("a", "</think>", "</think>a</think>1")},
		{Sequence(Until("aa"), Literal("b")), all("baab"), all("aaab")},
		{Text("<a>"), all("", "<a", "<<a<b>"), all("<a>", "b<<a>c")},
		{triggered("<tool_call>", Sequence(integer, Literal(";"))), all("", "a<tool", "a<tool_call>1;b<tool_call>2;"), all("<tool_call>", "<tool_call>a", "<tool_call>1;<tool_call>")},
		{Sequence(Repeat(AnyOf(Literal("a"), Literal("bc")), 1, 2), Optional(Literal("d"))), all("a", "bcad"), all("", "d", "aaa")},
	})
}

const arithmetic = `# Comments and line breaks are only space.
root ::= sum ("=" ws sum)?
sum  ::= sum [-+] ws term
       | term
term ::= (
  [0-9]{1,3} | "(" ws sum ")"  # a group
) ws
ws ::= [ \t]*
`

func TestEBNF(t *testing.T) {
	good, bad := all("1", "(1+ 22) -333 = 0"), all("", "1234", "1+", "(1", "1=2=3")
	checkExamples(t, []example{
		{EBNF(arithmetic), good, bad},
		{EBNF(byteOrderMark + strings.ReplaceAll(arithmetic, "\n", "\r\n\r\n")), good, bad},
		{EBNF(`root ::= "\x41\u00e9\U0001F600\"\n#" [\]\-^] [^a-c] . "a"{,1} (= "b")`), all("Aé😀\"\n#]日\n", "Aé😀\"\n#-d.a"), all("Aé😀\"\n#]a.")},
		{EBNF("root ::= a\na ::= b \"1\" | \"x\"\nb ::= a \"2\" | b \"3\""), all("x", "x21", "x233121"), all("x2", "x31")},
		{EBNF(`root ::= "(" root ")" root |`), all("", "(())()"), all("(", "())")},
	})
}

func TestRegexDialect(t *testing.T) {
	checkExamples(t, []example{
		{Regex(`\s\S[\s][^\S]`), all("\u00a0a\v\u3000"), all(" \u00a0  ")},
		{Regex(`.(?s:.)[^]`), all("a\n\r"), all("\raa", "\u2028aa")},
		{Regex(`(?i)k(?<name>é)\ud83d\ude00\u{61}\p{Script=Greek}`), all("KÉ😀aλ"), all("ké😀aa")},
		{Regex(`[].(?=]+[[:digit:]]\.{,2}\Z`), all("].(?=1.."), all("a1", "]1...")},
	})
}
