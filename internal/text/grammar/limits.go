package grammar

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	maxSourceBytes  = 1 << 20
	maxPatternBytes = 32 << 10
	maxDepth        = 500 // of nesting, in any source

	// A step is about one visit to an expression or to a state of an automaton.
	maxCompileSteps = 3_000_000
	maxTokenSteps   = 2_000_000

	// stateAllowance is how many more bytes than its grammar a state may hold.
	stateAllowance = 256 << 10

	// DefaultCacheBytes is what an Options.CacheBytes of 0 means.
	DefaultCacheBytes = 128 << 20
	// WorkBytes bounds the memory of all the compiles and masks that one Compiler has under way.
	WorkBytes = 176 << 20
)

var (
	errTooComplex   = errors.New("it is too complex to compile")
	errTooAmbiguous = errors.New("the guide is too ambiguous: the text so far has too many readings to follow")
	errSetTooLarge  = errors.New(`an array with "uniqueItems" has grown too large to keep its items apart`)
)

// A builder does one job within a budget of steps. It starts empty and takes nothing from the cache, so the steps
// that it needs, and with them its success, depend on its input alone.
type builder struct {
	*attempt
	steps     int
	exhausted error

	exprs map[exprID]*expr
	edges map[exprID][]edge
	parts map[string]*expr // by name
	// grammar, if set, supplies its own expressions in place of equal new ones.
	grammar *Grammar

	// notation is that of the schema being compiled. scope keeps the parts that depend on it apart from those of JSON.
	notation Notation
	scope    string
}

func (a *attempt) newBuilder(steps int, exhausted error) *builder {
	return &builder{
		attempt: a, steps: steps, exhausted: exhausted,
		exprs: map[exprID]*expr{}, edges: map[exprID][]edge{}, parts: map[string]*expr{},
	}
}

func (b *builder) spend(steps int) {
	if b.steps -= steps; b.steps < 0 {
		check(b.exhausted)
	}
	b.count(steps)
}

// once returns the expression known by name, and builds it if there is none.
func (b *builder) once(name string, build func() *expr) *expr {
	if name = b.scope + name; b.parts[name] == nil {
		b.parts[name] = build()
	}
	return b.parts[name]
}

// A failure unwinds the recursive compilers as a panic, which catch turns into an error. So does an
// interruption, which is no fault of the guide.
type (
	failure      struct{ error }
	interruption struct{ error }
)

func catch(run func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		case interruption:
			err = r.error
		default:
			panic(r)
		}
	}()
	run()
	return nil
}

func fail(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func checkDepth(depth int) {
	if depth > maxDepth {
		fail("it nests more than %d levels deep", maxDepth)
	}
}

func checkUTF8(text string) {
	if !utf8.ValidString(text) {
		fail("it is not valid UTF-8")
	}
}
