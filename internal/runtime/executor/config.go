package executor

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// Config describes the runner and says how to share it. The first three fields are required.
type Config struct {
	// Runner is what the runner was compiled with. Its MaxSeqLen limits a prompt and its output together.
	Runner op.Config
	// Groups and Vocab are the program's.
	Groups []op.StateGroup
	Vocab  int

	Policy sched.Policy
	// NoReuse turns off prefix caching, and host offload with it.
	NoReuse bool
	// MaxQueue is how many requests may wait to start. A list from SubmitAll counts as one. 0 means no
	// limit.
	MaxQueue int
	// Depth is how many steps are kept in flight. 0 means op.MaxInFlight.
	Depth       int
	Speculation Speculation
	// OnStep, if set, is called as each step commits, before the step's outputs can be read. It runs in the
	// loop, so it must be quick.
	OnStep func(StepStats)
}

func (c *Config) validate() error {
	r := &c.Runner
	switch {
	case min(r.Slots, r.MaxTokens, r.MaxSeqLen, r.BlockSize, c.Vocab) < 1:
		return fmt.Errorf("the batch size (%d), tokens in a step (%d), sequence length (%d), block size (%d) and vocabulary (%d) must be positive",
			r.Slots, r.MaxTokens, r.MaxSeqLen, r.BlockSize, c.Vocab)
	case len(r.Blocks) != len(c.Groups) || r.HostBlocks != nil && len(r.HostBlocks) != len(c.Groups):
		return fmt.Errorf("%d KV groups have %d device pools and %d host pools", len(c.Groups), len(r.Blocks), len(r.HostBlocks))
	case c.MaxQueue < 0:
		return fmt.Errorf("the queue size is %d, and cannot be negative", c.MaxQueue)
	case c.Depth < 0 || c.Depth > op.MaxInFlight:
		return fmt.Errorf("%d steps cannot be in flight: the most is %d", c.Depth, op.MaxInFlight)
	}
	return c.Policy.Validate()
}
