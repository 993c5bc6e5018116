package cuda

import "github.com/aloft/aloft/internal/op"

const groupRows = 16

// rowGroup is the twin of Group in kernels/adapter.cuh: rows that share an adapter, or have none.
// The zero value is padding.
type rowGroup struct {
	loraSlot, count int32
	rows            [groupRows]int32
}

// mostGroups is how many so many rows can need. Every list is padded to it, so that a graph serves
// any mix of adapters.
func (a *adapters) mostGroups(rows int) int {
	return min(rows, (rows+(a.plan.config.Adapters+1)*(groupRows-1))/groupRows)
}

// grouping is the encoder's memory for sorting rows into groups.
type grouping struct {
	loraSlots []int32 // by slot
	groups    []rowGroup
	last      map[int32]int // among the groups, by LoRA slot
}

// encodeGroups uploads the groups of the rows just encoded.
func (e *encoder) encodeGroups(ps *pass) {
	for set, list := range e.plan.adapters.groups {
		if list != 0 {
			write(&e.upload, list, e.group(op.RowSet(set), ps.rows[set])...)
		}
	}
}

// group gives a graph's padding the adapter of a real slot, which does no harm.
func (e *encoder) group(set op.RowSet, rows int) []rowGroup {
	g := &e.grouping
	g.groups = g.groups[:0]
	clear(g.last)
	for row := range rows {
		g.add(g.loraSlots[e.tokenOf(set, row).slot], int32(row))
	}
	g.groups = padded(g.groups, e.plan.adapters.mostGroups(rows))
	return g.groups
}

func (g *grouping) add(loraSlot, row int32) {
	i, ok := g.last[loraSlot]
	if !ok || g.groups[i].count == groupRows {
		i = len(g.groups)
		g.last[loraSlot], g.groups = i, append(g.groups, rowGroup{loraSlot: loraSlot})
	}
	group := &g.groups[i]
	group.rows[group.count] = row
	group.count++
}

func (e *encoder) tokenOf(set op.RowSet, row int) token {
	switch set {
	case op.ScoredTokens:
		return e.tokens[e.picked[row]]
	case op.OwnTokens:
		return e.tokens[e.plan.placement.FirstOwnToken(len(e.tokens))+row]
	default:
		return e.tokens[row]
	}
}
