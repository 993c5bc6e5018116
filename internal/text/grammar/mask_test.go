package grammar

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

func feed(t testing.TB, s State, text string) State {
	t.Helper()
	for i := range len(text) {
		var ok bool
		if s, ok = s.next(int32(text[i])); !ok {
			t.Fatalf("byte %d of %.80q is refused", i, text)
		}
	}
	return s
}

func tokenOf(text string) int32 { return int32(slices.Index(testWords, text)) }

func TestEndTokens(t *testing.T) {
	g, err := newTestCompiler().Compile(ctx, Regex(`a[a\n]?`))
	if err != nil {
		t.Fatal(err)
	}
	// One end token is also text, and one lies past the vocabulary.
	s := g.Start([]int32{'\n', endToken, 1 << 20})
	if mask := checkedMask(t, s); has(mask, endToken) || has(mask, '\n') || s.CanEnd() {
		t.Error("the empty text may end")
	}
	s = feed(t, s, "a")
	if mask := checkedMask(t, s); !has(mask, endToken) || !has(mask, '\n') || !has(mask, 'a') || !s.CanEnd() || s.MustEnd() {
		t.Error("after a, the text must be free to end or go on")
	}
	if s, _ = s.next(endToken); has(checkedMask(t, s), 'a') || !s.MustEnd() {
		t.Error("the text goes on after its end")
	}
	if _, err := feed(t, g.Start(nil), "aa").Mask(ctx); !errors.Is(err, ErrNoToken) {
		t.Errorf("with no end token: %v", err)
	}
}

func TestSpecialTokens(t *testing.T) {
	c, tool, call := newTestCompiler(), tokenOf("[TOOL]"), tokenOf("<|call|>")
	for _, spec := range []Spec{Regex(`(?s).*`), Choice("[TOOL]"), EBNF(`root ::= [^a]*`), JSONSchema(`true`)} {
		if has(checkedMask(t, start(t, c, spec)), tool) {
			t.Errorf("%v allows a special token", spec)
		}
	}
	if s, ok := feed(t, start(t, c, Literal("a[TOOL]b")), "a").next(tool); !ok || !accepts(t, s, "b") {
		t.Error("a special token cannot spell part of a literal")
	}

	free := start(t, c, triggered("[TOOL]", Choice("1")))
	if s, ok := free.next(call); !ok || !accepts(t, s, "b") {
		t.Error("free text has no special tokens")
	}
	triggered, _ := free.next(tool)
	for _, s := range []State{triggered, feed(t, free, "[TOOL]")} {
		if accepts(t, s, "") || accepts(t, s, "b") || !accepts(t, s, "1b") {
			t.Error("the trigger does not start its part")
		}
	}
}

func TestBytesThatNoTokenSpells(t *testing.T) {
	c := NewCompiler(words{"a", "b", "<|end|>"}, 3, Options{})
	g, err := c.Compile(ctx, Regex(`ac|b(b|c)`))
	if err != nil {
		t.Fatal(err)
	}
	if mask := checkedMask(t, g.Start([]int32{2})); mask[0] != 0b010 {
		t.Errorf("mask %03b leads into a dead end", mask[0])
	}
}

// walks counts the masks that f has to work out from the vocabulary.
func walks(c *Compiler, f func()) int {
	count := func() (n int) {
		for _, tokens := range c.cache.horizons {
			if tokens != nil {
				n++
			}
		}
		return n
	}
	before := count()
	f()
	return count() - before
}

func TestMasksStayWarm(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat(`{"a":[`, depth) + strings.Repeat(`]}`, depth) }
	sized := func(name, most string) Spec {
		return JSONSchema(`{"properties":{"` + name + `":{"pattern":"^a*$","maxLength":` + most + `},"z":{"maxLength":` + most + `}}}`)
	}
	long := strings.Repeat("a", 200)
	sums := EBNF(`root ::= root "+" root | "a"`)
	tagLast := JSONSchema(`{"anyOf":[{"prefixItems":[{"$ref":"#"},{"const":1}],"minItems":2},{"prefixItems":[{"$ref":"#"},{"const":2}],"minItems":2},{"const":0}]}`)
	tagged := func(depth int) string { return strings.Repeat("[", depth) + "0" + strings.Repeat(",2]", depth) }
	for name, pair := range map[string]struct {
		first, second   Spec
		warmUp, measure string
	}{
		"deeper":            {JSON(), JSON(), nested(6), nested(100)},
		"longer":            {sized("a", "300"), sized("a", "300"), `{"a":"aa","z":"aa"}`, `{"a":"` + long + `","z":"` + long + `"}`},
		"another schema":    {sized("a", "300"), JSONSchema(`{"title":"B",` + sized("a", "300").Texts[0][1:]), `{"a":"aa","z":"aa"}`, `{"a":"a","z":"a"}`},
		"ambiguous":         {sums, sums, "a+a+a+a", strings.Repeat("a+", 300) + "a"},
		"open alternatives": {tagLast, tagLast, tagged(8), tagged(60)},
	} {
		c := newTestCompiler()
		write := func(spec Spec, text string) func() {
			return func() {
				s := start(t, c, spec)
				for i := range text {
					plainMask(t, s)
					s = feed(t, s, text[i:i+1])
				}
			}
		}
		if cold, warm := walks(c, write(pair.first, pair.warmUp)), walks(c, write(pair.second, pair.measure)); cold == 0 || warm != 0 {
			t.Errorf("%s: %d masks at first, and then %d more", name, cold, warm)
		}
	}
}

func TestWarmTokensAllocateNothing(t *testing.T) {
	first := start(t, newTestCompiler(), JSON())
	tokens := []int32{tokenOf(`{"`), tokenOf("name"), tokenOf(`":"`), tokenOf("日本"), tokenOf(`"}`), endToken}
	if allocations := testing.AllocsPerRun(10, func() {
		s := first
		for _, token := range tokens {
			if _, err := s.Mask(ctx); err != nil {
				t.Fatal(err)
			}
			s, _ = s.next(token)
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// A cache that is emptied all the time, under many goroutines, must change no answer.
func TestConcurrentUseOfATinyCache(t *testing.T) {
	const limit = 50_000
	roomy, tiny := newTestCompiler(), newTestCompiler()
	tiny.cache.limit = limit
	var group sync.WaitGroup
	for i, sample := range samples(t) {
		if i%9 != 1 {
			continue
		}
		group.Go(func() {
			write := func(c *Compiler) string {
				document, _ := ramble(t, start(t, c, JSONSchema(sample.schema)), rand.New(rand.NewPCG(3, 4)), plainMask)
				return document
			}
			if got, want := write(tiny), write(roomy); got != want {
				t.Errorf("%s: %q, not %q", sample.name, got, want)
			}
		})
	}
	group.Wait()
	start(t, tiny, Choice("a"))
	if tiny.cache.bytes > limit || roomy.cache.bytes < 4*limit {
		t.Errorf("the tiny cache holds %d bytes, and the roomy one %d", tiny.cache.bytes, roomy.cache.bytes)
	}
}
