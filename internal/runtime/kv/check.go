package kv

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Check verifies all the invariants of the cache, given every table that may hold blocks. It visits every
// block, so it is for tests.
func (c *Cache) Check(tables []*Table) error {
	for _, p := range c.pools {
		if err := cmp.Or(c.checkHolders(p, tables), p.checkIndex(), p.device.check(), p.host.check()); err != nil {
			return fmt.Errorf("group %d: %w", p.group, err)
		}
	}
	return nil
}

// checkHolders compares each block's reference counts with the tables that list it.
func (c *Cache) checkHolders(p *pool, tables []*Table) error {
	counts := make([]struct{ holders, borrowers int32 }, len(p.device.blocks))
	for _, t := range tables {
		if g := slices.Index(c.recurrent, p); g >= 0 {
			s := t.states
			for _, held := range [...]struct {
				*block
				position int
			}{{s.groups[g].current, s.position}, {s.groups[g].previous, s.keptPosition}} {
				if held.block == nil {
					continue
				}
				if blocks := held.position / c.blockSize; held.onHost || held.indexed && (held.position%c.blockSize != 0 || held.key != t.keys[blocks-1]) {
					return fmt.Errorf("block %d is on the host, or is a snapshot of another prefix than its table's", held.id)
				}
				counts[held.id].holders++
			}
			continue
		}
		list := &t.lists[slices.Index(c.positional, p)]
		for i, b := range list.blocks {
			switch {
			case (b == nil) != (i < list.first):
				return fmt.Errorf("entry %d contradicts a table that holds blocks from entry %d on", i, list.first)
			case b == nil:
				continue
			case b.onHost:
				return fmt.Errorf("entry %d of a table is a host block", i)
			case b.indexed && (i >= t.published || b.key != t.keys[i]):
				return fmt.Errorf("block %d is cached under another prefix than its table's", b.id)
			case i < list.borrowed:
				counts[b.id].borrowers++
			}
			counts[b.id].holders++
		}
	}
	borrowed := 0
	for id, want := range counts {
		if b := &p.device.blocks[id]; b.holders != want.holders || b.borrowers != want.borrowers {
			return fmt.Errorf("block %d counts %d holders and %d borrowers, and has %d and %d", id, b.holders, b.borrowers, want.holders, want.borrowers)
		}
		if want.borrowers > 0 {
			borrowed++
		}
	}
	if borrowed != p.borrowed {
		return fmt.Errorf("the pool counts %d borrowed blocks, and has %d", p.borrowed, borrowed)
	}
	return nil
}

// checkIndex requires the index to hold exactly the blocks that are marked as indexed.
func (p *pool) checkIndex() error {
	extra := 0
	for _, b := range p.index.chains {
		for ; b != nil; b = b.chained {
			extra++
		}
	}
	for _, t := range [...]*tier{p.device, p.host} {
		for i := range t.blocks {
			if b := &t.blocks[i]; b.indexed {
				if extra--; p.index.find(&b.key) != b {
					return fmt.Errorf("the index does not find block %d", b.id)
				}
			}
		}
	}
	if extra != 0 {
		return errors.New("the index has blocks that are not marked as indexed")
	}
	return nil
}

// check requires each block to be in exactly one place: held, on the free stack, or in its LRU ring.
func (t *tier) check() error {
	places, idle := make([]int, len(t.blocks)), 0
	for _, b := range t.free {
		if places[b.id]++; b.indexed {
			return fmt.Errorf("block %d is free and in the index", b.id)
		}
	}
	for priority := range t.idle {
		segments := &t.idle[priority]
		if segments.probation.len+segments.protected.len == 0 { // a block that is here all the same shows as lost below
			continue
		}
		for _, r := range segments.rings() {
			before := idle
			for b := r.head.newer; b != &r.head; b = b.newer {
				if places[b.id]++; !b.indexed || t.ringOf(b) != r || b.newer.older != b {
					return fmt.Errorf("block %d does not belong in its LRU ring", b.id)
				}
				idle++
			}
			if idle-before != r.len {
				return fmt.Errorf("an LRU ring counts %d blocks, and has %d", r.len, idle-before)
			}
		}
	}
	if idle != t.idleCount {
		return fmt.Errorf("a tier counts %d idle blocks, and has %d", t.idleCount, idle)
	}
	for id, count := range places {
		if b := &t.blocks[id]; b.holders > 0 && (count > 0 || b.onHost) || b.holders <= 0 && count != 1 {
			return fmt.Errorf("block %d has %d holders, and is free or idle %d times", id, b.holders, count)
		}
	}
	return nil
}
