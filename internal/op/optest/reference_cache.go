package optest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// cache is the pools and block tables of one KV group.
type cache struct {
	op.StateGroup
	blockSize    int32
	device, host []block
	tables       map[tableEntry]int32
}

// block has a row of k and v for each layer and position. What was never written is nil.
type block matrix

type tableEntry struct{ slot, index int32 }

func newCache(p *op.Model, cfg op.Config, group int) *cache {
	c := &cache{
		StateGroup: p.Groups[group],
		blockSize:  int32(cfg.BlockSize),
		device:     make([]block, cfg.Blocks[group]),
		tables:     map[tableEntry]int32{},
	}
	if cfg.HostBlocks != nil {
		c.host = make([]block, cfg.HostBlocks[group])
	}
	return c
}

func (c *cache) move(m op.Move) error {
	from, to := c.device, c.device
	switch m.Kind {
	case op.Copy:
	case op.Offload:
		to = c.host
	case op.Onboard:
		from = c.host
	default:
		return errors.New("no such kind")
	}
	if !within(m.From, len(from)) || !within(m.To, len(to)) {
		return errors.New("no such block")
	}
	to[m.To] = slices.Clone(from[m.From])
	return nil
}

// windowStart is the first position that the token at position attends to.
func (c *cache) windowStart(position int32) int32 {
	if c.Window == 0 {
		return 0
	}
	return max(0, position+1-int32(c.Window))
}

func (c *cache) blockAt(slot, position int32) *block {
	return &c.device[c.tables[tableEntry{slot, position / c.blockSize}]]
}

func (c *cache) rowIndex(layer int, position int32) int {
	return layer*int(c.blockSize) + int(position%c.blockSize)
}

func (c *cache) write(layer int, at tokenRef, kv []float32) {
	b := c.blockAt(at.slot, at.position)
	if *b == nil {
		*b = make(block, c.Layers*int(c.blockSize))
	}
	(*b)[c.rowIndex(layer, at.position)] = slices.Clone(kv)
}

// read returns all that a token attends to.
func (c *cache) read(layer int, at tokenRef) (matrix, error) {
	first := c.windowStart(at.position)
	context := make(matrix, 0, at.position+1-first)
	var b block
	for position := first; position <= at.position; position++ {
		if position == first || position%c.blockSize == 0 {
			b = *c.blockAt(at.slot, position)
		}
		if b == nil || b[c.rowIndex(layer, position)] == nil {
			return nil, fmt.Errorf("position %d was never written", position)
		}
		context = append(context, b[c.rowIndex(layer, position)])
	}
	return context, nil
}

// validateTables checks that the rows' blocks are mapped, and that only its writer uses a block.
func (c *cache) validateTables(rows []op.Row) error {
	if c.Kind() == op.Recurrent {
		return c.validateStates(rows)
	}
	type use struct {
		tableEntry
		writes bool
	}
	uses := map[int32]use{}
	for _, row := range rows {
		for index := c.windowStart(row.Start) / c.blockSize; index*c.blockSize < row.Start+row.Count; index++ {
			this := use{tableEntry{row.Slot, index}, index >= row.Start/c.blockSize}
			id, mapped := c.tables[this.tableEntry]
			if !mapped {
				return fmt.Errorf("slot %d has no block at index %d", row.Slot, index)
			}
			if other, shared := uses[id]; shared && (other.writes || this.writes) {
				return fmt.Errorf("block %d is written while slot %d has it at index %d and slot %d at index %d",
					id, other.slot, other.index, row.Slot, index)
			}
			uses[id] = this
		}
	}
	return nil
}
