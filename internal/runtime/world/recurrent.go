package world

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// stateTables follows the block tables of the recurrent groups, so that a row can span micro-batches. Such a
// row may read one block and write another, and then its later parts must read the block that it has written.
type stateTables struct {
	recurrent []int32 // groups
	blocks    map[stateEntry]int32
	// diverted is the read entries in which the ranks have the written block, until the next step.
	diverted []stateEntry
}

type stateEntry struct{ slot, group, index int32 }

func entryOf(m op.Mapping) stateEntry { return stateEntry{m.Slot, m.Group, m.Index} }

func (e stateEntry) mapping(block int32) op.Mapping {
	return op.Mapping{Slot: e.slot, Group: e.group, Index: e.index, Block: block}
}

func newStateTables(groups []op.StateGroup) *stateTables {
	s := &stateTables{blocks: map[stateEntry]int32{}}
	for g, group := range groups {
		if group.Kind() == op.Recurrent {
			s.recurrent = append(s.recurrent, int32(g))
		}
	}
	return s
}

// connect adds the mappings that the micro-batches of one step need.
func (s *stateTables) connect(parts []op.Step) {
	first := &parts[0]
	for _, m := range first.Mappings {
		if slices.Contains(s.recurrent, m.Group) {
			s.blocks[entryOf(m)] = m.Block
			s.diverted = slices.DeleteFunc(s.diverted, func(e stateEntry) bool { return e == entryOf(m) })
		}
	}
	first.Mappings = slices.Clip(first.Mappings) // which belongs to the caller
	for _, e := range s.diverted {
		first.Mappings = append(first.Mappings, e.mapping(s.blocks[e]))
	}
	s.diverted = s.diverted[:0]

	for i := 1; i < len(parts); i++ {
		slot, before := parts[i].Rows[0].Slot, parts[i-1].Rows
		if before[len(before)-1].Slot != slot {
			continue
		}
		for _, g := range s.recurrent {
			read, written := stateEntry{slot, g, op.ReadEntry}, s.blocks[stateEntry{slot, g, op.WriteEntry}]
			if s.blocks[read] != written && !slices.Contains(s.diverted, read) {
				parts[i].Mappings = append(parts[i].Mappings, read.mapping(written))
				s.diverted = append(s.diverted, read)
			}
		}
	}
}
