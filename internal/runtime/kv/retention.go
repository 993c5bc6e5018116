package kv

import (
	"math"
	"time"
)

// The scale of Retention.Priority.
const (
	DefaultPriority = 35
	MaxPriority     = 100
	// MinOffloadPriority is the lowest priority at which an evicted block is offloaded to host memory.
	MinOffloadPriority = 30
)

// Retention sets the eviction priority of the cached blocks in a range of positions.
type Retention struct {
	// Start and End count through the prompt and on into the output. An End of 0 means no end.
	Start, End int
	// Priority is from 0 to MaxPriority. The lowest is evicted first.
	Priority int
	// Duration is how long Priority lasts after the sequence releases the blocks, which then return to
	// DefaultPriority. 0 means for ever.
	Duration time.Duration
}

// worth is a block's eviction priority and the time at which that expires.
type worth struct {
	priority int
	expiry   time.Duration
}

const never = time.Duration(math.MaxInt64)

var (
	noWorth      = worth{-1, never}
	defaultWorth = worth{DefaultPriority, never}
)

func (w worth) max(other worth) worth {
	if other.priority > w.priority || other.priority == w.priority && other.expiry > w.expiry {
		return other
	}
	return w
}

func (w worth) at(now time.Duration) worth {
	if w.expiry <= now {
		return defaultWorth
	}
	return w
}

// worthOf returns the highest worth that the ranges give to a position from start to end.
func worthOf(ranges []Retention, start, end int, now time.Duration) worth {
	best := noWorth
	for _, r := range ranges {
		if r.Start >= end || r.End != 0 && r.End <= start {
			continue
		}
		w := worth{r.Priority, never}
		if r.Duration > 0 {
			w.expiry = now + min(r.Duration, never-now)
		}
		best = best.max(w)
	}
	if best == noWorth {
		return defaultWorth
	}
	return best
}
