package topo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/gpu"
)

// problems lists what is wrong with a machine, naming the GPU each time. expected is a good machine
// of the same kind, and has no devices when none is known.
func problems(m, expected *gpu.Machine) []string {
	found := []string{}
	twins := make([]*gpu.Device, len(m.Devices))
	for i := range expected.Devices {
		twin := &expected.Devices[i]
		if j := locate(m, expected, twin); j >= 0 {
			twins[j] = twin
		} else {
			found = append(found, fmt.Sprintf("%s of the expected machine is missing", label(twin)))
		}
	}
	for i := range m.Devices {
		for _, fault := range faults(m, &m.Devices[i], twins[i]) {
			found = append(found, label(&m.Devices[i])+": "+fault)
		}
	}
	return found
}

// locate returns the index in m of twin, a GPU of the expected machine, or -1. Indexes shift when a GPU
// vanishes, and bus ids differ between virtual machines, so it matches by index if the two machines have
// equally many GPUs, and otherwise by bus id.
func locate(m, expected *gpu.Machine, twin *gpu.Device) int {
	if len(m.Devices) == len(expected.Devices) {
		return twin.Index
	}
	return slices.IndexFunc(m.Devices, func(d gpu.Device) bool { return d.BusID == twin.BusID })
}

func label(d *gpu.Device) string {
	if busID, err := d.BusID.Get(); err == nil {
		return fmt.Sprintf("GPU %d (%s)", d.Index, busID)
	}
	return fmt.Sprintf("GPU %d", d.Index)
}

// faults lists what is wrong with one GPU. twin is its counterpart in the expected machine, or nil.
func faults(m *gpu.Machine, d, twin *gpu.Device) findings {
	var f findings
	if _, err := d.UUID.Get(); err != nil {
		f.add(true, "does not answer: %v", err)
		return f
	}

	if pcie, ok := inspect(&f, "the PCIe link", d.PCIe); ok {
		lanes := pcie.MaxLanes
		if twin != nil {
			if usual, err := twin.PCIe.Get(); err == nil {
				lanes = usual.Lanes
			}
		}
		f.add(pcie.Lanes < lanes, "the PCIe link has narrowed to x%d from x%d", pcie.Lanes, lanes)
	}
	if links, ok := inspect(&f, "the links", d.Links); ok || twin != nil {
		for _, port := range portsInUse(m, d, twin) {
			state := gpu.LinkDown
			if i := slices.IndexFunc(links, func(l gpu.Link) bool { return l.Index == port }); i >= 0 {
				state = links[i].State
			}
			f.add(state != gpu.LinkUp, "link %d is %s", port, state)
		}
	}
	if ecc, ok := inspect(&f, "ECC errors", d.ECCErrors); ok {
		f.add(ecc.Uncorrected > 0, "uncorrected ECC errors: %d", ecc.Uncorrected)
	}
	if pending, ok := inspect(&f, "retired pages", d.RetirementPending); ok {
		f.add(pending, "page retirement is pending")
	}
	if rows, ok := inspect(&f, "remapped rows", d.RemappedRows); ok {
		f.add(rows.Pending, "row remapping is pending")
		f.add(rows.Failed, "row remapping has failed")
	}
	return f
}

// portsInUse lists the ports of d that should be up. With a twin, they are the ports that are up on it.
// Otherwise they are all ports, or none if the machine has no connected link, as with PCIe GPUs that have
// no bridges.
func portsInUse(m *gpu.Machine, d, twin *gpu.Device) []int {
	if twin != nil {
		return ports(twin, isUp)
	}
	for i := range m.Devices {
		if len(ports(&m.Devices[i], func(s gpu.LinkState) bool { return s != gpu.LinkDown })) > 0 {
			return ports(d, func(gpu.LinkState) bool { return true })
		}
	}
	return nil
}

func ports(d *gpu.Device, keep func(gpu.LinkState) bool) (indexes []int) {
	links, _ := d.Links.Get() // none when unknown
	for _, link := range links {
		if keep(link.State) {
			indexes = append(indexes, link.Index)
		}
	}
	return indexes
}

func isUp(s gpu.LinkState) bool { return s == gpu.LinkUp }

type findings []string

func (f *findings) add(wrong bool, format string, args ...any) {
	if wrong {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

// inspect returns a reading's value. It records a finding if the GPU supports the query and the query failed.
func inspect[T any](f *findings, what string, r gpu.Reading[T]) (value T, ok bool) {
	value, err := r.Get()
	f.add(err != nil && !errors.Is(err, gpu.ErrNotSupported), "cannot read %s: %v", what, err)
	return value, err == nil
}
