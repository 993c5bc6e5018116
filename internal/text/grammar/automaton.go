package grammar

import (
	"encoding/binary"
	"slices"
)

// An automaton reads characters, and may be nondeterministic. Unlike expressions, automata can be
// intersected and complemented, which patterns, formats and bounds need. State 0 is the start.
type automaton []automatonState

type automatonState struct {
	accepts bool
	arcs    []arc[int]
}

type arc[State any] struct {
	on runeSet
	to State
}

var anyText = automaton{{accepts: true, arcs: []arc[int]{{anyChar, 0}}}}

// explore numbers the states that can be reached from start, with one arc between any two.
func explore[State comparable](b *builder, start State, visit func(State) (accepts bool, arcs []arc[State])) automaton {
	var a automaton
	states, numbers := []State{start}, map[State]int{start: 0}
	for len(a) < len(states) {
		b.spend(8)
		accepts, arcs := visit(states[len(a)])
		state, positions := automatonState{accepts: accepts}, map[int]int{}
		for _, out := range arcs {
			b.spend(2 + len(out.on)/8)
			if len(out.on) == 0 {
				continue
			}
			to, ok := numbers[out.to]
			if !ok {
				to, numbers[out.to], states = len(states), len(states), append(states, out.to)
			}
			if i, ok := positions[to]; ok {
				b.spend(len(state.arcs[i].on))
				state.arcs[i].on = union(state.arcs[i].on, out.on)
			} else {
				positions[to], state.arcs = len(state.arcs), append(state.arcs, arc[int]{out.on, to})
			}
		}
		a = append(a, state)
	}
	return a
}

// isEmpty holds for an automaton from explore, whose states can all be reached, if it accepts nothing.
func (a automaton) isEmpty() bool {
	return !slices.ContainsFunc(a, func(state automatonState) bool { return state.accepts })
}

// trim returns a without the states from which nothing is accepted. Left in, they would multiply in each intersection.
func (b *builder) trim(a automaton) automaton {
	sources, alive := make([][]int, len(a)), make([]bool, len(a))
	var queue []int
	for i, state := range a {
		for _, out := range state.arcs {
			sources[out.to] = append(sources[out.to], i)
		}
		if alive[i] = state.accepts; state.accepts {
			queue = append(queue, i)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if !alive[source] {
				alive[source], queue = true, append(queue, source)
			}
		}
	}
	return explore(b, 0, func(i int) (accepts bool, arcs []arc[int]) {
		return a[i].accepts, slices.DeleteFunc(slices.Clone(a[i].arcs), func(out arc[int]) bool { return !alive[out.to] })
	})
}

func (b *builder) intersect(x, y automaton) automaton {
	return explore(b, [2]int{}, func(pair [2]int) (accepts bool, arcs []arc[[2]int]) {
		for _, p := range x[pair[0]].arcs {
			for _, q := range y[pair[1]].arcs {
				b.spend(1 + (len(p.on)+len(q.on))/16)
				if on := p.on.and(q.on); len(on) > 0 {
					arcs = append(arcs, arc[[2]int]{on, [2]int{p.to, q.to}})
				}
			}
		}
		return x[pair[0]].accepts && y[pair[1]].accepts, arcs
	})
}

// determinize returns a deterministic automaton that accepts a's texts or, with complement, all others.
func (b *builder) determinize(a automaton, complement bool) automaton {
	return explore(b, subset("").with(0), func(from subset) (accepts bool, arcs []arc[subset]) {
		arcs = []arc[subset]{{on: anyChar}}
		for _, state := range from.members() {
			accepts = accepts || a[state].accepts
			for _, out := range a[state].arcs {
				for i, old := range arcs {
					b.spend(1 + (len(old.on)+len(out.on)+len(old.to))/16)
					if both := old.on.and(out.on); len(both) > 0 {
						arcs[i] = arc[subset]{both, old.to.with(out.to)}
						if rest := old.on.minus(both); len(rest) > 0 {
							arcs = append(arcs, arc[subset]{rest, old.to})
						}
					}
				}
			}
		}
		return accepts != complement, arcs
	})
}

func (b *builder) without(x, y automaton) automaton {
	return b.intersect(x, b.trim(b.determinize(y, true)))
}

// words returns the automaton of some texts.
func (b *builder) words(texts []string) automaton {
	a := automaton{{}}
	for _, text := range texts {
		at := 0
		for _, r := range text {
			b.spend(1 + len(a[at].arcs)/8)
			i := slices.IndexFunc(a[at].arcs, func(out arc[int]) bool { return out.on[0].lo == r })
			if i < 0 {
				i, a[at].arcs = len(a[at].arcs), append(a[at].arcs, arc[int]{oneRune(r), len(a)})
				a = append(a, automatonState{})
			}
			at = a[at].arcs[i].to
		}
		a[at].accepts = true
	}
	return a
}

func (b *builder) matches(a automaton, text string) bool {
	states := []int{0}
	for _, r := range text {
		var next []int
		for _, state := range states {
			b.spend(1 + len(a[state].arcs))
			for _, out := range a[state].arcs {
				if out.on.has(r) {
					next = append(next, out.to)
				}
			}
		}
		slices.Sort(next)
		states = slices.Compact(next)
	}
	return slices.ContainsFunc(states, func(state int) bool { return a[state].accepts })
}

// A subset is a sorted set of small numbers that can be a map's key.
type subset string

func (s subset) members() []int {
	members := make([]int, len(s)/4)
	for i := range members {
		members[i] = int(binary.BigEndian.Uint32([]byte(s[4*i : 4*i+4])))
	}
	return members
}

func (s subset) with(n int) subset {
	member := subset(binary.BigEndian.AppendUint32(nil, uint32(n)))
	at := 0
	for at < len(s) && s[at:at+4] < member {
		at += 4
	}
	if at < len(s) && s[at:at+4] == member {
		return s
	}
	return s[:at] + member + s[at:]
}
