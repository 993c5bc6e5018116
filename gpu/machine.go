package gpu

import (
	"errors"
	"fmt"
)

// A Machine is a snapshot of all the GPUs of one host. Its methods name a GPU by its index.
type Machine struct {
	Library       Library         `json:"library"`
	DriverVersion Reading[string] `json:"driver_version"`
	Devices       []Device        `json:"devices"`
}

// P2P says whether GPU a has the given kind of access to GPU b.
func (m *Machine) P2P(a, b int, index P2PIndex) (P2PStatus, error) {
	peer, err := m.peer(a, b)
	if err != nil {
		return P2PUnknown, err
	}
	var status Reading[P2PStatus]
	switch index {
	case P2PRead:
		status = peer.Read
	case P2PWrite:
		status = peer.Write
	case P2PLink:
		status = peer.Link
	}
	if _, err := status.Get(); err != nil {
		return P2PUnknown, err // the zero status would say OK
	}
	return status.value, nil
}

// CommonAncestor returns the nearest common ancestor of GPUs a and b in the PCIe tree.
func (m *Machine) CommonAncestor(a, b int) (Level, error) {
	peer, err := m.peer(a, b)
	if err != nil {
		return 0, err
	}
	return peer.Ancestor.Get()
}

// Nearest lists the other GPUs that are known to share an ancestor with GPU a at level or nearer.
func (m *Machine) Nearest(a int, level Level) ([]int, error) {
	if err := m.has(a); err != nil {
		return nil, err
	}
	var near []int
	for b := range m.Devices {
		if ancestor, err := m.CommonAncestor(a, b); err == nil && ancestor <= level {
			near = append(near, b)
		}
	}
	return near, nil
}

// LinksBetween counts the links that are up and join GPUs a and b, directly or through switches. It is 18
// where nvidia-smi shows NV18.
func (m *Machine) LinksBetween(a, b int) (int, error) {
	if linked, err := m.linked(a, b); !linked {
		return 0, err
	}
	from, to := &m.Devices[a], &m.Devices[b]
	return from.linksTo(to.BusID) + min(from.linksToSwitches(), to.linksToSwitches()), nil
}

// FullMesh reports whether each of the GPUs reaches every other in one hop over NVLink, NVSwitch or
// MtLink. Fewer than two GPUs are a mesh. It fails when a GPU that matters does not answer.
func (m *Machine) FullMesh(gpus ...int) (bool, error) {
	if err := m.has(gpus...); err != nil {
		return false, err
	}
	for _, a := range gpus {
		for _, b := range gpus {
			if a == b {
				continue
			}
			if linked, err := m.linked(a, b); !linked {
				return false, err
			}
		}
	}
	return true, nil
}

func (m *Machine) linked(a, b int) (bool, error) {
	status, err := m.P2P(a, b, P2PLink)
	if err != nil && !errors.Is(err, ErrNotSupported) {
		return false, fmt.Errorf("GPU %d to GPU %d: %w", a, b, err)
	}
	return status == P2POK, nil
}

func (m *Machine) peer(a, b int) (Peer, error) {
	if err := m.has(a, b); err != nil {
		return Peer{}, err
	}
	if peers := m.Devices[a].Peers; b < len(peers) {
		return peers[b], nil
	}
	return Peer{}, ErrNotSupported
}

func (m *Machine) has(gpus ...int) error {
	for _, i := range gpus {
		if i < 0 || i >= len(m.Devices) {
			return fmt.Errorf("there is no GPU %d: the machine has %d", i, len(m.Devices))
		}
	}
	return nil
}

func (d *Device) linksTo(busID Reading[string]) int {
	return d.countLinks(func(l Link) bool { return busID.known && l.RemoteBusID.value == busID.value })
}

func (d *Device) linksToSwitches() int {
	return d.countLinks(func(l Link) bool { return l.ToSwitch.value })
}

func (d *Device) countLinks(match func(Link) bool) (n int) {
	for _, link := range d.Links.value {
		if link.State == LinkUp && match(link) {
			n++
		}
	}
	return n
}
