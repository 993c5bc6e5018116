// Package grammar says which tokens keep a text on its way to a valid document.
//
// Every kind of Spec compiles to one algebra of expressions over bytes. A state is the expression
// for the rest of the document, and a byte moves it to its derivative. Equal expressions are one
// pointer, so the automaton is built lazily and is shared by all grammars of a Compiler. Every
// expression but never matches some text, which is why no state is a dead end.
package grammar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// A Vocabulary gives the bytes of each token, as *tokenizer.Tokenizer does.
type Vocabulary interface {
	Size() int
	TokenBytes(id int32) []byte
	IsSpecial(id int32) bool
}

// A Compiler compiles grammars for one vocabulary, and keeps their states and masks in one bounded
// cache. It is safe for concurrent use, as are its Grammars and their States.
type Compiler struct {
	vocabulary *vocabulary
	cache      cache
	compiling  chan struct{} // holds one item for each Compile at work
}

// NewCompiler indexes a vocabulary, which is worth putting off until a request has a guide. Masks
// have a bit for each of size tokens: the model's count, which may be more or less than v has.
func NewCompiler(v Vocabulary, size int) *Compiler {
	c := &Compiler{vocabulary: newVocabulary(v, size), compiling: make(chan struct{}, maxCompilesAtOnce)}
	c.cache.limit = maxCacheBytes
	c.cache.clear()
	return c
}

// A Grammar is a compiled Spec.
type Grammar struct {
	compiler *Compiler
	root     *expr
}

// Compile returns the grammar of spec. An error is always the fault of spec, and names the cause.
func (c *Compiler) Compile(spec Spec) (*Grammar, error) {
	c.compiling <- struct{}{}
	defer func() { <-c.compiling }()
	g := &Grammar{compiler: c}
	err := c.build(maxCompileSteps, errTooComplex, func(b *builder) { g.root = b.satisfiable(spec) })
	if err != nil {
		name := spec.Kind
		if len(spec.Parts) > 0 {
			name = ""
		}
		return nil, fmt.Errorf("%s: %w", cmp.Or(name, "guide"), err)
	}
	return g, nil
}

// Start returns the state before the first token. The end tokens are those that finish the request:
// they are allowed where the document may end, and nowhere else.
func (g *Grammar) Start(end []int32) State {
	end = slices.Compact(slices.Sorted(slices.Values(end)))
	return State{&request{g.compiler, end, fmt.Sprint(end)}, g.root}
}

type request struct {
	*Compiler
	end    []int32
	endKey string
}

// A State is a position in a document. It is an immutable value, so a copy forks or rolls back.
type State struct {
	request *request
	rest    *expr
}

// CanEnd reports whether the text so far is a whole document.
func (s State) CanEnd() bool { return s.rest.nullable }

// MustEnd reports whether the text so far is a whole document that nothing can follow.
func (s State) MustEnd() bool { return s.rest == empty }

// Next returns the state after a token, or s and false if the token is not allowed.
// After an end token, only end tokens are.
func (s State) Next(token int32) (State, bool) {
	rest := never
	if slices.Contains(s.request.end, token) {
		if s.CanEnd() {
			rest = empty
		}
	} else if text := s.request.vocabulary.spelling(token); text != "" {
		rest = s.request.advance(s.rest, text)
	}
	if rest == never {
		return s, false
	}
	return State{s.request, rest}, true
}

var errNoToken = errors.New("the guide allows no token here: the request's end tokens are missing, or are needed as text")

// Mask returns the tokens that Next allows: token t is bit t%32 of word t/32. The caller must not
// change it. At least one bit is set, so a request without end tokens has to stop at MustEnd.
// An error means that the request cannot go on, as when its grammar is too ambiguous to follow.
func (s State) Mask() ([]uint32, error) {
	key := maskKey{s.rest, s.request.endKey}
	if mask, ok := load(&s.request.cache, &s.request.cache.masks, key); ok {
		return mask, nil
	}
	var mask []uint32
	err := s.request.build(maxTokenSteps, errTooAmbiguous, func(b *builder) {
		mask = b.withEnd(b.textMask(s.rest), s.request, s.CanEnd())
		store(&b.cache, &b.cache.masks, key, mask, 0)
	})
	return mask, err
}
