package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"structs"

	"github.com/aloft/aloft/internal/hardware/native"
)

var mtmlErrors = map[uint32]error{
	1:   errDriverNotLoaded,
	2:   ErrLost, // "driver failure", the nearest that MTML has
	3:   errInvalidArgument,
	4:   ErrNotSupported,
	5:   ErrNoPermission,
	7:   errNotFound,
	9:   errVersionMismatch,
	10:  errVersionMismatch,
	11:  errTimeout,
	999: errUnknown,
}

const (
	mtmlLocationDRAM = 1
	firstRenderNode  = 128
)

type mtmlPCIInfo struct {
	_                         structs.HostLayout
	sbdf                      [32]byte
	_                         [8]uint32
	maxLanes, lanes           uint32
	maxGeneration, generation uint32
	_                         [6]uint32
}

func (p mtmlPCIInfo) address() string { return canonicalBusID(cString(p.sbdf[:])) }

func (p mtmlPCIInfo) pcie() PCIe {
	return PCIe{int(p.generation), int(p.maxGeneration), int(p.lanes), int(p.maxLanes)}
}

type mtmlLinkSpec struct {
	_                      structs.HostLayout
	version, gbPerS, ports uint32
	_                      [4]uint32
}

// mtml frees only the library handle: MTML 2.2 releases the other handles at shutdown.
type mtml struct {
	api
	self handle
}

func openMTML() (vendor, error) {
	var self handle
	c, err := start(native.MTML, mtmlErrors, "mtmlLibraryInit", &self)
	return mtml{c, self}, err
}

func (m mtml) close() error        { return m.stop("mtmlLibraryShutDown", m.self) }
func (m mtml) count() Reading[int] { return m.number("mtmlLibraryCountDevice", m.self) }

func (m mtml) driverVersion() Reading[string] {
	return then(get[handle](m.api, "mtmlLibraryInitSystem", m.self), func(system handle) Reading[string] {
		return m.text("mtmlSystemGetDriverVersion", system)
	})
}

func (m mtml) handle(index int) (handle, error) {
	return get[handle](m.api, "mtmlLibraryInitDeviceByIndex", m.self, index).Get()
}

func (m mtml) device(h handle) Device {
	core := get[handle](m.api, "mtmlDeviceInitGpu", h)
	memory := get[handle](m.api, "mtmlDeviceInitMemory", h)
	number := func(unit Reading[handle], name string) Reading[int] {
		return then(unit, func(unit handle) Reading[int] { return m.number(name, unit) })
	}
	pci := m.pci(h)
	spec := get[mtmlLinkSpec](m.api, "mtmlDeviceGetMtLinkSpec", h)
	d := Device{
		Name:              m.text("mtmlDeviceGetName", h),
		UUID:              m.text("mtmlDeviceGetUUID", h),
		BusID:             convert(pci, mtmlPCIInfo.address),
		Minor:             then(m.text("mtmlDeviceGetRenderPath", h), renderMinor),
		Cores:             m.number("mtmlDeviceCountGpuCores", h),
		PCIe:              convert(pci, mtmlPCIInfo.pcie),
		Memory:            then(memory, m.memory),
		MemoryBusBits:     number(memory, "mtmlMemoryGetBusWidth"),
		CoreClock:         combine(number(core, "mtmlGpuGetClock"), number(core, "mtmlGpuGetMaxClock"), newClock),
		MemoryClock:       combine(number(memory, "mtmlMemoryGetClock"), number(memory, "mtmlMemoryGetMaxClock"), newClock),
		Utilization:       combine(number(core, "mtmlGpuGetUtilization"), number(memory, "mtmlMemoryGetUtilization"), newUtilization),
		Celsius:           number(core, "mtmlGpuGetTemperature"),
		PowerMilliwatts:   m.number("mtmlDeviceGetPowerUsage", h),
		ECCEnabled:        then(memory, func(memory handle) Reading[bool] { return m.eccEnabled("mtmlMemoryGetEccMode", memory) }),
		ECCErrors:         then(memory, m.eccErrors),
		RetirementPending: convert(number(memory, "mtmlMemoryGetRetiredPagesPendingStatus"), isSet),
		CPUs:              m.bitSet("mtmlDeviceGetCpuAffinityWithinNode", h),
		NUMANodes:         m.bitSet("mtmlDeviceGetMemoryAffinityWithinNode", h),
		Links:             then(spec, func(spec mtmlLinkSpec) Reading[[]Link] { return m.links(h, int(spec.ports)) }),
	}
	if slices.ContainsFunc(d.Links.value, func(l Link) bool { return l.State == LinkUp }) {
		d.LinkVersion = reading(int(spec.value.version), nil)
		d.LinkMBPerS = reading(int(spec.value.gbPerS)*1000, nil)
	}
	return d
}

