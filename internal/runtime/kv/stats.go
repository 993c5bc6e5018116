package kv

// Stats counts the blocks of one group.
type Stats struct {
	// Recurrent says that a block is one sequence's state, or a snapshot of it, and not a run of positions.
	Recurrent bool
	// Of the device's Blocks, Used are held by sequences and Cached wait to be reused or evicted. Requests can
	// reserve Capacity of them.
	Blocks, Used, Cached, Capacity int
	HostBlocks, HostCached         int

	// Totals since the start. A Reused block was found in the index, on the device or the host.
	Allocated, Reused, Evicted, Offloaded, Onboarded int64
}

// Sum adds up the groups of the KV cache, and apart from them the recurrent groups, whose blocks are far
// larger. A model without KV has its recurrent groups in both sums, so that the first is never empty.
func Sum(groups []Stats) (cache, states Stats) {
	for _, g := range groups {
		if g.Recurrent {
			states.add(g)
		} else {
			cache.add(g)
		}
	}
	if cache.Blocks == 0 {
		cache = states
	}
	return cache, states
}

func (s *Stats) add(g Stats) {
	*s = Stats{
		g.Recurrent, s.Blocks + g.Blocks, s.Used + g.Used, s.Cached + g.Cached, s.Capacity + g.Capacity,
		s.HostBlocks + g.HostBlocks, s.HostCached + g.HostCached,
		s.Allocated + g.Allocated, s.Reused + g.Reused, s.Evicted + g.Evicted, s.Offloaded + g.Offloaded, s.Onboarded + g.Onboarded,
	}
}

// Usage is the share that sequences hold of what they can reserve, in the fullest group.
func Usage(groups []Stats) (fullest float64) {
	for _, g := range groups {
		fullest = max(fullest, float64(min(g.Used, g.Capacity))/float64(g.Capacity))
	}
	return fullest
}
