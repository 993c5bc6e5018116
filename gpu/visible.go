package gpu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Visible maps a list in the form of CUDA_VISIBLE_DEVICES or MUSA_VISIBLE_DEVICES to indexes of Devices, in
// the list's order. An entry is an index, a UUID or an unambiguous prefix of one, or a PCI bus id. As in
// CUDA, an empty list shows no GPU and -1 ends the list.
//
// Indexes count in the order of the PCI bus, as CUDA's do on identical GPUs or with
// CUDA_DEVICE_ORDER=PCI_BUS_ID. Otherwise name a CUDA device by its UUID or bus id.
func (m *Machine) Visible(list string) ([]int, error) {
	var gpus []int
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "-1" {
			break
		}
		if entry == "" {
			continue
		}
		i, err := m.find(entry)
		if err != nil {
			return nil, err
		}
		if slices.Contains(gpus, i) {
			return nil, fmt.Errorf("%q names GPU %d twice", list, i)
		}
		gpus = append(gpus, i)
	}
	return gpus, nil
}

func (m *Machine) find(entry string) (int, error) {
	if i, err := strconv.Atoi(entry); err == nil {
		return i, m.has(i)
	}
	if strings.HasPrefix(strings.ToUpper(entry), "MIG-") {
		return 0, fmt.Errorf("%q is a MIG instance: name a whole GPU", entry)
	}
	uuid, busID := bareUUID(entry), canonicalBusID(entry)
	var found []int
	for i, d := range m.Devices {
		if d.BusID.known && d.BusID.value == busID || uuid != "" && strings.HasPrefix(bareUUID(d.UUID.value), uuid) {
			found = append(found, i)
		}
	}
	switch len(found) {
	case 0:
		return 0, fmt.Errorf("no GPU has the UUID or bus id %q", entry)
	case 1:
		return found[0], nil
	}
	return 0, fmt.Errorf("%q starts the UUIDs of GPUs %v: give more of it", entry, found)
}

// bareUUID drops the prefix that NVML writes and MTML does not.
func bareUUID(uuid string) string {
	return strings.TrimPrefix(strings.ToLower(uuid), "gpu-")
}

// canonicalBusID formats a PCI address as NVML does: upper case, with a domain of eight digits. CUDA writes
// four digits, lspci omits the domain, and MTML writes lower case.
func canonicalBusID(id string) string {
	const domainZero = "00000000:"
	if missing := len(domainZero+"00:00.0") - len(id); missing > 0 && missing <= len(domainZero) {
		id = domainZero[:missing] + id
	}
	return strings.ToUpper(id)
}
