package kv

import "github.com/aloft/aloft/internal/op"

// windowed is the policy for op.Windowed state. A sequence releases each block that its sliding window has
// passed, so it holds few blocks however long it grows.
type windowed struct {
	// full is the policy that the group would have without its window.
	full   paged
	window int
}

const (
	// One window in every checkpointEvery is a checkpoint. A prompt that diverges in the middle of a cached
	// one can then resume at most that many windows before the point where they diverge.
	checkpointEvery = 16
	// typicalLength is the length from which the memory plan estimates how many sequences run at once.
	typicalLength = 1024
)

// firstRead returns the entry that holds the start of the window of the token at a position.
func (w windowed) firstRead(position int) int { return max(0, position-w.window+1) / w.full.blockSize }

func (w windowed) touches(start, end int) extent {
	e := w.full.touches(start, end)
	e.first = w.firstRead(start)
	return e
}

func (w windowed) nextRelease(computed int) int {
	return (w.firstRead(computed)+1)*w.full.blockSize + w.window - 1
}

// longestHit needs only the blocks in the window at the end of the prefix.
func (w windowed) longestHit(x *index, keys []key) int {
	blocks := len(keys)
	for i := blocks - 1; i >= w.firstRead(blocks*w.full.blockSize); i-- {
		if x.find(&keys[i]) == nil {
			blocks = i
		}
	}
	return blocks
}

func (w windowed) checkpoint(entry int) bool {
	windowBlocks := ceilDiv(w.window, w.full.blockSize)
	return entry/windowBlocks%checkpointEvery == checkpointEvery-1
}

// borrows is 0 because sequences move past the blocks that they share, and then need blocks of their own.
func (windowed) borrows(int) int { return 0 }

// need allows each sequence the window before its row, and a partly used block at each end.
func (w windowed) need(d Demand) int {
	size := w.full.blockSize
	return min(w.full.need(d), (d.Sequences*(w.window-1+2*(size-1))+d.StepTokens)/size)
}

func (windowed) unreservable(int) int { return 0 }

// poolSize gives the group a window for each running sequence, one step's tokens, and twice the checkpoints
// of what a paged pool can cache. With a long window that would leave little to the paged groups, so the pool
// is capped at half of a paged one, or at the fraction of it that a full-length sequence needs if that is more.
func (w windowed) poolSize(config op.Config, tokens int) int {
	size, full := w.full.blockSize, w.full.poolSize(config, tokens)
	blocksFor := func(length, chunk int) int { return w.need(oneSequence(size, length, chunk)) }

	running := min(config.Slots, tokens/min(typicalLength, config.MaxSeqLen))
	wanted := running*blocksFor(config.MaxSeqLen, 1) + ceilDiv(config.MaxTokens, size) + 2*full/checkpointEvery
	limit := max(full/2, full*blocksFor(config.MaxSeqLen, config.MaxTokens)/ceilDiv(config.MaxSeqLen, size))
	return max(min(wanted, limit), blocksFor(min(tokens, config.MaxSeqLen), config.MaxTokens))
}
