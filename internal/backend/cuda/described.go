package cuda

import "github.com/aloft/aloft/internal/op"

// Card describes a GPU that need not be present.
type Card struct {
	Capability      int // such as 90
	Multiprocessors int
	SharedBytes     int // for one block
}

// Footprint is that of a Backend on such a GPU.
func (c Card) Footprint(program *op.Program, config op.Config) (op.Footprint, error) {
	b := Backend{hardware: hardware{
		capability: c.Capability, multiprocessors: c.Multiprocessors, sharedBytes: c.SharedBytes, hopper: c.Capability == 90,
	}}
	return b.Footprint(program, config)
}
