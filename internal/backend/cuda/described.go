package cuda

import "github.com/aloft/aloft/internal/op"

// GPU describes a GPU that need not be present.
type GPU struct {
	Capability      int // such as 90
	Multiprocessors int
	SharedBytes     int // for one block
}

// Footprint is that of a Backend on such a GPU.
func (c GPU) Footprint(model *op.Model, config op.Config) (op.Footprint, error) {
	b := Backend{hardware: hardware{
		capability: c.Capability, multiprocessors: c.Multiprocessors, sharedBytes: c.SharedBytes, hopper: c.Capability == 90,
	}}
	return b.Footprint(model, config)
}
