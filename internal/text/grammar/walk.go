package grammar

import "slices"

// A walker runs a trie through the derivatives of one expression, numbered as it meets them.
type walker struct {
	*builder
	cut     bool // the expression is only the beginning of a state
	states  []walkState
	numbers map[walkKey]int32
	next    [][256]int32 // by state and byte
}

type walkState struct {
	rest   *expr
	passed bool // the token may have run past the cut already
}

type walkKey struct {
	rest   exprID
	passed bool
}

// nodesPerStep is how many nodes of a trie take as long as a step.
const nodesPerStep = 32

// The entries of walker.next that are no state.
const (
	unexplored int32 = -iota
	rejected
	undecided // it depends on what follows the cut
)

// walk returns the tokens that e may begin with. cut says that e is only a prefix of a state, and the result is then
// nil if some token depends on what follows.
func (b *builder) walk(e *expr, cut bool) *tokenSet {
	w := &walker{builder: b, cut: cut, states: make([]walkState, 1, 8), numbers: map[walkKey]int32{}, next: make([][256]int32, 1, 8)}
	start := w.number(walkState{rest: e})
	tokens, ok := w.run(b.vocabulary.other, start, nil)
	if !ok {
		return nil
	}
	chars, known := b.plainRun(e, cut)
	if !known {
		if tokens, ok = w.run(b.vocabulary.plain, start, tokens); !ok {
			return nil
		}
	}
	bits := slices.Clone(b.vocabulary.plainUpTo[chars])
	for _, id := range tokens {
		bits[id/32] |= 1 << (id % 32)
	}
	return b.internMask(bits)
}

// run appends the tokens of t that are allowed from start. It gives up at one that is undecided.
func (w *walker) run(t trie, start int32, tokens []int32) (_ []int32, ok bool) {
	path := make([]int32, w.vocabulary.longest+1) // the state at each depth
	path[0] = start
	for i, visits := 0, 1; i < len(t); visits++ {
		if visits%(16*nodesPerStep) == 0 {
			w.spend(16)
		}
		node := &t[i]
		to := w.next[path[node.depth]][node.label]
		switch {
		case to > 0:
			path[node.depth+1] = to
			if node.token >= 0 {
				tokens = append(tokens, node.token)
			}
			i++
		case to == rejected:
			i = int(node.skip)
		case to == undecided:
			return nil, false
		default:
			w.explore(path[node.depth], node.label)
		}
	}
	return tokens, true
}

func (w *walker) explore(from int32, c byte) {
	state := w.states[from]
	passed := state.passed || w.cut && state.rest.nullable
	found, to := w.derive(state.rest, c), rejected
	if found.to != never {
		to = w.number(walkState{found.to, passed})
	} else if passed {
		to = undecided
	}
	for c := range found.on.all() {
		w.next[from][c] = to
	}
}

func (w *walker) number(state walkState) int32 {
	key := walkKey{state.rest.id, state.passed}
	n, ok := w.numbers[key]
	if !ok {
		w.spend(32)
		n = int32(len(w.states))
		w.numbers[key], w.states, w.next = n, append(w.states, state), append(w.next, [256]int32{})
	}
	return n
}

// plainRun reports whether length alone decides which plain tokens e may begin with, and if so the
// most characters that they may have.
func (b *builder) plainRun(e *expr, cut bool) (chars int, known bool) {
	const maxWidth = 32
	var next []*expr
	passed := false
	// follow adds to next, once each, the derivatives of e by the strings of char.
	var follow func(e, char *expr)
	follow = func(e, char *expr) {
		if char == empty || e == never {
			if !slices.ContainsFunc(next, func(other *expr) bool { return same(e, other) }) {
				next = append(next, e)
			}
			return
		}
		passed = passed || cut && e.nullable
		for left := char.first; left != (byteSet{}); {
			x, y := b.derive(e, left.lowest()), b.derive(char, left.lowest())
			left = left.and(x.on.and(y.on).not())
			follow(x.to, y.to)
		}
	}
	for level := []*expr{e}; chars < maxPlainChars; chars++ {
		next = nil
		for _, e := range level {
			if follow(e, b.plainChar); len(next) > maxWidth {
				return 0, false
			}
		}
		switch {
		case slices.EqualFunc(next, level, same):
			return maxPlainChars, true
		case !slices.Contains(next, never):
			level = next
		case len(next) == 1 && !passed:
			return chars, true
		default:
			return 0, false
		}
	}
	return chars, true
}
