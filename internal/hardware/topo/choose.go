package topo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/gpu"
)

// ChooseGPUs picks count of the GPUs with the given bus ids, and returns their indexes in that list. Each
// consecutive group of groupSize is well connected. If the topology cannot be read, it takes the GPUs in
// order.
func ChooseGPUs(busIDs []string, count, groupSize int) (devices []int, warnings []string) {
	if count > 1 {
		if report, err := Survey(); err == nil {
			if visible, err := report.Visible(strings.Join(busIDs, ",")); err == nil {
				return assignGPUs(&report.Machine, visible, count, groupSize)
			}
		}
	}
	for device := range count {
		devices = append(devices, device)
	}
	return devices, nil
}

// Order arranges the given GPUs as ChooseGPUs would.
func (r *Report) Order(devices []int, groupSize int) []int {
	order, _ := assignGPUs(&r.Machine, devices, len(devices), groupSize)
	for i, index := range order {
		order[i] = devices[index]
	}
	return order
}

func assignGPUs(m *gpu.Machine, visible []int, count, groupSize int) (devices []int, warnings []string) {
	free := slices.Clone(visible)
	for len(devices) < count {
		group := bestGroup(m, free, min(groupSize, count-len(devices)))
		free = slices.DeleteFunc(free, func(device int) bool { return slices.Contains(group, device) })
		if meshed, _ := m.FullMesh(group...); !meshed { // a GPU that does not answer is named below
			warnings = append(warnings, fmt.Sprintf("the tensor-parallel GPUs %v are not all linked to each other, so their sums cross PCIe", group))
		}
		for _, device := range group {
			devices = append(devices, slices.Index(visible, device))
			for _, fault := range faults(m, &m.Devices[device], nil) {
				warnings = append(warnings, label(&m.Devices[device])+": "+fault)
			}
		}
	}
	return devices, warnings
}

// bestGroup grows a group from each free GPU by repeatedly adding the closest one, and returns the
// best-connected group. Earlier GPUs win ties.
func bestGroup(m *gpu.Machine, free []int, size int) (best []int) {
	bestTotal := -1
	for _, seed := range free {
		group, total := []int{seed}, 0
		for len(group) < size {
			others := slices.DeleteFunc(slices.Clone(free), func(device int) bool { return slices.Contains(group, device) })
			next := slices.MaxFunc(others, func(a, b int) int { return cmp.Compare(closeness(m, group, a), closeness(m, group, b)) })
			group, total = append(group, next), total+closeness(m, group, next)
		}
		if total > bestTotal {
			best, bestTotal = group, total
		}
	}
	return best
}

// closeness scores a GPU against a group: first by whether they are linked, then by link count, then by PCIe distance.
func closeness(m *gpu.Machine, group []int, device int) (score int) {
	const linked, perLink, sameBoard = 1 << 24, 1 << 12, 1 << 7
	for _, member := range group {
		if links, _ := m.LinksBetween(member, device); links > 0 { // what is unknown counts as far
			score += linked + links*perLink
		}
		if level, err := m.CommonAncestor(member, device); err == nil {
			score += sameBoard - int(level)
		}
	}
	return score
}
