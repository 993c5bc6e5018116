package sched

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Policy says who runs when. It changes speed and never an answer. The zero value holds the
// defaults, each of which is the first constant of its type.
type Policy struct {
	Batching Batching
	Capacity Capacity
	Chunking Chunking
	// Ridge is how many tokens double the time of a step. It is 0, which holds no client back for being
	// heavy, on a device where a full step takes little longer than a small one.
	Ridge int
}

// sharesSteps reports whether the policy lets a light request run ahead of heavy ones that came before it.
func (p Policy) sharesSteps() bool {
	return cmp.Or(p.Batching, Fused) == Fused && p.Capacity != StaticBatch && p.Chunking != FirstComeFirstServed
}

// Batching says what may share a step.
type Batching string

const (
	// Fused runs generation and context in the same steps.
	Fused Batching = "inflight-fused"
	// Separate gives generation and context steps of their own, in turn.
	Separate Batching = "inflight"
	// Static starts a batch only when the one before it has ended.
	Static Batching = "static"
)

// Capacity says how much of the KV cache a request must find free to start.
type Capacity string

const (
	// NoEvict reserves the blocks for a request's greatest length, so that it is never paused.
	NoEvict Capacity = "guaranteed-no-evict"
	// MaxUtilization reserves blocks as tokens come. When they run out, the last requests pause.
	MaxUtilization Capacity = "max-utilization"
	// StaticBatch is NoEvict, and starts requests only when Static batching would.
	StaticBatch Capacity = "static-batch"
)

// Chunking says how contexts share the tokens that generation leaves in a step.
type Chunking string

const (
	// ShortPassLong serves contexts in order, but one that cannot end in this step leaves half of
	// the tokens to those at most half as long.
	ShortPassLong Chunking = "short-pass-long"
	// FirstComeFirstServed gives each context in turn all that it can take.
	FirstComeFirstServed Chunking = "first-come-first-served"
	// EqualProgress deals each context a block's worth of tokens, round after round.
	EqualProgress Chunking = "equal-progress"
)

// Validate names the settings that are not among the constants.
func (p Policy) Validate() error {
	return errors.Join(
		oneOf("batching type", p.Batching, Fused, Separate, Static),
		oneOf("capacity policy", p.Capacity, NoEvict, MaxUtilization, StaticBatch),
		oneOf("chunking policy", p.Chunking, ShortPassLong, FirstComeFirstServed, EqualProgress),
	)
}

func oneOf[T ~string](setting string, value T, choices ...T) error {
	if !slices.Contains(choices, cmp.Or(value, choices[0])) {
		return fmt.Errorf("unknown %s %q: choose from %q", setting, value, choices)
	}
	return nil
}

// MaxPriority bounds a request's priority on both sides of 0.
const MaxPriority = 100
