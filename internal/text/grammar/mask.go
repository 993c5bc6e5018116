package grammar

import (
	"hash/maphash"
	"math"
	"slices"
	"unsafe"
)

// A tokenSet is an interned token mask, so equal masks normally have the same pointer.
type tokenSet struct{ bits []uint32 }

type endingKey struct {
	tokens *tokenSet
	end    string
	canEnd bool
}

type maskKey struct {
	rest exprID
	end  string
}

// stateMask returns the tokens that the state e may begin with.
func (c *call) stateMask(e *expr) (*tokenSet, error) {
	if e.remembers {
		return c.rememberingMask(e)
	}
	var readings []*expr
	if err := c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) { readings = b.readings(e) }); err != nil {
		return nil, err
	}
	var sets []*tokenSet
	for _, reading := range readings {
		var set *tokenSet
		if err := c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) { set = b.textMask(reading) }); err != nil {
			return nil, err
		}
		if !slices.Contains(sets, set) {
			sets = append(sets, set)
		}
	}
	if len(sets) == 1 {
		return sets[0], nil
	}
	var joined *tokenSet
	err := c.build(math.MaxInt, nil, func(b *builder) {
		bits := make([]uint32, len(sets[0].bits))
		for _, set := range sets {
			b.spend(len(bits) / 256)
			for i, word := range set.bits {
				bits[i] |= word
			}
		}
		joined = b.internMask(bits)
	})
	return joined, err
}

// readings splits a state into alternative parses, whose masks have the state's mask as their union. A pattern with
// n positions has up to 2ⁿ states, but they all consist of the same n parses, whose masks are computed once.
func (b *builder) readings(e *expr) []*expr {
	head, rest := b.front(e)
	var loops, others []*expr
	for _, option := range head.options {
		first := option
		for first.op == opSeq {
			first = first.x
		}
		if b.spend(1); first.op == opMachine || first.op == opRepeat {
			loops = append(loops, option)
		} else {
			others = append(others, option) // these take few tokens, and so are cheap to walk together
		}
	}
	if len(loops) < 2 {
		return []*expr{e}
	}
	if len(others) > 0 {
		loops = append(loops, b.alt(others...))
	}
	for i, option := range loops {
		loops[i] = b.then(option, rest)
	}
	return loops
}

// textMask returns the tokens that e may begin with.
//
// A state is a sequence of expressions, and a token is too short to reach past the first few. That prefix is the
// state's horizon, and is the mask's cache key. States with the same horizon share a mask, whatever their grammar,
// their nesting or the rest of their document.
func (b *builder) textMask(e *expr) (tokens *tokenSet) {
	var horizon exprID
	heads := make([]*expr, 0, 32)
	for tokens == nil {
		var head *expr
		head, e = b.front(e)
		heads = append(heads, b.clamp(head))
		b.spend(1)
		horizon = horizon.and(heads[len(heads)-1].id)
		// Trying every length would make a long run of optional parts quadratic.
		if n := len(heads); head != empty && n > 16 && n&(n-1) != 0 {
			continue
		}
		var known bool
		if tokens, known = load(&b.cache, &b.cache.horizons, horizon); !known {
			// The walk has a budget of its own, so that b's is the same whether the walk was cached or not.
			walk := b.newBuilder(maxTokenSteps, errTooAmbiguous)
			tokens = store(&b.cache, &b.cache.horizons, horizon, walk.walk(walk.seq(heads...), head != empty), 0)
		}
	}
	return tokens
}

// clamp drops the repeat limits of e that are too high for one token to reach, so that more states share a mask.
func (b *builder) clamp(e *expr) *expr {
	reach := int32(b.vocabulary.longest)
	switch {
	case e.op == opRepeat && e.most > reach:
		return b.repeat(e.x, int(min(e.least, reach)), unbounded)
	case e.op == opMachine && e.least == 0 && e.most > reach+e.node.farthest:
		return b.at(e.node, 0, unbounded)
	}
	return e
}

var hashSeed = maphash.MakeSeed()

// internMask returns the cached tokenSet with these bits, since many states allow the same tokens.
func (c *Compiler) internMask(bits []uint32) *tokenSet {
	hash := maphash.Bytes(hashSeed, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(bits))), 4*len(bits)))
	set := &tokenSet{bits}
	if known := store(&c.cache, &c.cache.bitSets, hash, set, 4*len(bits)); slices.Equal(known.bits, bits) {
		return known
	}
	return set
}

// withEnd returns tokens with the request's end tokens put in or taken out.
func (r *request) withEnd(tokens *tokenSet, canEnd bool) ([]uint32, error) {
	key := endingKey{tokens, r.endKey, canEnd}
	if mask, ok := load(&r.cache, &r.cache.endings, key); ok {
		return mask, nil
	}
	mask := slices.Clone(tokens.bits)
	for _, id := range r.end {
		switch {
		case id < 0 || int(id) >= len(r.vocabulary.spellings):
		case canEnd:
			mask[id/32] |= 1 << (id % 32)
		default:
			mask[id/32] &^= 1 << (id % 32)
		}
	}
	if !slices.ContainsFunc(mask, func(word uint32) bool { return word != 0 }) {
		return nil, ErrNoToken
	}
	return store(&r.cache, &r.cache.endings, key, r.internMask(mask).bits, len(r.endKey)), nil
}
