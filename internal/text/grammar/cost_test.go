package grammar

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

func stepsOf(c *Compiler, f func()) int {
	before := c.steps.Load()
	f()
	return int(c.steps.Load() - before)
}

// Each part alone is within the limit, and the three together are not.
func TestWhatWasCompiledBeforeChangesNoVerdict(t *testing.T) {
	part := func(letter string) Spec {
		return JSONSchema(`{"pattern":"^` + letter + `*$","minLength":1200000}`)
	}
	c := newTestCompiler()
	for attempt := range 3 {
		if _, err := c.Compile(ctx, AnyOf(part("a"), part("b"), part("c"))); err == nil || !strings.Contains(err.Error(), errTooComplex.Error()) {
			t.Fatalf("attempt %d: got %v", attempt, err)
		}
		start(t, c, part("abc"[attempt:][:1]))
	}
}

func TestAGuideFailsAtTheSameTokenWhateverIsCached(t *testing.T) {
	spec := EBNF(`root ::= (("a"{1,90} "a"{2,80}){1,70} ("a" root "a"){0,60}){1,50}`)
	failsAt := func(c *Compiler) int {
		s := start(t, c, spec)
		for at := range 1000 {
			var err error
			if s, err = s.Next(ctx, 'a'); errors.Is(err, errTooAmbiguous) {
				return at
			}
		}
		t.Fatal("the cost of a token has no bound")
		return 0
	}
	c, forgetful := newTestCompiler(), NewCompiler(testWords, len(testWords), Options{CacheBytes: 1})
	if cold, warm, uncached := failsAt(c), failsAt(c), failsAt(forgetful); cold != warm || cold != uncached {
		t.Errorf("it fails at token %d, then at %d, and without a cache at %d", cold, warm, uncached)
	}
}

func TestAPatternWithManyStatesWalksOncePerPosition(t *testing.T) {
	for _, spec := range []Spec{Regex(`[a-z ]*[aeiou][a-z ]{24}\x01`), EBNF(`root ::= [a-z ]* [aeiou] [a-z ]{24} "\x01"`)} {
		c, random := newTestCompiler(), rand.New(rand.NewPCG(1, 2))
		s := start(t, c, spec)
		if n := walks(c, func() {
			for i := range 400 {
				if plainMask(t, s); i%40 == 0 {
					checkedMask(t, s)
				}
				s = feed(t, s, string("ab"[random.IntN(2)]))
			}
		}); n > 40 {
			t.Errorf("%v: %d walks for 400 tokens", spec, n)
		}
	}
}

func TestACountOfWordsHasOneReading(t *testing.T) {
	s := start(t, newTestCompiler(), JSONSchema(`{"type":"string","pattern":"^(\\S+\\s*){1,50}$","maxLength":300}`))
	if head := feed(t, s, `"`+strings.Repeat("abc ", 9)+"abc").rest.x; head.op != opMachine {
		t.Errorf("the state has %d readings", len(head.options))
	}
	if !accepts(t, s, `"`+strings.Repeat("ab ", 50)+`"`) || accepts(t, s, `"`+strings.Repeat("a ", 51)+`"`) {
		t.Error("the limit is not 50 words")
	}
}

func liveBytes() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestBytesIsWhatAGrammarHolds(t *testing.T) {
	c := NewCompiler(testWords, len(testWords), Options{CacheBytes: 1})
	for name, spec := range map[string]Spec{
		"members":  JSONSchema(`{"properties":{` + lines(1000, `"member %d of %d":{"type":"integer"},`) + `"":true}}`),
		"automata": JSONSchema(`{"prefixItems":[` + lines(100, `{"pattern":"^a{%d}(b|cd){%d,}$","minLength":40},`) + `true]}`),
	} {
		before := liveBytes()
		g := start(t, c, spec).request.grammar
		if held := liveBytes() - before; g.Bytes() < held*9/10 || g.Bytes() > held*12/10 {
			t.Errorf("%s: Bytes is %d, and the heap grew by %d", name, g.Bytes(), held)
		}
	}
}

