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

// Cache is the pools of all state groups.
type Cache struct {
	blockSize int
	reuse     bool
	// pools is by group. Each is also in positional or in recurrent.
	pools, positional, recurrent []*pool
	// seen is nil unless snapshots of recurrent state are taken.
	seen history

	step *op.Step
	now  time.Duration
	// announced has the next key of each running prefill, or with snapshots, prefills has its table.
	announced map[key]bool
	prefills  []*Table
}

// New returns an empty cache of the sizes in config. reuse turns prefix caching on.
func New(config op.Config, groups []op.StateGroup, reuse bool) *Cache {
	c := &Cache{blockSize: config.BlockSize, reuse: reuse, announced: map[key]bool{}}
	for g, group := range groups {
		hostBlocks := 0
		if config.HostBlocks != nil {
			hostBlocks = config.HostBlocks[g]
		}
		p := &pool{
			group:  int32(g),
			policy: policyFor(group, config.BlockSize),
			device: newTier(config.Blocks[g], false),
			host:   newTier(hostBlocks, true),
			index:  newIndex(config.Blocks[g] + hostBlocks),
		}
		c.pools = append(c.pools, p)
		if p.layout, _ = p.policy.(layout); p.layout != nil {
			c.positional = append(c.positional, p)
		} else {
			c.recurrent = append(c.recurrent, p)
		}
	}
	if reuse && c.HasRecurrent() {
		c.seen = newHistory(len(c.recurrent[0].device.blocks))
	}
	return c
}

// Begin names the step to which Attach and Prepare add their moves and mappings, and sets the time.
func (c *Cache) Begin(step *op.Step, now time.Duration) {
	c.step, c.now = step, now
	clear(c.announced)
	clear(c.prefills)
	c.prefills = c.prefills[:0]
}

// Capacity returns how many blocks of a group requests may reserve. It may be called from any goroutine.
func (c *Cache) Capacity(group int) int {
	p := c.pools[group]
	return capacity(p.policy, len(p.device.blocks), c.reuse)
}

// Need returns the most blocks of a group that a request holds at once, borrowed ones included. It may be
// called from any goroutine.
func (c *Cache) Need(group int, d Demand) int { return c.pools[group].policy.need(d) }

// Borrows returns how many blocks of a group a request borrows when matched tokens hit the prefix cache. A
// borrowed block is one that the request keeps until it ends, and may share with other requests.
func (c *Cache) Borrows(group, matched int) int { return c.pools[group].policy.borrows(matched) }

// Borrowed counts the blocks of a group that are borrowed now, each once however many requests share it.
func (c *Cache) Borrowed(group int) int { return c.pools[group].borrowed }

// AppendStats appends the counts of each group.
func (c *Cache) AppendStats(dst []Stats) []Stats {
	for _, p := range c.pools {
		s := p.totals
		s.Recurrent, s.Capacity = p.layout == nil, c.Capacity(int(p.group))
		s.Blocks, s.Cached = len(p.device.blocks), p.device.idleCount
		s.Used = s.Blocks - s.Cached - len(p.device.free)
		s.HostBlocks, s.HostCached = len(p.host.blocks), p.host.idleCount
		dst = append(dst, s)
	}
	return dst
}
