package kv

import "github.com/aloft/aloft/internal/op"

// states is a sequence's recurrent state. All recurrent groups move together, so they share the positions.
type states struct {
	// position is how many tokens the current blocks have seen, once the steps built so far have run.
	position int
	// kept says that the last row left the state that it started from, at keptPosition, in the previous blocks.
	kept         bool
	keptPosition int
	groups       []stateBlocks // in the order of Cache.recurrent
}

// stateBlocks is a sequence's blocks in one recurrent group. The state at position 0 is zeros, and has no block.
type stateBlocks struct {
	current, previous *block
	// mapped is the runner's block table for the slot, with nil for an entry that it does not have.
	mapped [2]*block
}

// HasRecurrent reports whether any group is recurrent. If so, each row needs PrepareState as well as Prepare.
func (c *Cache) HasRecurrent() bool { return len(c.recurrent) > 0 }

// IsRecurrent reports whether a group is recurrent.
func (c *Cache) IsRecurrent(group int) bool { return c.pools[group].layout == nil }

// SharesState reports whether the sequence's next row may not overwrite its state, because that is a snapshot
// or another sequence's too.
func (t *Table) SharesState() bool {
	for i := range t.states.groups {
		if b := t.states.groups[i].current; b != nil && b.shared() {
			return true
		}
	}
	return false
}

func (b *block) shared() bool { return b.indexed || b.holders > 1 }

// PrepareState gives a slot the recurrent blocks for a row from position start to end. With keep, the row
// writes a second block, and the sequence holds both until Rewind. Without it the row works in place, on a
// copy if the state is shared.
func (c *Cache) PrepareState(t *Table, slot int32, start, end int, keep bool) {
	s := t.states
	if s.kept || start != s.position {
		panic("kv: a row does not start where its recurrent state is")
	}
	for i, p := range c.recurrent {
		g := &s.groups[i]
		if keep || g.current == nil {
			g.previous, g.current = g.current, p.allocate(c.step, c.now)
		} else if g.current.shared() {
			g.current = c.unshare(p, t, g.current)
		}
		entries := [...]*block{op.ReadEntry: g.current, op.WriteEntry: g.current}
		if g.previous != nil {
			entries[op.ReadEntry] = g.previous
		}
		for entry, b := range entries {
			if g.mapped[entry] != b {
				c.step.Mappings = append(c.step.Mappings, op.Mapping{Slot: slot, Group: p.group, Index: int32(entry), Block: b.id})
			}
		}
		g.mapped = entries
	}
	s.position, s.kept, s.keptPosition = end, keep, start
}

// unshare trades a shared block for one with the same contents that only t holds.
func (c *Cache) unshare(p *pool, t *Table, shared *block) *block {
	if shared.holders == 1 && p.device.allHeld() { // the snapshot has to give way
		c.dropState(p, t, shared, t.states.position)
		return p.allocate(c.step, c.now) // the same block, as no other is available
	}
	own := p.allocate(c.step, c.now)
	c.step.Moves = append(c.step.Moves, op.Move{Kind: op.Copy, Group: p.group, From: shared.id, To: own.id})
	c.dropState(p, t, shared, t.states.position)
	return own
}

// Resumes takes how many of a sequence's tokens count as computed, and returns the position from which its
// next row must start. The two differ if the last row went further, since recurrent state can only go back to
// where that row began.
func (t *Table) Resumes(computed int) int {
	if t.states.kept && computed < t.states.position {
		return t.states.keptPosition
	}
	return computed
}

// Rewind returns what Resumes does. It keeps the state at that position, and releases the other block.
func (c *Cache) Rewind(t *Table, computed int) int {
	if c.HasRecurrent() && t.states.kept { // the first test spares other models a cache miss for each sequence
		return c.rewind(t, computed)
	}
	return computed
}

func (c *Cache) rewind(t *Table, computed int) int {
	s := t.states
	undo := computed < s.position
	if undo {
		s.position, s.keptPosition = s.keptPosition, s.position
	}
	for i, p := range c.recurrent {
		g := &s.groups[i]
		if undo {
			g.current, g.previous = g.previous, g.current
		}
		c.dropState(p, t, g.previous, s.keptPosition)
		g.previous = nil
	}
	s.kept = false
	return s.position
}

// attachStates starts a table from the snapshots at a position.
func (c *Cache) attachStates(t *Table, position int) {
	if t.states.position = position; position == 0 {
		return
	}
	for i, p := range c.recurrent {
		b := p.index.find(&t.keys[position/c.blockSize-1])
		p.hold(b)
		b.protected = true
		p.totals.Reused++
		if b.onHost {
			b = p.onboard(b, c.step, c.now)
		}
		t.states.groups[i].current = b
	}
}

func (c *Cache) forkStates(dst, src *Table) {
	c.emptyStates(dst)
	for i, p := range c.recurrent {
		if b := src.states.groups[i].current; b != nil {
			p.hold(b)
			dst.states.groups[i].current = b
		}
	}
	dst.states.position, dst.snapshots = src.states.position, src.snapshots
}

func (c *Cache) emptyStates(t *Table) {
	s := t.states
	if s.kept {
		panic("kv: a table was emptied whose last row could still be undone")
	}
	for i, p := range c.recurrent {
		c.dropState(p, t, s.groups[i].current, s.position)
		s.groups[i].current = nil
	}
	s.position = 0
}

// dropState releases the block, if any, that holds the state at a position. A snapshot has the retention
// priority of the last block of its prefix.
func (c *Cache) dropState(p *pool, t *Table, b *block, position int) {
	if b == nil {
		return
	}
	if b.indexed {
		b.worth = b.worth.at(c.now).max(c.worth(t, position/c.blockSize-1))
	}
	p.release(b)
}
