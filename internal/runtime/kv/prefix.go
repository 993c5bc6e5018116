package kv

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/aloft/aloft/internal/op"
)

// key is a block's hash for prefix caching. It covers the block's tokens and the previous block's key, and
// so the whole prefix and the salt.
type key [sha256.Size]byte

// hash extends the table's keys over every full block of tokens.
func (c *Cache) hash(t *Table, tokens []int32) {
	if !c.reuse {
		return
	}
	var buffer [sha256.Size + 4*op.MaxBlockSize]byte
	for i := len(t.keys); (i+1)*c.blockSize <= len(tokens); i++ {
		parent := &t.salt
		if i > 0 {
			parent = &t.keys[i-1]
		}
		text := append(buffer[:0], parent[:]...)
		for _, token := range tokens[i*c.blockSize:][:c.blockSize] {
			text = binary.LittleEndian.AppendUint32(text, uint32(token))
		}
		t.keys = append(t.keys, sha256.Sum256(text))
	}
}

// Match returns how many leading tokens, at most limit, hit the prefix cache. A prefix hits when the index
// has every block that the row after it would read.
func (c *Cache) Match(t *Table, tokens []int32, limit int) int {
	c.hash(t, tokens)
	blocks := min(len(t.keys), limit/c.blockSize)
	// A shorter match moves another group's sliding window, maybe onto a missing block, so go round the
	// groups until all agree.
	for g, agreed := 0, 0; agreed < len(c.pools); g, agreed = (g+1)%len(c.pools), agreed+1 {
		p := c.pools[g]
		if hit := p.policy.longestHit(&p.index, t.keys[:blocks]); hit < blocks {
			blocks, agreed = hit, 0
		}
	}
	return blocks * c.blockSize
}

// Announce records, for this step, that t's sequence is computing its first unpublished block.
func (c *Cache) Announce(t *Table) {
	if c.seen != nil {
		c.prefills = append(c.prefills, t)
	} else if t.published < len(t.keys) {
		c.announced[t.keys[t.published]] = true
	}
}

// Await reports whether a running prefill is about to lengthen the hit that Match has found within limit. If
// that takes a snapshot of recurrent state, the prefill will take it.
func (c *Cache) Await(t *Table, matched, limit int) bool {
	if c.seen != nil {
		return c.awaitSnapshot(t, matched, limit)
	}
	return c.reuse && matched+c.blockSize <= limit && c.announced[t.keys[matched/c.blockSize]]
}

// Loan returns how many blocks of a group Attach would borrow, and by how much Borrowed would grow.
func (c *Cache) Loan(t *Table, group, matched int) (blocks, growth int) {
	p := c.pools[group]
	blocks = p.policy.borrows(matched)
	for i := range blocks {
		if p.index.find(&t.keys[i]).borrowers == 0 {
			growth++
		}
	}
	return blocks, growth
}

// Attach starts an empty table with the tokens that Match has just found within limit.
func (c *Cache) Attach(t *Table, matched, limit int) {
	t.published = matched / c.blockSize
	c.attachStates(t, matched)
	c.planSnapshots(t, matched, limit)
	for g, p := range c.positional {
		list := &t.lists[g]
		if len(list.blocks) > 0 {
			panic("kv: a prefix was attached to a table that has blocks")
		}
		list.first, list.borrowed = p.firstHeld(matched), p.policy.borrows(matched)
		list.blocks = append(list.blocks, make([]*block, t.published)...)
		// Hold all the blocks first, because onboarding one can evict another.
		for i := list.first; i < t.published; i++ {
			list.blocks[i] = p.index.find(&t.keys[i])
			p.hold(list.blocks[i])
			list.blocks[i].protected = true
			p.totals.Reused++
		}
		for i := list.first; i < t.published; i++ {
			if list.blocks[i].onHost {
				list.blocks[i] = p.onboard(list.blocks[i], c.step, c.now)
			}
			if i < list.borrowed {
				p.borrow(list.blocks[i])
			}
		}
	}
}
