package kv

// Span is the most blocks that one sequence holds at once in a group, while it grows to a length of
// positions in rows of at most chunk tokens. A window of 0 means that it attends to every position.
func Span(blockSize, window, positions, chunk int) int {
	blocks := ceilDiv(positions, blockSize)
	if window == 0 {
		return blocks
	}
	// A row reads window-1 positions before its own, and they may start anywhere in a block.
	return min(blocks, ceilDiv(blockSize-1+window-1+chunk, blockSize))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
