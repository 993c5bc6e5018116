// Package grammar computes token masks for guided decoding: the tokens that can still lead to a valid document.
//
// Every kind of Spec compiles to one algebra of expressions over bytes. A state is the expression for the rest of
// the document, and a byte moves it to its derivative, so the automaton is built lazily. Every expression except
// the constant never matches some text, so no state is a dead end.
//
// Compile, Next and Mask are pure functions, their errors included: the cache and concurrent work affect only how
// long they take. On a cache hit they ignore their context, and otherwise they stop with its cause when it ends.
// Passing a cancelled context therefore asks for a cached answer only.
package grammar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
)

// A Vocabulary gives the bytes of each token, as *tokenizer.Tokenizer does.
type Vocabulary interface {
	Size() int
	TokenBytes(id int32) []byte
	IsSpecial(id int32) bool
}

// A Compiler compiles grammars for one vocabulary, and keeps them, their states and their masks in
// one bounded cache. It is safe for concurrent use, as are its Grammars and their States.
type Compiler struct {
	vocabulary *vocabulary
	plainChar  *expr // any one of plainChars
	cache      cache
	lanes      [len(laneSteps)]lane
	steps      atomic.Int64 // taken so far, by all work
}

// Options limit the host memory and CPU time that a Compiler uses.
type Options struct {
	// CacheBytes bounds the cache. 0 means DefaultCacheBytes.
	CacheBytes int
	// ModelRuns, if set, reports whether an engine step is running. While one is, the Compiler uses at most Cores.
	ModelRuns func() bool
	Cores     float64
}

// NewCompiler indexes a vocabulary, which is worth putting off until a request has a guide. Masks
// have a bit for each of size tokens: the model's count, which may be more or less than v has.
func NewCompiler(v Vocabulary, size int, o Options) *Compiler {
	c := &Compiler{vocabulary: newVocabulary(v, size)}
	c.cache.limit = cmp.Or(o.CacheBytes, DefaultCacheBytes)
	c.cache.clear()
	c.openLanes(o)
	unhurried := attempt{call: &call{Compiler: c}, checkpointAt: math.MaxInt}
	c.plainChar = unhurried.newBuilder(math.MaxInt, nil).utf8(plainChars)
	return c
}

// A Grammar is a compiled Spec.
type Grammar struct {
	compiler *Compiler
	root     *expr
	exprs    []*expr // all that root can reach, by id
	bytes    int
}

// Compile returns the grammar of spec. An error is either ctx's cause, or says what is wrong with spec.
func (c *Compiler) Compile(ctx context.Context, spec Spec) (*Grammar, error) {
	g, err := c.compile(ctx, spec)
	if err == nil || errors.Is(err, context.Cause(ctx)) {
		return g, err
	}
	name := spec.Kind
	if len(spec.Parts) > 0 {
		name = ""
	}
	return nil, fmt.Errorf("%s: %w", cmp.Or(name, "guide"), err)
}

func (c *Compiler) compile(ctx context.Context, spec Spec) (g *Grammar, err error) {
	var key string
	if err := catch(func() { key = spec.key() }); err != nil {
		return nil, err
	}
	work := &call{Compiler: c, ctx: ctx, account: new(account)}
	cached := func() (ok bool) {
		g, ok = load(&c.cache, &c.cache.grammars, key)
		return ok
	}
	if cached() {
		return g, nil
	}
	err = work.build(maxCompileSteps, errTooComplex, func(b *builder) {
		if !cached() { // by another request, while this one waited
			g = c.cache.addGrammar(key, c.newGrammar(b.satisfiable(spec)))
		}
	})
	return g, err
}

// Start returns the state before the first token. The end tokens are those that finish the request: they are allowed
// where the document may end, and nowhere else. All states that come from one Start count as one request in the
// Compiler's fair queuing.
func (g *Grammar) Start(end []int32) State {
	end = slices.Compact(slices.Sorted(slices.Values(end)))
	return State{&request{Compiler: g.compiler, grammar: g, end: end, endKey: fmt.Sprint(end)}, g.root}
}

type request struct {
	*Compiler
	grammar *Grammar
	end     []int32
	endKey  string
	account account
}

func (r *request) newCall(ctx context.Context) *call {
	return &call{Compiler: r.Compiler, ctx: ctx, account: &r.account}
}

// A State is a position in a document. It is an immutable value, so a copy forks or rolls back.
type State struct {
	request *request
	rest    *expr
}

// Grammar returns the grammar that s belongs to.
func (s State) Grammar() *Grammar { return s.request.grammar }

// CanEnd reports whether the text so far is a whole document.
func (s State) CanEnd() bool { return s.rest.nullable }

// MustEnd reports whether the text so far is a whole document that nothing can follow.
func (s State) MustEnd() bool { return s.rest == empty }

// ErrNotAllowed is Next's error for a token that the state's mask does not have.
var ErrNotAllowed = errors.New("the guide does not allow the token")

// Next returns the state after a token, or s and an error. After an end token, only end tokens are allowed.
func (s State) Next(ctx context.Context, token int32) (State, error) {
	rest := never
	if slices.Contains(s.request.end, token) {
		if s.CanEnd() {
			rest = empty
		}
	} else if text := s.request.vocabulary.spelling(token); text != "" {
		var err error
		if rest, err = s.request.advance(ctx, s.rest, text); err != nil {
			return s, err
		}
	}
	if rest == never {
		return s, ErrNotAllowed
	}
	return State{s.request, rest}, nil
}

// ErrNoToken is Mask's error where it would allow nothing.
var ErrNoToken = errors.New("the guide allows no token here: the request's end tokens are missing, or are needed as text")

// Mask returns the tokens that Next allows: token t is bit t%32 of word t/32. The caller must not
// change it. At least one bit is set, so a request without end tokens has to stop at MustEnd.
// An error means that the request cannot go on, as when its grammar is too ambiguous to follow.
func (s State) Mask(ctx context.Context) ([]uint32, error) {
	r := s.request
	key := maskKey{s.rest.id, r.endKey}
	if mask, ok := load(&r.cache, &r.cache.masks, key); ok {
		return mask, nil
	}
	tokens, err := r.newCall(ctx).stateMask(s.rest)
	if err != nil {
		return nil, err
	}
	mask, err := r.withEnd(tokens, s.CanEnd())
	if err != nil {
		return nil, err
	}
	return store(&r.cache, &r.cache.masks, key, mask, len(r.endKey)), nil
}
