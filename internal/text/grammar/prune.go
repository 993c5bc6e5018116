package grammar

import "slices"

// maxPruningSteps bounds the search for needless arcs. Past it, an automaton stays as it is.
const maxPruningSteps = 100_000

// prune removes a character from an arc if a sibling arc takes it to an earlier state that simulates the arc's
// target, and so accepts all that the target does. The language is unchanged. A pattern such as (\S+\s*){1,50} is
// left with one parse of each text, where it had one for each count of words.
func (b *builder) prune(a automaton) automaton {
	s := &simulation{automaton: a, claims: map[statePair]*claim{}}
	pruned := slices.Clone(a)
	for i, state := range a {
		pruned[i].arcs = nil
		for _, out := range state.arcs {
			for _, sibling := range state.arcs {
				if s.steps++; sibling.to < out.to && s.overlap(out.on, sibling.on) && s.holds(statePair{sibling.to, out.to}) {
					out.on = out.on.minus(sibling.on)
				}
			}
			if s.steps > maxPruningSteps {
				b.spend(maxPruningSteps)
				return a
			}
			if len(out.on) > 0 {
				pruned[i].arcs = append(pruned[i].arcs, out)
			}
		}
	}
	b.spend(s.steps)
	return pruned
}

// A statePair is the claim that one state simulates another: it can match each of the other's moves indefinitely.
type statePair struct{ simulating, simulated int }

// A claim is taken as true until it is refuted.
type claim struct {
	refuted    bool
	dependents []statePair
}

// A simulation works out only the claims that it is asked about, and those that they rest on.
type simulation struct {
	automaton
	claims    map[statePair]*claim
	unchecked []statePair
	steps     int
}

func (s *simulation) overlap(x, y runeSet) bool {
	s.steps += (len(x) + len(y)) / 16
	return len(x.and(y)) > 0
}

func (s *simulation) claim(pair statePair) *claim {
	if s.claims[pair] == nil {
		s.claims[pair], s.unchecked = new(claim), append(s.unchecked, pair)
	}
	return s.claims[pair]
}

func (s *simulation) holds(pair statePair) bool {
	asked := s.claim(pair)
	for ; len(s.unchecked) > 0 && s.steps <= maxPruningSteps; s.unchecked = s.unchecked[1:] {
		if c := s.claims[s.unchecked[0]]; !c.refuted && !s.supported(s.unchecked[0]) {
			c.refuted, s.unchecked = true, append(s.unchecked, c.dependents...)
		}
	}
	return !asked.refuted
}

// supported reports whether each move of the simulated state has a matching move whose claim is not refuted. It
// picks the nearest such state, which keeps the number of claims linear for a chain of repetitions.
func (s *simulation) supported(pair statePair) bool {
	simulating, simulated := s.automaton[pair.simulating], s.automaton[pair.simulated]
	if simulated.accepts && !simulating.accepts {
		return false
	}
	for _, move := range simulated.arcs {
		gap := func(state int) int { return max(state-move.to, move.to-state) }
		nearest := -1
		for _, answer := range simulating.arcs {
			s.steps += 1 + (len(move.on)+len(answer.on))/16
			known := s.claims[statePair{answer.to, move.to}]
			if (known == nil || !known.refuted) && (nearest < 0 || gap(answer.to) < gap(nearest)) && len(move.on.minus(answer.on)) == 0 {
				nearest = answer.to
			}
		}
		if nearest < 0 {
			return false
		}
		if nearest != move.to {
			support := s.claim(statePair{nearest, move.to})
			support.dependents = append(support.dependents, pair)
		}
	}
	return true
}
