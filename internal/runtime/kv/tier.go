package kv

import "time"

type block struct {
	id     int32
	onHost bool
	// indexed says that the pool's index finds this block under key.
	indexed bool
	key     key
	chained *block
	// holders counts the tables that list the block, and borrowers those of them that found it in the index.
	holders, borrowers int32
	worth              worth
	// older and newer link an indexed block that has no holder into one of its tier's LRU rings.
	older, newer *block
}

// tier is the blocks of device memory or of host memory, in the order in which they should be allocated.
type tier struct {
	size int
	// free is the blocks with no cached contents. It is a stack, so a lightly used cache touches little
	// memory.
	free []*block
	// idle has an LRU ring of evictable blocks for each priority. A ring's oldest block is head.newer.
	idle       [MaxPriority + 1]block
	idleCount  int
	nextExpiry time.Duration
}

func newTier(size int, onHost bool) *tier {
	t := &tier{size: size, free: make([]*block, size), nextExpiry: never}
	blocks := make([]block, size)
	for i := range blocks {
		blocks[i] = block{id: int32(i), onHost: onHost}
		t.free[size-1-i] = &blocks[i]
	}
	for i := range t.idle {
		head := &t.idle[i]
		head.older, head.newer = head, head
	}
	return t
}

// put returns a block that has no holder to the free stack or to an LRU ring.
func (t *tier) put(b *block) {
	if !b.indexed {
		t.free = append(t.free, b)
		return
	}
	head := &t.idle[b.worth.priority]
	b.older, b.newer = head.older, head
	b.older.newer, head.older = b, b
	t.idleCount++
	t.nextExpiry = min(t.nextExpiry, b.worth.expiry)
}

func (t *tier) removeIdle(b *block) {
	b.older.newer, b.newer.older = b.newer, b.older
	b.older, b.newer = nil, nil
	t.idleCount--
}

// take returns a free block, or else the least recently used idle block of the lowest priority, or else nil.
func (t *tier) take(now time.Duration) *block {
	if last := len(t.free) - 1; last >= 0 {
		b := t.free[last]
		t.free = t.free[:last]
		return b
	}
	if now >= t.nextExpiry {
		t.expire(now)
	}
	for i := range t.idle {
		if head := &t.idle[i]; head.newer != head {
			b := head.newer
			t.removeIdle(b)
			return b
		}
	}
	return nil
}

// expire moves the blocks whose priority has lapsed to the default ring.
func (t *tier) expire(now time.Duration) {
	t.nextExpiry = never
	for priority := range t.idle {
		if priority == DefaultPriority {
			continue
		}
		head := &t.idle[priority]
		for b := head.newer; b != head; {
			next := b.newer
			if b.worth.expiry <= now {
				t.removeIdle(b)
				b.worth = defaultWorth
				t.put(b)
			}
			t.nextExpiry = min(t.nextExpiry, b.worth.expiry)
			b = next
		}
	}
}
