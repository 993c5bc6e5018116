package grammar

import (
	"cmp"
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
	"unicode"
)

type byteSet [4]uint64

var allBytes = byteSet{}.not()

func byteRange(lo, hi byte) (s byteSet) {
	for c := int(lo); c <= int(hi); c++ {
		s[c/64] |= 1 << (c % 64)
	}
	return s
}

func (s *byteSet) has(c byte) bool { return s[c/64]>>(c%64)&1 != 0 }
func (s byteSet) not() byteSet     { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

func (s byteSet) and(t byteSet) byteSet {
	return byteSet{s[0] & t[0], s[1] & t[1], s[2] & t[2], s[3] & t[3]}
}

func (s byteSet) or(t byteSet) byteSet {
	return byteSet{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]}
}

func (s byteSet) lowest() byte {
	i := slices.IndexFunc(s[:], func(word uint64) bool { return word != 0 })
	return byte(i*64 + bits.TrailingZeros64(s[i]))
}

func (s byteSet) all() iter.Seq[byte] {
	return func(yield func(byte) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(byte(i*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// A runeSet is sorted spans that do not touch.
type runeSet []span

type span struct{ lo, hi rune }

// anyChar leaves out the surrogates, which UTF-8 cannot hold.
var anyChar = runeSet{{0, 0xD7FF}, {0xE000, unicode.MaxRune}}

func oneRune(r rune) runeSet { return runeSet{{r, r}} }

func runesOf(text string) runeSet {
	var spans []span
	for _, r := range text {
		spans = append(spans, span{r, r})
	}
	return union(spans)
}

// union joins spans that come in any order.
func union(sets ...runeSet) (joined runeSet) {
	spans := slices.Concat(sets...)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.lo <= joined[last].hi+1 {
			joined[last].hi = max(joined[last].hi, s.hi)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

func (s runeSet) and(t runeSet) (both runeSet) {
	for len(s) > 0 && len(t) > 0 {
		if lo, hi := max(s[0].lo, t[0].lo), min(s[0].hi, t[0].hi); lo <= hi {
			both = append(both, span{lo, hi})
		}
		if s[0].hi < t[0].hi {
			s = s[1:]
		} else {
			t = t[1:]
		}
	}
	return both
}

func (s runeSet) minus(t runeSet) runeSet {
	gaps, next := make(runeSet, 0, len(t)+1), rune(0)
	for _, taken := range t {
		gaps = append(gaps, span{next, taken.lo - 1})
		next = taken.hi + 1
	}
	return s.and(append(gaps, span{next, lastSpecial}))
}

func (s runeSet) has(r rune) bool {
	i, _ := slices.BinarySearchFunc(s, r, func(s span, r rune) int { return cmp.Compare(s.hi, r) })
	return i < len(s) && s[i].lo <= r
}

func (s runeSet) key() string {
	var key []byte
	for _, span := range s {
		key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(span.lo)), uint64(span.hi))
	}
	return string(key)
}

func (s runeSet) shifted(by rune) runeSet {
	moved := make(runeSet, len(s))
	for i, old := range s {
		moved[i] = span{old.lo + by, old.hi + by}
	}
	return moved
}
