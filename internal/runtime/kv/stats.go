package kv

// Stats counts the blocks of one group.
type Stats struct {
	// Recurrent says that a block is one sequence's state, or a snapshot of it, and not a run of positions.
	Recurrent bool
	// Of the device's Blocks, Used are held by sequences and Cached wait to be reused or evicted.
	Blocks, Used, Cached   int
	HostBlocks, HostCached int

	// Totals since the start. A Reused block was found in the index, on the device or the host.
	Allocated, Reused, Evicted, Offloaded, Onboarded int64
}
