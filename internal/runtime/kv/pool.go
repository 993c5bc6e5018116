package kv

import (
	"time"

	"github.com/aloft/aloft/internal/op"
)

// pool is the blocks of one group, and the index of those whose contents can be reused.
type pool struct {
	group        int32
	policy       policy
	layout       layout // nil for a recurrent group
	device, host *tier
	index        index
	// borrowed counts the blocks that have borrowers.
	borrowed int
	totals   Stats
}

func (p *pool) tierOf(b *block) *tier {
	if b.onHost {
		return p.host
	}
	return p.device
}

// allocate returns a device block with one holder. The scheduler's reservations guarantee that one is
// available.
func (p *pool) allocate(step *op.Step, now time.Duration) *block {
	b := p.device.take(now)
	if b == nil {
		panic("kv: more blocks are in use than were reserved")
	}
	if b.indexed {
		p.evict(b, step, now)
	}
	b.holders, b.worth, b.protected = 1, noWorth, false
	p.totals.Allocated++
	return b
}

// evict removes a device block from the index, and offloads it to the host if its priority is high enough.
func (p *pool) evict(b *block, step *op.Step, now time.Duration) {
	p.totals.Evicted++
	var spare *block
	// Most snapshots on probation are about to be superseded, and each is as large as thousands of tokens' KV.
	if b.worth.priority >= MinOffloadPriority && (b.protected || p.layout != nil) {
		spare = p.host.take(now)
	}
	if spare == nil {
		p.index.remove(b)
		return
	}
	if spare.indexed {
		p.index.remove(spare)
	}
	step.Moves = append(step.Moves, op.Move{Kind: op.Offload, Group: p.group, From: b.id, To: spare.id})
	p.transfer(b, spare)
	p.host.put(spare)
	p.totals.Offloaded++
}

// onboard copies an offloaded block back to the device, and releases the host block that the caller holds.
func (p *pool) onboard(stored *block, step *op.Step, now time.Duration) *block {
	b := p.allocate(step, now)
	step.Moves = append(step.Moves, op.Move{Kind: op.Onboard, Group: p.group, From: stored.id, To: b.id})
	p.transfer(stored, b)
	p.release(stored)
	p.totals.Onboarded++
	return b
}

// publish adds a full, held block to the prefix cache.
func (p *pool) publish(b *block, k *key) {
	switch duplicate := p.index.find(k); {
	case duplicate == nil:
		p.index.add(b, k)
	case duplicate.holders == 0:
		// The held block replaces its idle duplicate, which would be evicted before the blocks that follow
		// it.
		p.tierOf(duplicate).removeIdle(duplicate)
		p.transfer(duplicate, b)
		p.tierOf(duplicate).put(duplicate)
	}
}

// transfer moves an index entry to a block with the same contents.
func (p *pool) transfer(from, to *block) {
	p.index.remove(from)
	p.index.add(to, &from.key)
	to.worth, to.protected = from.worth, from.protected
}

// protect makes the cached block with a key, if there is one, the most recently used of the protected blocks.
func (p *pool) protect(k *key) {
	if b := p.index.find(k); b != nil {
		p.hold(b)
		b.protected = true
		p.release(b)
	}
}

// discard frees the cached block with a key, unless it is held or protected.
func (p *pool) discard(k *key) {
	if b := p.index.find(k); b != nil && b.holders == 0 && !b.protected {
		p.hold(b)
		p.index.remove(b)
		p.release(b)
	}
}

// firstHeld returns the first block table entry that a sequence needs once it has computed that many tokens.
func (p *pool) firstHeld(computed int) int { return p.layout.touches(computed, computed).first }

func (p *pool) hold(b *block) {
	if b.holders == 0 {
		p.tierOf(b).removeIdle(b)
	}
	b.holders++
}

func (p *pool) release(b *block) {
	if b.holders <= 0 {
		panic("kv: a block was released more often than it was held")
	}
	if b.holders--; b.holders == 0 {
		p.tierOf(b).put(b)
	}
}

func (p *pool) borrow(b *block) {
	if b.borrowers++; b.borrowers == 1 {
		p.borrowed++
	}
}

func (p *pool) giveBack(b *block) {
	if b.borrowers--; b.borrowers == 0 {
		p.borrowed--
	}
}
