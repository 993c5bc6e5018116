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

// freeText is any text without the marker or, with until, any text that ends with its first.
func (b *builder) freeText(marker string, until bool) *expr {
	if marker == "" {
		fail("a marker is empty")
	}
	// The letters are what can be part of the marker. All else forgets the progress towards it.
	letters := b.specialsIn(marker)
	for _, s := range runesOf(marker) {
		for r := s.lo; r <= s.hi; r++ {
			letters = append(letters, special{r, string(r)})
		}
	}
	var taken runeSet
	for _, letter := range letters {
		taken = append(taken, span{letter.char, letter.char})
	}
	others := union(anyChar, runeSet{{firstSpecial, lastSpecial}}).minus(union(taken))

	// A state is the longest end of the text that begins the marker.
	read := func(state, text string) (_ string, ok bool) {
		for _, r := range text {
			if b.spend(1); state == marker {
				return "", false
			}
			for state += string(r); !strings.HasPrefix(marker, state); state = state[1:] {
				b.spend(1)
			}
		}
		return state, until || state != marker
	}
	return b.machine(explore(b, "", func(state string) (accepts bool, arcs []arc[string]) {
		if state == marker {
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
