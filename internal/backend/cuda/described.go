package cuda

import "github.com/aloft/aloft/internal/op"

// GPU describes a GPU that need not be present.
type GPU struct {
	Capability      int // such as 90
	Multiprocessors int
	SharedBytes     int // for one block
}

func (c GPU) hardware() hardware {
	return hardware{capability: c.Capability, multiprocessors: c.Multiprocessors, sharedBytes: c.SharedBytes, hopper: c.Capability == 90}
}

// RunsAs returns the form in which such a GPU multiplies weights that are stored in q.
func (c GPU) RunsAs(q op.Quantization) op.Quantization { return c.hardware().runsAs(q) }

// Footprint is that of a Backend on such a GPU.
func (c GPU) Footprint(model *op.Model, config op.Config) (op.Footprint, error) {
	b := Backend{hardware: c.hardware()}
	return b.Footprint(model, config)
}
