package kv

// Stats counts the blocks of one group.
type Stats struct {
	// Of the device's Blocks, Used are held by sequences and Cached wait to be reused or evicted.
	Blocks, Used, Cached   int
	HostBlocks, HostCached int

	// Totals since the start. A Reused block was found in the index, on the device or the host.
	Allocated, Reused, Evicted, Offloaded, Onboarded int64
}
