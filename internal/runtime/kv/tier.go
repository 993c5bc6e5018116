package kv

import "time"

type block struct {
	id     int32
	onHost bool
	// indexed says that the pool's index finds this block under key.
	indexed bool
	// protected says that a later request is likely to resume from this block. See segments.
	protected bool
	key       key
	chained   *block
	// holders counts the tables that list the block, and borrowers those of them that found it in the index.
	holders, borrowers int32
	worth              worth
	// older and newer link an indexed block that has no holder into one of its tier's LRU rings.
	older, newer *block
}

// ring is an LRU list of idle blocks. Its oldest is head.newer.
type ring struct {
	head block
	len  int
}

// segments is a segmented LRU of the idle blocks of one priority. A long prefill passes thousands of blocks
// through a sliding window's small pool, and few of them are ever reused. Those are on probation, so that they
// cannot flush the protected blocks that other conversations will resume from. Blocks that a sequence holds
// to its end are all protected, so for paged state this is a plain LRU.
type segments struct{ probation, protected ring }

// protectedRatio is how many protected blocks may stay for each one on probation. Probation keeps a share so
// that a new common prefix, such as a system prompt, can get the hit that protects it.
const protectedRatio = 3

// victims returns the ring to evict from, which is empty only if both are.
func (s *segments) victims() *ring {
	if protectedRatio*s.probation.len > s.protected.len {
		return &s.probation
	}
	return &s.protected
}

func (s *segments) rings() [2]*ring { return [...]*ring{&s.probation, &s.protected} }

// tier is the blocks of device memory or of host memory, in the order in which they should be allocated.
type tier struct {
	blocks []block
	// free is the blocks with no cached contents. It is a stack, so a lightly used cache touches little
	// memory.
	free []*block
	// idle has the evictable blocks, by priority.
	idle       [MaxPriority + 1]segments
	idleCount  int
	nextExpiry time.Duration
}

func newTier(size int, onHost bool) *tier {
	t := &tier{blocks: make([]block, size), free: make([]*block, size), nextExpiry: never}
	for i := range t.blocks {
		t.blocks[i] = block{id: int32(i), onHost: onHost}
		t.free[size-1-i] = &t.blocks[i]
	}
	for i := range t.idle {
		for _, r := range t.idle[i].rings() {
			r.head.older, r.head.newer = &r.head, &r.head
		}
	}
	return t
}

func (t *tier) ringOf(b *block) *ring {
	if b.protected {
		return &t.idle[b.worth.priority].protected
	}
	return &t.idle[b.worth.priority].probation
}

// put returns a block that has no holder to the free stack or to an LRU ring.
func (t *tier) put(b *block) {
	if !b.indexed {
		t.free = append(t.free, b)
		return
	}
	r := t.ringOf(b)
	b.older, b.newer = r.head.older, &r.head
	b.older.newer, r.head.older = b, b
	r.len++
	t.idleCount++
	t.nextExpiry = min(t.nextExpiry, b.worth.expiry)
}

func (t *tier) removeIdle(b *block) {
	b.older.newer, b.newer.older = b.newer, b.older
	b.older, b.newer = nil, nil
	t.ringOf(b).len--
	t.idleCount--
}

func (t *tier) allHeld() bool { return len(t.free)+t.idleCount == 0 }

// take returns a free block, or else an idle block of the lowest priority, or else nil.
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
		if r := t.idle[i].victims(); r.len > 0 {
			b := r.head.newer
			t.removeIdle(b)
			return b
		}
	}
	return nil
}

// expire moves the blocks whose priority has lapsed to the default priority.
func (t *tier) expire(now time.Duration) {
	t.nextExpiry = never
	for priority := range t.idle {
		if priority == DefaultPriority {
			continue
		}
		for _, r := range t.idle[priority].rings() {
			for b := r.head.newer; b != &r.head; {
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
}