func TestAStateStopsGrowingAtItsLimit(t *testing.T) {
	s := start(t, NewCompiler(testWords, len(testWords), Options{CacheBytes: 1}), EBNF(`root ::= "(" root ")" | "a"`))
	before, depth := liveBytes(), 0
	for err := error(nil); !errors.Is(err, errTooAmbiguous) && depth < 10_000; depth++ {
		s, err = s.Next(ctx, '(')
	}
	if held, most := liveBytes()-before, s.request.grammar.StateBytes(); depth < 2*maxDepth || held > most*11/10 {
		t.Errorf("at depth %d the state holds %d bytes, and StateBytes is %d", depth, held, most)
	}
}

func TestTheCacheHoldsNoMoreThanItsLimit(t *testing.T) {
	const limit = 1 << 20
	c := NewCompiler(testWords, len(testWords), Options{CacheBytes: limit})
	before, most := liveBytes(), 0
	for i := range 40 {
		name := fmt.Sprint(i, strings.Repeat("abc", 200))
		s := start(t, c, JSONSchema(`{"properties":{"`+name+`":{"maxLength":99}}}`))
		for _, char := range `{"` + name[:100] {
			plainMask(t, s)
			s = feed(t, s, string(char))
		}
		most = max(most, liveBytes()-before)
	}
	if most < limit/4 || most > limit {
		t.Errorf("the heap grew by %d bytes", most)
	}
}

func TestWorkStopsWithItsContext(t *testing.T) {
	left := errors.New("the client has left")
	leaving, leave := context.WithCancelCause(ctx)
	c := NewCompiler(testWords, len(testWords), Options{ModelRuns: func() bool { leave(left); return false }})
	if steps := stepsOf(c, func() {
		if _, err := c.Compile(leaving, Named("hostile", hostile["look-ahead"])); !errors.Is(err, left) || err.Error() != left.Error() {
			t.Errorf("Compile: %v", err)
		}
	}); steps > freeSteps+sliceSteps {
		t.Errorf("Compile took %d more steps", steps)
	}

	s := start(t, c, JSON())
	for _, want := range []error{left, nil} { // the second time, all is cached
		_, maskErr := s.Mask(leaving)
		if _, nextErr := s.Next(leaving, '{'); !errors.Is(maskErr, want) || !errors.Is(nextErr, want) {
			t.Errorf("got %v and %v, want %v", maskErr, nextErr, want)
		}
		checkedMask(t, s)
	}
}

func TestTheLimitsHoldWhatTheManualSays(t *testing.T) {
	c := newTestCompiler()
	feed(t, start(t, c, JSON()), strings.Repeat(`{"a":[`, 500))
	feed(t, start(t, c, JSONSchema(`{"enum":[`+lines(30_000, `"%d of %d",`)+`""]}`)), `"7 of 8"`)
	plainMask(t, feed(t, start(t, c, JSONSchema(`{"properties":{`+lines(2000, `"%d of %d":true,`)+`"":true}}`)), `{"7 of 8":1,"`))
}

// The memory of a compile grows with its steps, so a tenth of the steps may take a tenth of WorkBytes.
func TestHostileSchemasStayWithinWorkBytes(t *testing.T) {
	inUse := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc + stats.StackInuse)
	}
	for name, spec := range hostile {
		if spec.Kind != specSchema {
			continue
		}
		before, most := inUse(), 0
		a := &attempt{call: &call{Compiler: newTestCompiler()}, checkpointAt: math.MaxInt}
		_ = catch(func() { // with errTooComplex, as another test checks
			defer func() { most = inUse() - before }() // while the panic keeps the compile's frames
			a.newBuilder(maxCompileSteps/10, errTooComplex).spec(spec)
		})
		if most > WorkBytes/10 {
			t.Errorf("%s: %d bytes", name, most)
		}
	}
}
