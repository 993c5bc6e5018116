package grammar

import (
	"hash/maphash"
	"slices"
	"unsafe"
)

// A tokenSet is the one copy of its bits.
type tokenSet struct{ bits []uint32 }

// A state is a sequence of heads, and a token is too short to see past the first few. A horizon is
// such a beginning, in a tree of them all. States that share one share a mask, whatever their
// grammar, their nesting or the rest of their document.
type horizon struct {
	tokens *tokenSet // nil if some token sees further
}

type horizonKey struct {
	parent *horizon
	head   *expr // empty at the document's end
}

type endingKey struct {
	tokens *tokenSet
	end    string
	canEnd bool
}

type maskKey struct {
	rest *expr
	end  string
}

// textMask returns the tokens that e may begin with.
func (b *builder) textMask(e *expr) *tokenSet {
	var h *horizon
	heads := make([]*expr, 0, 32)
	for h == nil || h.tokens == nil {
		var head *expr
		head, e = b.front(e)
		heads = append(heads, b.clamp(head))
		key := horizonKey{h, heads[len(heads)-1]}
		known, ok := load(&b.cache, &b.cache.horizons, key)
		if !ok {
			known = new(horizon)
			// Trying every length would make a long run of optional parts quadratic.
			if n := len(heads); head == empty || n <= 16 || n&(n-1) == 0 {
				known.tokens = b.walk(b.seq(heads...), head != empty)
			}
			known = store(&b.cache, &b.cache.horizons, key, known, 0)
		}
		h = known
	}
	return h.tokens
}

// clamp forgets the counts of e that are too high for one token to reach.
func (b *builder) clamp(e *expr) *expr {
	reach := int32(b.vocabulary.longest)
	switch {
	case e.op == opRepeat && e.most > reach:
		return b.repeat(e.x, int(min(e.least, reach)), unbounded)
	case e.op == opMachine && e.least == 0 && e.most > reach+e.place.farthest:
		return b.at(e.place, 0, unbounded)
	}
	return e
}

var hashSeed = maphash.MakeSeed()

// share returns the one copy of bits. Many states allow the same tokens.
func (b *builder) share(bits []uint32) *tokenSet {
	hash := maphash.Bytes(hashSeed, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(bits))), 4*len(bits)))
	set := &tokenSet{bits}
	if known := store(&b.cache, &b.cache.bitSets, hash, set, 4*len(bits)); slices.Equal(known.bits, bits) {
		return known
	}
	return set
}

// withEnd returns tokens with the request's end tokens put in or taken out.
func (b *builder) withEnd(tokens *tokenSet, r *request, canEnd bool) []uint32 {
	key := endingKey{tokens, r.endKey, canEnd}
	if mask, ok := load(&b.cache, &b.cache.endings, key); ok {
		return mask
	}
	mask := slices.Clone(tokens.bits)
	for _, id := range r.end {
		switch {
		case id < 0 || int(id) >= len(b.vocabulary.spellings):
		case canEnd:
			mask[id/32] |= 1 << (id % 32)
		default:
			mask[id/32] &^= 1 << (id % 32)
		}
	}
	if !slices.ContainsFunc(mask, func(word uint32) bool { return word != 0 }) {
		check(errNoToken)
	}
	return store(&b.cache, &b.cache.endings, key, b.share(mask).bits, 0)
}
