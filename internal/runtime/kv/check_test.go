package kv

import (
	"fmt"
	"strings"
	"testing"
)

func TestPlantedFaultsTripTheChecks(t *testing.T) {
	// The table has computed three blocks. It holds the last, and its window has passed the two that are idle.
	type scene struct {
		*Cache
		pool       *pool
		table      *Table
		held, idle *block
	}
	for name, c := range map[string]struct {
		plant func(scene)
		want  string
	}{
		"none":                              {func(scene) {}, "<nil>"},
		"a block is held by no table":       {func(s scene) { s.pool.hold(s.idle) }, "counts 1 holders"},
		"a block in a table is released":    {func(s scene) { s.held.holders-- }, "counts 0 holders"},
		"a block leaks":                     {func(s scene) { s.pool.device.take(0) }, "free or idle 0 times"},
		"a held block can be evicted":       {func(s scene) { s.held.worth = defaultWorth; s.pool.device.put(s.held) }, "free or idle 1 times"},
		"a block has another prefix's key":  {func(s scene) { s.held.key[0]++ }, "another prefix"},
		"the index loses a block":           {func(s scene) { s.pool.index.remove(s.idle); s.idle.indexed = true }, "does not find"},
		"a block is in the wrong LRU ring":  {func(s scene) { s.idle.worth.priority++ }, "LRU ring"},
		"borrowed blocks are miscounted":    {func(s scene) { s.pool.borrowed++ }, "borrowed blocks"},
		"a block is released twice":         {func(s scene) { s.pool.release(s.idle) }, "released more often"},
		"a key is indexed twice":            {func(s scene) { s.pool.index.add(new(block), &s.idle.key) }, "indexed twice"},
		"a prefix is attached twice":        {func(s scene) { s.Attach(s.table, 0, 0) }, "table that has blocks"},
		"a row rewrites a published block":  {func(s scene) { s.Prepare(s.table, 0, 3*blockSize-1, 4*blockSize) }, "in the prefix cache"},
		"a row takes more than is reserved": {func(s scene) { s.Prepare(s.table, 0, 3*blockSize, 9*blockSize) }, "than were reserved"},
	} {
		cache, tokens := newCache(4, 2), text(1, 3)
		table, p := cache.NewTable(tokens, "", nil), cache.pools[0]
		cache.Prepare(&table, 0, 0, len(tokens))
		cache.Advance(&table, tokens)
		got := func() (failure any) {
			defer func() {
				if cause := recover(); cause != nil {
					failure = cause
				}
			}()
			c.plant(scene{cache, p, &table, p.index.find(&table.keys[2]), p.index.find(&table.keys[0])})
			return cache.Check([]*Table{&table})
		}()
		if !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}
