package world

import (
	"math/rand/v2"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// stateDevice keeps, in each block of its recurrent group, a hash of the positions that the state has seen.
type stateDevice struct {
	tables [3][2]int32
	blocks [6]uint64
}

func (d *stateDevice) run(step *op.Step) {
	for _, m := range step.Mappings {
		d.tables[m.Slot][m.Index] = m.Block
	}
	for _, row := range step.Rows {
		table := d.tables[row.Slot]
		state := d.blocks[table[row.StateEntry()]]
		for i := range row.Count {
			state = 31*state + uint64(row.Start+i)
		}
		d.blocks[table[op.WriteEntry]] = state
	}
}

func TestMicroBatchesLeaveTheRecurrentStateOfTheWholeStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var whole, split stateDevice
	for i := range 2000 {
		var step op.Step
		for slot := range int32(len(whole.tables)) {
			for entry := range int32(2) {
				if i == 0 || random.IntN(4) == 0 {
					step.Mappings = append(step.Mappings, op.Mapping{Slot: slot, Group: 1, Index: entry, Block: 2*slot + random.Int32N(2)})
				}
			}
			if random.IntN(3) > 0 {
				step.Rows = append(step.Rows, op.Row{Slot: slot, Start: 1 + random.Int32N(9), Count: 1 + random.Int32N(7)})
			}
		}
		whole.run(&step)
		parts := splitStep(&step, 1+random.IntN(4))
		for _, part := range parts {
			split.run(&part)
		}
		if whole.blocks != split.blocks {
			t.Fatalf("step %d, %+v, differs as %+v", i, step, parts)
		}
	}
}
