package kv

import (
	"hash/maphash"
	"math/bits"
)

// index is the prefix cache's hash table, from key to block. Its collision chains are linked through the
// blocks themselves, so unlike a map it never allocates, and an eviction touches little besides the block.
type index struct {
	seed   maphash.Seed
	chains []*block
}

func newIndex(blocks int) index {
	return index{maphash.MakeSeed(), make([]*block, 1<<bits.Len(uint(blocks)))}
}

// link returns the pointer to the block with a key, or else the nil that ends its chain.
func (x *index) link(k *key) **block {
	link := &x.chains[maphash.Bytes(x.seed, k[:])&uint64(len(x.chains)-1)]
	for *link != nil && (*link).key != *k {
		link = &(*link).chained
	}
	return link
}

func (x *index) find(k *key) *block { return *x.link(k) }

// add enters a block under a key that no other has.
func (x *index) add(b *block, k *key) {
	link := x.link(k)
	if b.indexed || *link != nil {
		panic("kv: a block or a key was indexed twice")
	}
	b.indexed, b.key, *link = true, *k, b
}

func (x *index) remove(b *block) {
	*x.link(&b.key) = b.chained
	b.indexed, b.chained = false, nil
}
