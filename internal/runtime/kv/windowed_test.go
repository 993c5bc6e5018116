package kv

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

func TestAWindowNeedsTheMostBlocksThatARowTouches(t *testing.T) {
	for window := 1; window < 20; window++ {
		for chunk := 1; chunk < 20; chunk++ {
			most := 0
			for start := range 100 {
				most = max(most, (start+chunk-1)/blockSize-max(0, start-window+1)/blockSize+1)
			}
			if got := BlocksFor(op.Config{BlockSize: blockSize, MaxTokens: chunk}, op.StateGroup{Window: window}, 1, 1000); got != most {
				t.Errorf("window %d, chunk %d: got %d, want %d", window, chunk, got, most)
			}
		}
	}
}

func TestOnlyOneOfManySequencesNeedsBlocksForAChunk(t *testing.T) {
	config := op.Config{BlockSize: 32, MaxTokens: 8192}
	for window, want := range map[int]int{0: 100 * 512, 128: 99*5 + 261} {
		if got := BlocksFor(config, op.StateGroup{Window: window}, 100, 16384); got != want {
			t.Errorf("window %d: got %d blocks, want %d", window, got, want)
		}
	}
}

func TestPoolSizeOfAWindow(t *testing.T) {
	const pagedBlocks = 64_000
	for name, c := range map[string]struct{ window, slots, maxSeqLen, want int }{
		"a short window has 5 blocks for each 1,024 tokens": {128, 2048, 131072, 2000*5 + 256 + pagedBlocks/8},
		"or for each slot":                       {128, 256, 131072, 256*5 + 256 + pagedBlocks/8},
		"or for each full-length sequence":       {128, 8192, 512, 4000*5 + 256 + pagedBlocks/8},
		"a long window stops at half":            {1024, 2048, 131072, pagedBlocks / 2},
		"unless full-length sequences fill more": {4096, 2048, 8192, pagedBlocks},
	} {
		config := op.Config{BlockSize: 32, MaxTokens: 8192, Slots: c.slots, MaxSeqLen: c.maxSeqLen}
		if got := PoolSize(config, op.StateGroup{Window: c.window}, pagedBlocks*32); got != c.want {
			t.Errorf("%s: got %d blocks, want %d", name, got, c.want)
		}
	}
}

// The memory plan finds the largest cache that fits by a binary search over its tokens.
func TestPoolSizeGrowsWithTheCacheAndHoldsOneSequence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := func(name string) int { return rapid.IntRange(1, 1<<17).Draw(t, name) }
		config := op.Config{BlockSize: 32, MaxTokens: size("chunk"), Slots: size("slots"), MaxSeqLen: size("length")}
		group, tokens := op.StateGroup{Window: size("window") - 1}, 32*size("blocks")
		got, next := PoolSize(config, group, tokens), PoolSize(config, group, tokens+32)
		if one := BlocksFor(config, group, 1, min(tokens, config.MaxSeqLen)); got < one || next < got {
			t.Fatalf("the pool has %d blocks, a larger cache's has %d, and one sequence needs %d", got, next, one)
		}
	})
}

// serve reuses what it can of a prompt, and computes the rest and an output one token at a time.
func serve(c *Cache, prompt, output []int32) {
	table, tokens := c.NewTable(prompt, "", nil), slices.Concat(prompt, output)
	matched := c.Match(&table, prompt, len(prompt)-1)
	c.Attach(&table, matched, matched)
	for end := matched + 1; end <= len(tokens); end++ {
		c.Prepare(&table, 0, end-1, end)
		c.Advance(&table, tokens[:end])
	}
	c.Release(&table)
}

// windowCache has one group with a window of two blocks, and so a checkpoint every 32 blocks.
func windowCache() *Cache { return newCache(64, 2*blockSize) }

// flush passes more blocks through the pool than it has.
func flush(c *Cache) { serve(c, text(99, 100), nil) }

func TestWindowsThatLaterPromptsResumeFromOutlastALongPrefill(t *testing.T) {
	// The output ends one token before a block does. By then the window has passed a block that is needed to
	// resume from the last full block.
	prompt, output := text(1, 45), text(2, 80)[1:]
	whole := slices.Concat(prompt, output)
	c := windowCache()
	serve(c, prompt, output)
	flush(c)
	for name, later := range map[string]struct{ shares, want int }{
		"the end of the output":           {124, 124},
		"the end of the prompt":           {45, 45},
		"a block before the prompt's end": {44, 44},
		"the middle of the prompt":        {40, 32},
		"before the first checkpoint":     {20, 0},
	} {
		if got := cachedBlocks(c, whole[:later.shares*blockSize]); got != later.want {
			t.Errorf("a prompt that diverges at %s reuses %d blocks, want %d", name, got, later.want)
		}
	}
}

func TestThePromptsLastWindowAgesFromTheEndOfTheRequest(t *testing.T) {
	c := windowCache()
	prompt, whole := text(1, 10), text(1, 20)
	table := c.NewTable(prompt, "", nil)
	c.Prepare(&table, 0, 0, len(whole))
	c.Advance(&table, whole)
	others := func(first int32) {
		for token := range int32(18) {
			serve(c, text(first+token, 2), nil)
		}
	}
	others(100)
	c.Release(&table)
	others(200)
	if got := cachedBlocks(c, prompt); got != 10 {
		t.Errorf("%d blocks of the prompt can be reused, want 10", got)
	}
}

func TestANewSystemPromptIsReusedInAFullCacheAndThenProtected(t *testing.T) {
	c := windowCache()
	for token := range int32(64) {
		serve(c, text(100+token, 1), nil)
	}
	system := text(1, 10)
	serve(c, slices.Concat(system, text(2, 10)), nil)
	serve(c, slices.Concat(system, text(3, 10)), nil)
	if got := c.AppendStats(nil)[0].Reused; got != 2 {
		t.Errorf("the second request reused %d blocks, want its window of 2", got)
	}
	flush(c)
	if got := cachedBlocks(c, system); got != 10 {
		t.Errorf("after a long prefill, %d blocks of the system prompt can be reused, want 10", got)
	}
}

func TestAnOffloadedWindowStaysProtected(t *testing.T) {
	config := op.Config{BlockSize: blockSize, Blocks: []int{4}, HostBlocks: []int{32}}
	c := New(config, []op.StateGroup{{Window: 2 * blockSize}}, true)
	c.Begin(new(op.Step), 0)
	serve(c, text(1, 10), nil)
	flush(c)
	serve(c, text(2, 100), nil)
	if got, stats := cachedBlocks(c, text(1, 10)), c.AppendStats(nil)[0]; got != 10 || stats.Offloaded < 100 {
		t.Errorf("%d blocks can be reused, want 10, after %+v", got, stats)
	}
}
