package sched

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
)

// Policy selects the scheduling policies. It changes speed and never an output. The zero value holds the
// defaults, each of which is the first constant of its type.
type Policy struct {
	Batching Batching
	Capacity Capacity
	Chunking Chunking
	// Ridge is the roofline's ridge point: how many tokens double the time of a step. It is 0 on a device
	// where a full step takes little longer than a small one, and then heavy clients are not limited.
	Ridge int
}

// sharesSteps reports whether the policy lets a light request run ahead of heavy ones that came before it.
func (p Policy) sharesSteps() bool {
	return cmp.Or(p.Batching, Fused) == Fused && p.Capacity != StaticBatch && p.Chunking != FirstComeFirstServed
}

// Batching says what may share a step.
type Batching string

const (
	// Fused is continuous batching, with decode and prefill rows in the same step.
	Fused Batching = "inflight-fused"
	// Separate is continuous batching that alternates between decode steps and prefill steps.
	Separate Batching = "inflight"
	// Static starts a batch only when the one before it has ended.
	Static Batching = "static"
)

// Capacity says how much of the KV cache a request must find free to start.
type Capacity string

const (
	// NoEvict reserves the blocks for a request's greatest length, so that it is never preempted.
	NoEvict Capacity = "guaranteed-no-evict"
	// MaxUtilization reserves blocks as tokens come. When blocks run out, the newest requests are preempted.
	MaxUtilization Capacity = "max-utilization"
	// StaticBatch is NoEvict, and starts requests only when Static batching would.
	StaticBatch Capacity = "static-batch"
)

// Chunking says how chunked prefill divides the tokens that decode rows leave in a step.
type Chunking string

const (
	// ShortPassLong serves prefills in order, but one that cannot finish in this step leaves half of the
	// tokens to prefills at most half as long.
	ShortPassLong Chunking = "short-pass-long"
	// FirstComeFirstServed gives each prefill in turn all that it can take.
	FirstComeFirstServed Chunking = "first-come-first-served"
	// EqualProgress gives each prefill a block's worth of tokens, round after round.
	EqualProgress Chunking = "equal-progress"
)

// Validate names the settings that are not among the constants.
func (p Policy) Validate() error {
	return errors.Join(
		oneOf(invalid.BatchingType, p.Batching, Fused, Separate, Static),
		oneOf(invalid.SchedulerPolicy, p.Capacity, NoEvict, MaxUtilization, StaticBatch),
		oneOf(invalid.ChunkingPolicy, p.Chunking, ShortPassLong, FirstComeFirstServed, EqualProgress),
	)
}

func oneOf[T ~string](option invalid.Option, value T, choices ...T) error {
	if !slices.Contains(choices, cmp.Or(value, choices[0])) {
		return option.Blame(fmt.Errorf("unknown %v %q: choose from %q", option, value, choices))
	}
	return nil
}

// MaxPriority bounds a request's priority on both sides of 0.
const MaxPriority = 100
