package kv

import (
	"encoding/binary"
	"math"
	"math/bits"
	"sort"
)

// A recurrent state can be cached only where a row ends on a block boundary. Each such state becomes a
// snapshot, and there are three kinds:
//
//   - A wanted one lies where a later prompt is likely to resume. Prefill chunks are cut to end there.
//   - A checkpoint is the first in each stretch of checkpointBlocks. It costs no extra step.
//   - Any other is provisional, and is dropped for the sequence's next. The last one stays, as the end of the
//     output.

const (
	// templateTail is how many of a prompt's last tokens a chat template may change in the next turn, such as
	// those that open the reasoning.
	templateTail     = 8
	checkpointBlocks = 64
	// minSharedBlocks is the least that a snapshot where prompts part must save, since it costs a step.
	minSharedBlocks = 4
)

// snapshots says where a sequence takes snapshots. Each field is a position on a block boundary, or 0.
type snapshots struct {
	// opening is the end of a prefix that the caller expects other prompts to share.
	opening int
	// parting is the end of the prefix that the prompt shares with an earlier one, and awaited the end of the prefix
	// that it shares with a waiting request, which is admitted once the snapshot exists.
	parting, awaited int
	latest           int
	provisional      bool // of the latest
}

func (c *Cache) boundary(position int) int { return max(position, 0) / c.blockSize * c.blockSize }

// ExpectSharing says that other prompts are likely to share this many leading tokens, such as a system prompt.
// It may be called from any goroutine.
func (c *Cache) ExpectSharing(t *Table, tokens int) {
	if tokens >= minSharedBlocks*c.blockSize {
		t.snapshots.opening = c.boundary(tokens)
	}
}

// promptEnds returns where the same prompt, and the next turn of a chat, can resume. They are often equal.
func (c *Cache) promptEnds(t *Table) (same, nextTurn int) {
	return c.boundary(t.promptLen - 1), c.boundary(t.promptLen - min(templateTail, c.blockSize/2))
}

// NextSnapshot returns the first position after computed at which a row must end for a snapshot, or
// math.MaxInt.
func (c *Cache) NextSnapshot(t *Table, computed int) int {
	next := math.MaxInt
	if c.seen == nil {
		return next
	}
	want := func(position int) {
		if position > computed {
			next = min(next, position)
		}
	}
	same, nextTurn := c.promptEnds(t)
	for _, position := range [...]int{same, nextTurn, t.snapshots.opening, t.snapshots.parting, t.snapshots.awaited} {
		want(position)
	}
	for _, r := range t.retention {
		if r.Priority > DefaultPriority {
			want(c.boundary(r.End))
		}
	}
	return next
}

// ChunkEnd returns where a prefill chunk from start should end, given that it may reach end and that the
// prefill goes on after it.
func (c *Cache) ChunkEnd(t *Table, start, end int) int {
	end = min(end, c.NextSnapshot(t, start))
	if boundary := c.boundary(end); c.seen != nil && boundary > start && c.isCheckpoint(t, boundary) {
		return boundary
	}
	return end
}

func (c *Cache) isCheckpoint(t *Table, position int) bool {
	stretch := checkpointBlocks * c.blockSize
	return position/stretch > t.snapshots.latest/stretch
}

// snapshot adds the sequence's state to the prefix cache, if that is at the end of its published blocks.
func (c *Cache) snapshot(t *Table) {
	s, position := &t.snapshots, t.states.position
	if c.seen == nil || position != t.published*c.blockSize || position <= s.latest {
		return
	}
	wanted := c.NextSnapshot(t, position-1) == position
	for i, p := range c.recurrent {
		if s.provisional {
			p.discard(&t.keys[s.latest/c.blockSize-1])
		}
		if p.publish(t.states.groups[i].current, &t.keys[t.published-1]); wanted {
			p.protect(&t.keys[t.published-1])
		}
	}
	s.latest, s.provisional = position, !wanted && !c.isCheckpoint(t, position)
}

// protectSnapshots renews the snapshots that the next turn of a chat resumes from: the end of this output, or
// the end of this prompt if the template drops the reasoning.
func (c *Cache) protectSnapshots(t *Table) {
	same, nextTurn := c.promptEnds(t)
	for _, p := range c.recurrent {
		for _, position := range [...]int{t.snapshots.latest, same, nextTurn} {
			if blocks := position / c.blockSize; 0 < blocks && blocks <= t.published {
				p.protect(&t.keys[blocks-1])
			}
		}
	}
}

// planSnapshots starts a sequence's snapshots from a prefix cache hit, of at most limit tokens.
func (c *Cache) planSnapshots(t *Table, matched, limit int) {
	t.snapshots = snapshots{opening: t.snapshots.opening, latest: matched}
	if c.seen == nil {
		return
	}
	for blocks := min(len(t.keys), limit/c.blockSize); blocks >= matched/c.blockSize+minSharedBlocks; blocks-- {
		if c.seen.has(&t.keys[blocks-1]) {
			t.snapshots.parting = blocks * c.blockSize
			return
		}
	}
}

// awaitSnapshot looks for a running prefill that has yet to reach the point where t's prompt parts from it, at
// most limit tokens in. It has that prefill take a snapshot there, and reports whether it found one.
func (c *Cache) awaitSnapshot(t *Table, matched, limit int) bool {
	for _, other := range c.prefills {
		most := min(len(t.keys), len(other.keys), limit/c.blockSize)
		least := max(matched/c.blockSize+minSharedBlocks, other.published+1)
		if least > most || t.keys[least-1] != other.keys[least-1] {
			continue
		}
		shared := c.blockSize * sort.Search(most, func(i int) bool { return t.keys[i] != other.keys[i] })
		if s := &other.snapshots; s.awaited <= other.states.position || shared < s.awaited {
			s.awaited = shared
		}
		return true
	}
	return false
}

// history remembers the keys of recent prefixes, which shows where a new prompt parts from earlier ones even
// if no group has a block for each position. A key overwrites any other in its entry. An error costs or saves
// only a snapshot, so a part of the key is enough.
type history []uint64

// historyPerBlock is how many keys a history has room for, for each block of recurrent state.
const historyPerBlock = 4 * checkpointBlocks

func newHistory(blocks int) history { return make(history, 1<<bits.Len(uint(historyPerBlock*blocks))) }

func (h history) entry(k *key) (entry *uint64, value uint64) {
	value = binary.LittleEndian.Uint64(k[:])
	return &h[value&uint64(len(h)-1)], value
}

func (h history) add(k *key) {
	entry, value := h.entry(k)
	*entry = value
}

func (h history) has(k *key) bool {
	entry, value := h.entry(k)
	return *entry == value
}