func (m mtml) peer(from *Device, a, b handle) Peer {
	status := func(index P2PIndex) Reading[P2PStatus] {
		return convert(m.number("mtmlDeviceGetP2PStatus", a, b, index), func(s int) P2PStatus {
			if s > int(P2PGPUNotSupported) { // the numbers agree with NVML's up to here
				return P2PUnknown
			}
			return P2PStatus(s)
		})
	}
	return Peer{
		Ancestor: convert(m.number("mtmlDeviceGetTopologyLevel", a, b), func(l int) Level { return Level(10 * l) }),
		Read:     status(P2PRead),
		Write:    status(P2PWrite),
		Link:     linkStatus(from, convert(m.pci(b), mtmlPCIInfo.address)),
	}
}

// linkStatus derives the P2P status over MtLink, for which MTML has no call. It is OK only if a link is seen to be up.
func linkStatus(from *Device, to Reading[string]) Reading[P2PStatus] {
	if _, err := from.Links.Get(); err != nil && !errors.Is(err, ErrNotSupported) {
		return failed[P2PStatus](err)
	}
	return convert(to, func(string) P2PStatus {
		if from.linksTo(to) > 0 {
			return P2POK
		}
		return P2PNotSupported
	})
}

func (m mtml) pci(h handle) Reading[mtmlPCIInfo] {
	return get[mtmlPCIInfo](m.api, "mtmlDeviceGetPciInfo", h)
}

func renderMinor(path string) Reading[int] {
	var node int
	if _, err := fmt.Sscanf(path, "/dev/dri/renderD%d", &node); err != nil {
		return failed[int](ErrNotSupported)
	}
	return reading(node-firstRenderNode, nil)
}

func (m mtml) memory(memory handle) Reading[Memory] {
	total, used := get[uint64](m.api, "mtmlMemoryGetTotal", memory), get[uint64](m.api, "mtmlMemoryGetUsed", memory)
	return combine(total, used, func(total, used uint64) Memory {
		return Memory{TotalBytes: total, UsedBytes: used, FreeBytes: total - used}
	})
}

func (m mtml) eccErrors(memory handle) Reading[ECCErrors] {
	count := func(kind int) Reading[uint64] {
		return get[uint64](m.api, "mtmlMemoryGetEccErrorCounter", memory, kind, eccVolatile, mtmlLocationDRAM)
	}
	return combine(count(eccCorrected), count(eccUncorrected), newECCErrors)
}

func (m mtml) links(h handle, ports int) Reading[[]Link] {
	if ports == 0 {
		return failed[[]Link](ErrNotSupported)
	}
	states := map[int]LinkState{1: LinkUp, 2: LinkDowngraded}
	links := make([]Link, ports)
	for i := range links {
		state, err := m.number("mtmlDeviceGetMtLinkState", h, i).Get()
		if err != nil {
			return failed[[]Link](err)
		}
		links[i] = Link{Index: i, State: cmp.Or(states[state], LinkDown)}
		if links[i].State == LinkUp {
			// A container may hide the GPU at the far end, which is then not found.
			remote := get[handle](m.api, "mtmlDeviceGetMtLinkRemoteDevice", h, i)
			links[i].ToSwitch = convert(remote, func(handle) bool { return false })
			links[i].RemoteBusID = convert(then(remote, m.pci), mtmlPCIInfo.address)
		}
	}
	return reading(links, nil)
}
