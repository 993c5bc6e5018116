package kv

import (
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// The scripts of package sched cover eviction and offload, and the executor's simulation covers the contents
// of blocks. These tests cover the rest.

const blockSize = 4

func newCache(blocks int, windows ...int) *Cache {
	var groups []op.StateGroup
	for _, window := range windows {
		groups = append(groups, op.StateGroup{Window: window})
	}
	c := New(op.Config{BlockSize: blockSize, Blocks: slices.Repeat([]int{blocks}, len(groups))}, groups, true)
	c.Begin(new(op.Step), 0)
	return c
}

// text returns enough copies of a token to fill a number of blocks.
func text(token int32, blocks int) []int32 { return slices.Repeat([]int32{token}, blocks*blockSize) }

// compute prefills tokens without a prefix cache lookup, and leaves their blocks in the prefix cache.
func compute(c *Cache, tokens []int32, retention ...Retention) {
	table := c.NewTable(tokens, "", retention)
	c.Prepare(&table, 0, 0, len(tokens))
	c.Advance(&table, tokens)
	c.Release(&table)
}

func cachedBlocks(c *Cache, tokens []int32) int {
	table := c.NewTable(tokens, "", nil)
	return c.Match(&table, tokens, len(tokens)) / blockSize
}

func TestMatchIsTheLongestThatEveryGroupAllows(t *testing.T) {
	const blocks = 4
	windows, tokens := []int{0, 2, 7}, text(1, blocks)
	for missing := range 1 << (len(windows) * blocks) {
		c := newCache(blocks, windows...)
		compute(c, tokens)
		keys := c.NewTable(tokens, "", nil).keys
		isMissing := func(group, block int) bool { return missing>>(group*blocks+block)&1 == 1 }
		for g, p := range c.pools {
			for i, k := range keys {
				if isMissing(g, i) {
					p.index.remove(p.index.find(&k))
				}
			}
		}
		want := 0
		for length := 0; length <= len(tokens); length += blockSize {
			whole := true
			for g, window := range windows {
				for position := range length {
					read := window == 0 || length-position < window
					whole = whole && (!read || !isMissing(g, position/blockSize))
				}
			}
			if whole {
				want = length / blockSize
			}
		}
		if got := cachedBlocks(c, tokens); got != want {
			t.Fatalf("with blocks %012b missing, %d match, want %d", missing, got, want)
		}
	}
}

func TestRetentionCoversTheBlocksBeforeItsRange(t *testing.T) {
	c := newCache(4, 0)
	compute(c, text(1, 3), Retention{Start: blockSize, End: blockSize + 1, Priority: 90})
	compute(c, text(1, 1), Retention{Priority: 0}) // a later request cannot lower it
	for token := range int32(5) {
		compute(c, text(2+token, 2))
	}
	if got := cachedBlocks(c, text(1, 3)); got != 2 {
		t.Errorf("%d blocks were kept, want 2", got)
	}
}

func TestARecomputedPrefixIsCachedOnceAndBecomesRecentlyUsed(t *testing.T) {
	c := newCache(6, 0)
	compute(c, text(1, 2))
	compute(c, text(2, 1))
	compute(c, text(1, 3))
	if got := c.AppendStats(nil)[0].Cached; got != 4 {
		t.Errorf("%d blocks are cached, want 4", got)
	}
	compute(c, text(3, 3))
	if got := cachedBlocks(c, text(1, 3)); got != 3 {
		t.Errorf("%d blocks were kept, want 3", got)
	}
}
