package topo

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/aloft/aloft/gpu"
)

const diagonal = " X "

var levelLabels = map[gpu.Level]string{
	gpu.LevelInternal:   "PIX",
	gpu.LevelSingle:     "PIX",
	gpu.LevelMultiple:   "PXB",
	gpu.LevelHostBridge: "PHB",
	gpu.LevelNode:       "NODE",
	gpu.LevelSystem:     "SYS",
}

// linkNames returns what the vendor calls its links, in short and in full.
func linkNames(m *gpu.Machine) (short, full string) {
	if m.Library == gpu.MTML {
		return "MT", "MtLink"
	}
	return "NV", "NVLink"
}

// path labels the best way from GPU a to GPU b, as nvidia-smi does.
func path(m *gpu.Machine, a, b int) string {
	if a == b {
		return diagonal
	}
	if links, _ := m.LinksBetween(a, b); links > 0 {
		short, _ := linkNames(m)
		return short + strconv.Itoa(links)
	}
	level, err := m.CommonAncestor(a, b)
	if name, known := levelLabels[level]; known && err == nil {
		return name
	}
	return "?"
}

// matrix uses the same tabs as `nvidia-smi topo -m`, so that a parser of that output also parses this.
func matrix(m *gpu.Machine) string {
	var out strings.Builder
	for b := range m.Devices {
		fmt.Fprintf(&out, "\tGPU%d", b)
	}
	out.WriteString("\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n")
	for a, d := range m.Devices {
		fmt.Fprintf(&out, "GPU%d", a)
		for b := range m.Devices {
			out.WriteString("\t" + path(m, a, b))
		}
		fmt.Fprintf(&out, "\t%s\t%s\t\t%s\n", show(d.CPUs, ranges), show(d.NUMANodes, ranges), show(d.OwnNUMANode, strconv.Itoa))
	}
	return out.String()
}

// ranges writes ascending numbers as Linux writes CPU lists: 0-31,64-95.
func ranges(numbers []int) string {
	var runs []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		run := strconv.Itoa(numbers[first])
		if last > first {
			run += "-" + strconv.Itoa(numbers[last])
		}
		runs = append(runs, run)
		first = last + 1
	}
	if runs == nil {
		return notApplicable
	}
	return strings.Join(runs, ",")
}
