// Package kv is the block manager of the paged KV cache, with prefix caching. It tracks which blocks each
// sequence holds, which prefixes can be reused, and what to evict. It has no tensor, lock or clock.
//
// A runner executes steps in order, so this package describes the cache as it will be after the steps
// built so far. A block can be reused, or handed to another sequence, in the very next step.
package kv

import (
	"time"

	"github.com/aloft/aloft/internal/op"
)

// Cache is the pools of all KV groups.
type Cache struct {
	blockSize int
	reuse     bool
	pools     []*pool

	step      *op.Step
	now       time.Duration
	announced map[key]bool
}

// New returns an empty cache of the sizes in config. reuse turns prefix caching on.
func New(config op.Config, groups []op.StateGroup, reuse bool) *Cache {
	c := &Cache{blockSize: config.BlockSize, reuse: reuse, announced: map[key]bool{}}
	for g, group := range groups {
		hostBlocks := 0
		if config.HostBlocks != nil {
			hostBlocks = config.HostBlocks[g]
		}
		c.pools = append(c.pools, &pool{
			group:  int32(g),
			window: group.Window,
			device: newTier(config.Blocks[g], false),
			host:   newTier(hostBlocks, true),
			index:  newIndex(config.Blocks[g] + hostBlocks),
		})
	}
	return c
}

// Begin names the step to which Attach and Prepare add their moves and mappings, and sets the time.
func (c *Cache) Begin(step *op.Step, now time.Duration) {
	c.step, c.now = step, now
	clear(c.announced)
}

// Borrowed counts the blocks of a group that sequences got from the prefix cache and still hold. The
// scheduler counts each once, however many sequences share it. A group with a sliding window has none,
// because its sequences move past the shared blocks and then need blocks of their own.
func (c *Cache) Borrowed(group int) int { return c.pools[group].borrowed }

// AppendStats appends the counts of each group.
func (c *Cache) AppendStats(dst []Stats) []Stats {
	for _, p := range c.pools {
		s := p.totals
		s.Blocks, s.Cached = p.device.size, p.device.idleCount
		s.Used = s.Blocks - s.Cached - len(p.device.free)
		s.HostBlocks, s.HostCached = p.host.size, p.host.idleCount
		dst = append(dst, s)
	}
	return dst
}

// firstRead is the first block that a row from position start reads.
func (c *Cache) firstRead(p *pool, start int) int {
	if p.window == 0 {
		return 0
	}
	return max(0, start-p.window+1) / c.blockSize
}
