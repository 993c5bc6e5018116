package kv

import (
	"crypto/sha256"

	"github.com/aloft/aloft/internal/op"
)

// Table is the block table of one sequence.
type Table struct {
	// Rows that end at or before writable need no new block or mapping.
	writable int
	// Advance has nothing to do until due tokens are computed.
	due int
	// published is how many leading blocks have been offered to the index.
	published int
	states    *states
	lists     []blockList // in the order of Cache.positional
	keys      []key
	salt      key
	retention []Retention
	promptLen int
	snapshots snapshots
}

// blockList is a sequence's blocks in one group, by position.
type blockList struct {
	// The sequence no longer needs the entries before first, which are nil.
	first  int
	blocks []*block
	// borrowed is how many leading entries came from the prefix cache, and mapped how many the runner's
	// block table for the slot already has.
	borrowed, mapped int
}

// NewTable returns an empty table for a sequence whose prompt is tokens, and that will grow to
// cap(tokens) without allocating. It may be called from any goroutine.
func (c *Cache) NewTable(tokens []int32, salt string, retention []Retention) Table {
	blocks := ceilDiv(cap(tokens), c.blockSize)
	t := Table{lists: make([]blockList, len(c.positional)), salt: sha256.Sum256([]byte(salt)), retention: retention, promptLen: len(tokens)}
	for g := range t.lists {
		t.lists[g].blocks = make([]*block, 0, blocks)
	}
	t.states = &states{groups: make([]stateBlocks, len(c.recurrent))}
	if c.reuse {
		t.keys = make([]key, 0, blocks)
	}
	c.hash(&t, tokens)
	return t
}

// Prepare gives a slot the blocks for a row from position start to end.
func (c *Cache) Prepare(t *Table, slot int32, start, end int) {
	if end <= t.writable {
		return
	}
	t.writable = ceilDiv(end, c.blockSize) * c.blockSize
	for g, p := range c.positional {
		list, row := &t.lists[g], p.layout.touches(start, end)
		if row.first < list.first || row.written < t.published {
			panic("kv: a row reads a block that was released, or writes one that is in the prefix cache")
		}
		if i := row.written; i < len(list.blocks) && list.blocks[i].holders > 1 {
			shared, own := list.blocks[i], p.allocate(c.step, c.now)
			c.step.Moves = append(c.step.Moves, op.Move{Kind: op.Copy, Group: p.group, From: shared.id, To: own.id})
			p.release(shared)
			list.blocks[i], list.mapped = own, min(list.mapped, i)
		}
		for len(list.blocks) < row.end {
			list.blocks = append(list.blocks, p.allocate(c.step, c.now))
		}
		for i := max(list.mapped, list.first); i < len(list.blocks); i++ {
			c.step.Mappings = append(c.step.Mappings, op.Mapping{Slot: slot, Group: p.group, Index: int32(i), Block: list.blocks[i].id})
		}
		list.mapped = len(list.blocks)
	}
}

// Unmap makes the next Prepare send the whole block table again, as a new slot needs.
func (t *Table) Unmap() {
	t.writable = 0
	for g := range t.lists {
		t.lists[g].mapped = 0
	}
	for g := range t.states.groups {
		clear(t.states.groups[g].mapped[:])
	}
}

// Advance takes the tokens that the steps built so far compute. It adds the blocks that they fill to the
// prefix cache, and releases the blocks that no later row reads.
func (c *Cache) Advance(t *Table, computed []int32) {
	if len(computed) >= t.due {
		c.advance(t, computed)
	}
}

func (c *Cache) advance(t *Table, computed []int32) {
	for ; c.reuse && (t.published+1)*c.blockSize <= len(computed); t.published++ {
		c.hash(t, computed)
		for g, p := range c.positional {
			p.publish(t.lists[g].blocks[t.published], &t.keys[t.published])
		}
		if c.seen != nil {
			c.seen.add(&t.keys[t.published])
		}
	}
	c.snapshot(t)
	t.due = (len(computed)/c.blockSize + 1) * c.blockSize
	for g, p := range c.positional {
		t.due = min(t.due, p.layout.nextRelease(len(computed)))
		for list, first := &t.lists[g], p.firstHeld(len(computed)); list.first < first; list.first++ {
			i := list.first
			from, to := c.resumedFrom(p, t.promptLen)
			c.drop(p, list, i, c.worth(t, i), from <= i && i < to || p.layout.checkpoint(i))
		}
	}
}

// resumedFrom returns the entries that a later prompt needs in order to reuse a prefix that ends at a length.
// It may also end a block earlier, since chat templates often rewrite the last few tokens of the turn before.
func (c *Cache) resumedFrom(p *pool, length int) (from, to int) {
	to = length / c.blockSize
	return p.firstHeld(max(to-1, 0) * c.blockSize), to
}

// Fork releases the blocks of dst and makes it share those of src, with copy-on-write.
func (c *Cache) Fork(dst, src *Table) {
	for g, p := range c.positional {
		to, from := &dst.lists[g], &src.lists[g]
		for i := from.first; i < len(from.blocks); i++ {
			p.hold(from.blocks[i])
			if i < from.borrowed {
				p.borrow(from.blocks[i])
			}
		}
		same := from.first
		for same < min(to.mapped, len(from.blocks)) && to.blocks[same] == from.blocks[same] {
			same++
		}
		c.empty(p, dst, to)
		*to = blockList{first: from.first, blocks: append(to.blocks, from.blocks...), borrowed: from.borrowed, mapped: same}
	}
	c.forkStates(dst, src)
	dst.keys = append(dst.keys[:0], src.keys[:src.published]...)
	dst.published, dst.due, dst.writable, src.writable = src.published, 0, 0, 0
}

// Release empties the table. Its published blocks stay in the index until they are evicted.
func (c *Cache) Release(t *Table) {
	for g, p := range c.positional {
		// The next turn of a chat resumes from the end of this output, or from the end of this prompt if the
		// template drops the reasoning. Blocks that were released earlier must last as long as the others.
		for _, length := range [...]int{t.promptLen, t.published * c.blockSize} {
			from, to := c.resumedFrom(p, length)
			for i := from; i < min(to, t.lists[g].first, t.published); i++ {
				p.protect(&t.keys[i])
			}
		}
		c.empty(p, t, &t.lists[g])
	}
	c.emptyStates(t)
	c.protectSnapshots(t)
	t.published, t.due, t.writable = 0, 0, 0
}

// empty releases a list's blocks from last to first, and raises each block's priority to that of any later
// one. A block is useless without those before it, so it must be evicted before them.
func (c *Cache) empty(p *pool, t *Table, list *blockList) {
	highest := noWorth
	for i := len(list.blocks) - 1; i >= list.first; i-- {
		if i < t.published {
			highest = highest.max(c.worth(t, i))
		}
		c.drop(p, list, i, highest, true)
	}
	*list = blockList{blocks: list.blocks[:0]}
}

func (c *Cache) drop(p *pool, list *blockList, i int, w worth, protect bool) {
	b := list.blocks[i]
	list.blocks[i] = nil
	b.worth, b.protected = b.worth.at(c.now).max(w), b.protected || protect
	if i < list.borrowed {
		p.giveBack(b)
	}
	p.release(b)
}

func (c *Cache) worth(t *Table, index int) worth {
	return worthOf(t.retention, index*c.blockSize, (index+1)*c.blockSize, c.now)
}
