package plan

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/hardware/topo"
	"github.com/aloft/aloft/internal/runtime/world"
)

const (
	maxGPUs     = 128
	gpusPerNode = 8
	// networkGBPerS is one 400 Gb/s port for each GPU.
	networkGBPerS = 50
)

// Machine is some GPUs of one kind, and the links between them.
type Machine struct {
	GPU         string `json:"gpu"`
	Count       int    `json:"count"`
	GPUsPerNode int    `json:"gpus_per_node"`
	// FreeBytes is the memory available to an engine on the GPU that has least.
	FreeBytes int64 `json:"free_bytes"`
	// Ceilings is "measured" or "datasheet".
	Ceilings string `json:"ceilings"`
	// LeftOut says why each of the other GPUs is not used.
	LeftOut []string `json:"left_out,omitempty"`

	spec gpuSpec
	// report, unless nil, is the real machine, and usable the indexes of its GPUs.
	report *topo.Report
	usable []int
}

func machineOf(c gpuSpec) *Machine {
	m := &Machine{GPU: c.name, Ceilings: "datasheet", FreeBytes: c.memoryMiB<<20 - driverBytes - contextBytes, spec: c}
	if c == h100 {
		m.Ceilings = "measured"
	}
	return m
}

// Named returns count idle GPUs, perNode to a node. A perNode of 0 means 8.
func Named(name string, count, perNode int) (*Machine, error) {
	i := slices.Index(GPUNames(), strings.ToLower(name))
	switch {
	case i < 0:
		return nil, fmt.Errorf("unknown --gpu %q: choose from %s", name, strings.Join(GPUNames(), ", "))
	case count < 1 || count > maxGPUs:
		return nil, fmt.Errorf("--count is %d, and must be from 1 to %d", count, maxGPUs)
	case perNode < 0:
		return nil, fmt.Errorf("--gpus-per-node is %d, and cannot be negative", perNode)
	}
	m := machineOf(gpuSpecs[i])
	m.Count, m.GPUsPerNode = count, min(count, cmp.Or(perNode, gpusPerNode))
	return m, nil
}

// Saved returns the machine that `aloft topo --json` described.
func Saved(path string) (*Machine, error) {
	report, err := topo.Load(path)
	if err != nil {
		return nil, err
	}
	return surveyed(report, allOf(report))
}

// Local returns the GPUs of this machine that CUDA_VISIBLE_DEVICES leaves visible.
func Local() (*Machine, error) {
	report, err := topo.Survey()
	if err != nil {
		return nil, err
	}
	visible := allOf(report)
	if list, ok := os.LookupEnv("CUDA_VISIBLE_DEVICES"); ok && len(visible) > 0 {
		if visible, err = report.Visible(list); err != nil {
			return nil, fmt.Errorf("CUDA_VISIBLE_DEVICES: %w", err)
		}
	}
	return surveyed(report, visible)
}

func allOf(report *topo.Report) (indexes []int) {
	for i := range report.Devices {
		indexes = append(indexes, i)
	}
	return indexes
}

// surveyed returns a machine of the first GPU of a known model, and the other GPUs of that model.
func surveyed(report *topo.Report, visible []int) (m *Machine, _ error) {
	var leftOut []string
	for _, index := range visible {
		name, nameErr := report.Devices[index].Name.Get()
		memory, memoryErr := report.Devices[index].Memory.Get()
		kind := slices.IndexFunc(gpuSpecs, func(c gpuSpec) bool { return regexp.MustCompile(c.reported).MatchString(name) })
		switch {
		case errors.Join(nameErr, memoryErr) != nil:
			leftOut = append(leftOut, fmt.Sprintf("GPU %d does not answer", index))
		case kind < 0:
			leftOut = append(leftOut, fmt.Sprintf("GPU %d is %q, for which there are no figures", index, name))
		case m != nil && m.spec != gpuSpecs[kind]:
			leftOut = append(leftOut, fmt.Sprintf("GPU %d is %q, unlike GPU %d", index, name, m.usable[0]))
		default:
			free := max(int64(memory.FreeBytes)-contextBytes, 0)
			if m == nil {
				m = machineOf(gpuSpecs[kind])
				m.FreeBytes = free
			}
			m.FreeBytes, m.usable = min(m.FreeBytes, free), append(m.usable, index)
		}
	}
	if m == nil {
		return nil, fmt.Errorf("%s: name one with --gpu, from %s",
			cmp.Or(strings.Join(leftOut, "; "), "the machine has no visible GPU"), strings.Join(GPUNames(), ", "))
	}
	m.Count, m.GPUsPerNode, m.LeftOut, m.report = len(m.usable), len(m.usable), leftOut, report
	return m, nil
}

// wiring returns the bandwidth from one rank to another, in bytes a second.
type wiring func(from, to int) float64

// wiring returns the bandwidths between a layout's ranks, on the GPUs that the engine would choose.
func (m *Machine) wiring(layout world.Layout) wiring {
	meshed := func(_, _ int) bool { return true }
	if m.report != nil {
		order := m.report.Order(m.usable, layout.TP)
		meshed = func(a, b int) bool {
			linked, _ := m.report.FullMesh(order[a], order[b]) // what is unknown counts as no link
			return linked
		}
	}
	return func(from, to int) float64 {
		switch {
		case from/m.GPUsPerNode != to/m.GPUsPerNode:
			return 1e9 * min(networkGBPerS, m.spec.pcieGBPerS)
		case meshed(from, to):
			return 1e9 * max(m.spec.nvlinkGBPerS, m.spec.pcieGBPerS)
		}
		return 1e9 * m.spec.pcieGBPerS
	}
}
