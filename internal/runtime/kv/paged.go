package kv

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// paged is the policy for op.Paged state. A sequence keeps every block until it ends.
type paged struct{ blockSize int }

func (p paged) touches(start, end int) extent {
	return extent{first: 0, written: start / p.blockSize, end: ceilDiv(end, p.blockSize)}
}

func (paged) nextRelease(int) int { return math.MaxInt }

func (paged) longestHit(x *index, keys []key) int {
	for i := range keys {
		if x.find(&keys[i]) == nil {
			return i
		}
	}
	return len(keys)
}

func (paged) checkpoint(int) bool { return true }

func (p paged) borrows(matched int) int { return matched / p.blockSize }

// need counts the full blocks that the sequences share only once.
func (p paged) need(d Demand) int {
	return d.Positions/p.blockSize - (d.Sequences-1)*(d.Shared/p.blockSize)
}

func (paged) unreservable(int) int { return 0 }

func (p paged) poolSize(_ op.Config, tokens int) int { return tokens / p.blockSize }
