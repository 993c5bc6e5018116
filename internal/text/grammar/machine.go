package grammar

import (
	"encoding/binary"
	"strconv"
)

// A node is a state of an automaton whose characters have been spelled as bytes. An expression refers to a node and
// counts the moves itself, so limits on a length do not multiply the states.
type node struct {
	*machine
	id       exprID
	moves    []move
	first    byteSet
	distance []int32 // [n] is the fewest moves to acceptance, of at least n; unbounded if there is no way
}

type machine struct {
	nodes    []node
	farthest int32 // the largest finite distance[0]
}

type move struct {
	by *expr
	to *node
}

// machine returns the texts of a that have from least to most characters.
func (b *builder) machine(a automaton, spell spelling, least, most int) *expr {
	if least > most {
		return never
	}
	nodes := make([]node, len(a))
	whole := &machine{nodes: nodes}
	var description []byte // of all that the nodes' ids must tell apart
	sources := make(map[*node][]*node, len(a))
	var queue []*node
	for i, state := range a {
		p := &nodes[i]
		b.spend(1 + (len(state.arcs)+1)*(least/4+1))
		p.distance = make([]int32, least+1)
		if p.distance[0] = unbounded; state.accepts {
			p.distance[0], queue = 0, append(queue, p)
		}
		for _, out := range state.arcs {
			if by, to := spell(out.on), &nodes[out.to]; by != never {
				p.moves, p.first, sources[to] = append(p.moves, move{by, to}), p.first.or(by.first), append(sources[to], p)
				description = binary.AppendUvarint(by.id.appendTo(append(description, '>')), uint64(out.to))
			}
		}
		description = strconv.AppendBool(description, state.accepts)
	}
	for ; len(queue) > 0; queue = queue[1:] {
		whole.farthest = queue[0].distance[0]
		for _, p := range sources[queue[0]] {
			if p.distance[0] == unbounded {
				p.distance[0], queue = whole.farthest+1, append(queue, p)
			}
		}
	}
	id := hashID(description).nth(least)
	for i := range nodes {
		nodes[i].machine, nodes[i].id = whole, id.nth(i)
	}
	for n := 1; n <= least; n++ {
		for i := range nodes {
			nearest := int32(unbounded - 1)
			for _, m := range nodes[i].moves {
				nearest = min(nearest, m.to.distance[n-1])
			}
			nodes[i].distance[n] = nearest + 1
		}
	}
	return b.at(&nodes[0], least, min(most, unbounded))
}

// at returns the ways from p to acceptance in least to most moves.
func (b *builder) at(p *node, least, most int) *expr {
	switch distance := int(p.distance[least]); {
	case distance == unbounded || distance > most:
		return never
	case most == 0 || len(p.moves) == 0:
		return empty
	default:
		return b.intern(expr{
			op: opMachine, node: p, least: int32(least), most: int32(most),
			first: p.first, nullable: distance == 0,
		})
	}
}
