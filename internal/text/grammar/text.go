package grammar

import (
	"slices"
	"strings"
)

// marker is text, in which a special token may stand for its own spelling.
func (b *builder) marker(text string) *expr {
	specials := b.specialsIn(text)
	from := map[int]*expr{len(text): empty} // by offset
	at := len(text)
	for _, r := range slices.Backward([]rune(text)) {
		rest := from[at]
		at -= len(string(r))
		ways := []*expr{b.then(b.utf8(oneRune(r)), rest)}
		for _, s := range specials {
			if b.spend(1); strings.HasPrefix(text[at:], s.text) {
				ways = append(ways, b.then(b.utf8(oneRune(s.char)), from[at+len(s.text)]))
			}
		}
		from[at] = b.alt(ways...)
	}
	return from[0]
}

func (b *builder) specialsIn(text string) (found []special) {
	for _, s := range b.vocabulary.specials {
		if b.spend(len(text) / 256); strings.Contains(text, s.text) {
			found = append(found, s)
		}
	}
	return found
}

// freeText is any text without the markers or, with until, any text that ends with the first to occur.
// No marker may be part of another.
func (b *builder) freeText(markers []string, until bool) *expr {
	if slices.Contains(markers, "") {
		fail("a marker is empty")
	}
	// The letters are the characters and special tokens that can be part of a marker. Any other resets the match.
	all := strings.Join(markers, "")
	letters := b.specialsIn(all)
	for _, s := range runesOf(all) {
		for r := s.lo; r <= s.hi; r++ {
			letters = append(letters, special{r, string(r)})
		}
	}
	var taken runeSet
	for _, letter := range letters {
		taken = append(taken, span{letter.char, letter.char})
	}
	others := union(anyChar, runeSet{{firstSpecial, lastSpecial}}).minus(union(taken))

	// A state is the longest suffix of the text that is a prefix of a marker.
	begins := func(text string) bool {
		return slices.ContainsFunc(markers, func(marker string) bool { return strings.HasPrefix(marker, text) })
	}
	read := func(state, text string) (_ string, ok bool) {
		for _, r := range text {
			if b.spend(1); slices.Contains(markers, state) {
				return "", false
			}
			for state += string(r); !begins(state); state = state[1:] {
				b.spend(1)
			}
		}
		return state, until || !slices.Contains(markers, state)
	}
	return b.machine(explore(b, "", func(state string) (accepts bool, arcs []arc[string]) {
		if slices.Contains(markers, state) {
			return true, nil
		}
		for _, letter := range letters {
			if to, ok := read(state, letter.text); ok {
				arcs = append(arcs, arc[string]{oneRune(letter.char), to})
			}
		}
		return !until, append(arcs, arc[string]{others, ""})
	}), b.utf8, 0, unbounded)
}
