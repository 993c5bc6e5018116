package cuda

import "github.com/aloft/aloft/internal/backend/cuda/cu"

// BusIDs returns the PCI bus id of each visible GPU, by Options.Ordinal.
func BusIDs() ([]string, error) { return cu.BusIDs() }
