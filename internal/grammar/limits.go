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
	maxCacheBytes   = 128 << 20

	// A step is about one visit to an expression or to a state of an automaton.
	maxCompileSteps = 3_000_000
	maxTokenSteps   = 500_000

	// maxCompilesAtOnce bounds the memory and the cores that a flood of complex guides takes.
	maxCompilesAtOnce = 4
)

var (
	errTooComplex   = errors.New("it is too complex to compile")
	errTooAmbiguous = errors.New("the guide is too ambiguous: the text so far has too many readings to follow")
)

// A builder makes expressions for one call, on one goroutine, within a budget of steps.
type builder struct {
	*Compiler
	steps     int
	exhausted error
}

// A failure unwinds the recursive compilers as a panic, which build turns into an error.
type failure struct{ error }

func (c *Compiler) build(steps int, exhausted error, run func(*builder)) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	c.cache.trim()
	run(&builder{Compiler: c, steps: steps, exhausted: exhausted})
	return nil
}

func (b *builder) spend(steps int) {
	if b.steps -= steps; b.steps < 0 {
		check(b.exhausted)
	}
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
