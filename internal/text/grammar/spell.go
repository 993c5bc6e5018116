package grammar

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// A spelling gives the bytes that stand for one character of a set.
type spelling func(runeSet) *expr

// utf8Forms are the encodings of one to four bytes.
var utf8Forms = []struct {
	span
	lead byte
}{{span{0, 0x7F}, 0}, {span{0x80, 0x7FF}, 0xC0}, {span{0x800, 0xFFFF}, 0xE0}, {span{0x10000, unicode.MaxRune}, 0xF0}}

// utf8 spells characters as themselves.
func (b *builder) utf8(set runeSet) *expr {
	b.spend(len(set))
	return b.once("utf8 "+set.key(), func() *expr {
		var forms []*expr
		for tail, form := range utf8Forms {
			forms = append(forms, b.numeral(set.and(anyChar).and(runeSet{form.span}), tail+1, 6, func(place int, digit rune) byteSet {
				c := continuation(digit)
				if place == tail {
					c = form.lead | byte(digit)
				}
				return byteRange(c, c).and(b.vocabulary.alphabet)
			}))
		}
		ids := set.and(runeSet{{firstSpecial, lastSpecial}}).shifted(-firstSpecial)
		id := b.numeral(ids, 4, 6, func(_ int, digit rune) byteSet { return byteRange(continuation(digit), continuation(digit)) })
		return b.alt(append(forms, b.then(b.anyByte(byteRange(specialLead, specialLead)), id))...)
	})
}

// numeral spells each number of a set with the given count of digits. Each digit holds the given bits, except the
// first, which holds all that remain. Place 0 is the last digit.
func (b *builder) numeral(set runeSet, digits, bits int, spell func(place int, digit rune) byteSet) *expr {
	if len(set) == 0 {
		return never
	}
	if digits == 0 {
		return empty
	}
	var tails []*expr
	leads := map[*expr]byteSet{}
	place := digits - 1
	unit := rune(1) << (place * bits)
	var previous runeSet
	tail := never
	for digit := set[0].lo / unit; digit <= set[len(set)-1].hi/unit; digit++ {
		b.spend(1)
		if low := set.and(runeSet{{digit * unit, (digit+1)*unit - 1}}).shifted(-digit * unit); !slices.Equal(low, previous) {
			previous, tail = low, b.numeral(low, place, bits, spell)
		}
		if _, ok := leads[tail]; !ok {
			tails = append(tails, tail)
		}
		leads[tail] = leads[tail].or(spell(place, digit))
	}
	for i, tail := range tails {
		tails[i] = b.then(b.anyByte(leads[tail]), tail)
	}
	return b.alt(tails...)
}

func (b *builder) spelled(text string, spell spelling) *expr {
	e := empty
	for _, r := range slices.Backward([]rune(text)) {
		e = b.then(spell(oneRune(r)), e)
	}
	return e
}

// choice matches any of the texts, as a prefix tree.
func (b *builder) choice(texts []string, spell spelling) *expr {
	var branch func(sorted []string, at int) *expr
	branch = func(sorted []string, at int) *expr {
		if len(sorted) == 1 {
			return b.spelled(sorted[0][at:], spell)
		}
		var options []*expr
		for len(sorted) > 0 {
			if len(sorted[0]) == at {
				options, sorted = append(options, empty), sorted[1:]
				continue
			}
			r, size := utf8.DecodeRuneInString(sorted[0][at:])
			n := slices.IndexFunc(sorted, func(text string) bool { other, _ := utf8.DecodeRuneInString(text[at:]); return other != r })
			if n < 0 {
				n = len(sorted)
			}
			options, sorted = append(options, b.then(spell(oneRune(r)), branch(sorted[:n], at+size))), sorted[n:]
		}
		return b.alt(options...)
	}
	return branch(slices.Compact(slices.Sorted(slices.Values(texts))), 0)
}
