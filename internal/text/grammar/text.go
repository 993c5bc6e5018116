package grammar

import (
	"slices"
	"strings"
)

// marker is text, in which a special token may stand for its own spelling.
func (b *builder) marker(text string) *expr {
	return b.once("marker "+text, func() *expr { return b.newMarker(text) })
}

func (b *builder) newMarker(text string) *expr {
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
	return b.machine(b.freeAutomaton(markers, until), b.utf8, 0, unbounded)
}

func (b *builder) freeAutomaton(markers []string, until bool) automaton {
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
	return explore(b, "", func(state string) (accepts bool, arcs []arc[string]) {
		if slices.Contains(markers, state) {
			return true, nil
		}
		for _, letter := range letters {
			if to, ok := read(state, letter.text); ok {
				arcs = append(arcs, arc[string]{oneRune(letter.char), to})
			}
		}
		return !until, append(arcs, arc[string]{others, ""})
	})
}

// freeTextExcept is freeText without the texts that start with one of the beginnings. White space does not count in
// that comparison.
func (b *builder) freeTextExcept(markers, beginnings []string) *expr {
	spaces := runesOf(" \t\r\n")
	letters := b.specialsIn(strings.Join(beginnings, ""))
	squeezed := make([]string, len(beginnings))
	for i, text := range beginnings {
		squeezed[i] = strings.Join(strings.Fields(text), "")
	}
	tree := b.words(squeezed)
	const diverged = -1
	follow := func(at int, text string) int {
		for _, r := range text {
			if i := slices.IndexFunc(tree[at].arcs, func(out arc[int]) bool { return out.on.has(r) }); i >= 0 {
				at = tree[at].arcs[i].to
			} else if !spaces.has(r) && !tree[at].accepts {
				return diverged
			}
		}
		return at
	}
	allowed := explore(b, 0, func(at int) (accepts bool, arcs []arc[int]) {
		others := union(anyChar, runeSet{{firstSpecial, lastSpecial}})
		if at == diverged {
			return true, []arc[int]{{others, diverged}}
		}
		ways := append(slices.Clone(tree[at].arcs), arc[int]{spaces, at})
		for _, letter := range letters {
			ways = append(ways, arc[int]{oneRune(letter.char), follow(at, letter.text)})
		}
		for _, way := range ways {
			if others = others.minus(way.on); way.to == diverged || !tree[way.to].accepts {
				arcs = append(arcs, way)
			}
		}
		return true, append(arcs, arc[int]{others, diverged})
	})
	return b.machine(b.intersect(allowed, b.freeAutomaton(markers, false)), b.utf8, 0, unbounded)
}
