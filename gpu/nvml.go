package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"structs"
	"unsafe"

	"github.com/aloft/aloft/internal/hardware/native"
)

var nvmlErrors = map[uint32]error{
	2:   errInvalidArgument,
	3:   ErrNotSupported,
	4:   ErrNoPermission,
	6:   errNotFound,
	9:   errDriverNotLoaded,
	10:  errTimeout,
	15:  ErrLost,
	16:  readingError("the GPU needs a reset"),
	17:  readingError("blocked by the operating system"),
	18:  errVersionMismatch,
	999: errUnknown,
}

const (
	nvmlClockGraphics            = 0
	nvmlClockSM, nvmlClockMemory = 1, 2
	nvmlSensorGPU                = 0
	nvmlScopeNode                = 0
	nvmlMaxLinks                 = 36
	nvmlRemoteSwitch             = 2
	nvmlFieldCommonLinkSpeed     = 90
	nvmlFieldLinkSpeed           = 164

	// MTML has the same numbers.
	eccCorrected, eccUncorrected = 0, 1
	eccVolatile                  = 0
)

// nvmlThrottleReasons names the bits of NVML's clock event reasons. Bit 0 only says that the GPU is idle.
var nvmlThrottleReasons = []string{
	1: "application clocks", 2: "power cap", 3: "hardware slowdown", 4: "sync boost",
	5: "software thermal", 6: "hardware thermal", 7: "power brake", 8: "display clock",
}

type nvmlPCIInfo struct {
	_     structs.HostLayout
	_     [9]uint32
	busID [32]byte
}

func (p nvmlPCIInfo) address() string { return canonicalBusID(cString(p.busID[:])) }

type nvmlMemory struct {
	_                    structs.HostLayout
	version              uint32
	total, _, free, used uint64
}

type nvmlField struct {
	_         structs.HostLayout
	id, scope uint32
	_         [2]int64
	_, status uint32
	value     uint64
}

type nvml struct{ api }

func openNVML() (vendor, error) {
	c, err := start(native.NVML, nvmlErrors, "nvmlInit_v2")
	return nvml{c}, err
}

func (n nvml) close() error                   { return n.stop("nvmlShutdown") }
func (n nvml) count() Reading[int]            { return n.number("nvmlDeviceGetCount_v2") }
func (n nvml) driverVersion() Reading[string] { return n.text("nvmlSystemGetDriverVersion") }

func (n nvml) handle(index int) (handle, error) {
	return get[handle](n.api, "nvmlDeviceGetHandleByIndex_v2", index).Get()
}

func (n nvml) device(h handle) Device {
	d := Device{
		Name:              n.text("nvmlDeviceGetName", h),
		UUID:              n.text("nvmlDeviceGetUUID", h),
		BusID:             convert(get[nvmlPCIInfo](n.api, "nvmlDeviceGetPciInfo_v3", h), nvmlPCIInfo.address),
		Minor:             n.number("nvmlDeviceGetMinorNumber", h),
		Cores:             n.number("nvmlDeviceGetNumGpuCores", h),
		ComputeCapability: n.computeCapability(h),
		PCIe:              n.pcie(h),
		Memory:            n.memory(h),
		MemoryBusBits:     n.number("nvmlDeviceGetMemoryBusWidth", h),
		CoreClock:         n.clock(h, nvmlClockSM),
		MemoryClock:       n.clock(h, nvmlClockMemory),
		Utilization:       n.utilization(h),
		Celsius:           n.number("nvmlDeviceGetTemperature", h, nvmlSensorGPU),
		PowerMilliwatts:   n.number("nvmlDeviceGetPowerUsage", h),
		Throttling:        convert(get[uint64](n.api, "nvmlDeviceGetCurrentClocksEventReasons", h), throttleReasons),
		ECCEnabled:        n.eccEnabled("nvmlDeviceGetEccMode", h),
		ECCErrors:         n.eccErrors(h),
		RetirementPending: convert(n.number("nvmlDeviceGetRetiredPagesPendingStatus", h), isSet),
		RemappedRows:      n.remappedRows(h),
		CPUs:              n.bitSet("nvmlDeviceGetCpuAffinity", h),
		NUMANodes:         n.bitSet("nvmlDeviceGetMemoryAffinity", h, nvmlScopeNode),
		OwnNUMANode:       n.number("nvmlDeviceGetNumaNodeId", h),
		Links:             n.links(h),
	}
	for _, link := range d.Links.value {
		if link.State == LinkUp { // only a live link has a version and a speed
			d.LinkVersion = n.number("nvmlDeviceGetNvLinkVersion", h, link.Index)
			d.LinkMBPerS = n.linkSpeed(h, link.Index)
			break
		}
	}
	return d
}

func (n nvml) peer(_ *Device, a, b handle) Peer {
	status := func(index P2PIndex) Reading[P2PStatus] {
		return convert(n.number("nvmlDeviceGetP2PStatus", a, b, index), func(s int) P2PStatus { return P2PStatus(s) })
	}
	return Peer{
		Ancestor: convert(n.number("nvmlDeviceGetTopologyCommonAncestor", a, b), func(l int) Level { return Level(l) }),
		Read:     status(P2PRead),
		Write:    status(P2PWrite),
		Link:     status(P2PLink),
	}
}

func (n nvml) computeCapability(h handle) Reading[string] {
	var major, minor int32
	err := n.call("nvmlDeviceGetCudaComputeCapability", h, &major, &minor)
	return reading(fmt.Sprintf("%d.%d", major, minor), err)
}

func (n nvml) pcie(h handle) Reading[PCIe] {
	var generation, maxGeneration, lanes, maxLanes uint32
	err := cmp.Or(
		n.call("nvmlDeviceGetCurrPcieLinkGeneration", h, &generation),
		n.call("nvmlDeviceGetMaxPcieLinkGeneration", h, &maxGeneration),
		n.call("nvmlDeviceGetCurrPcieLinkWidth", h, &lanes),
		n.call("nvmlDeviceGetMaxPcieLinkWidth", h, &maxLanes))
	return reading(PCIe{int(generation), int(maxGeneration), int(lanes), int(maxLanes)}, err)
}

func (n nvml) memory(h handle) Reading[Memory] {
	m := nvmlMemory{version: 2<<24 | uint32(unsafe.Sizeof(nvmlMemory{}))}
	err := n.call("nvmlDeviceGetMemoryInfo_v2", h, &m)
	return reading(Memory{TotalBytes: m.total, UsedBytes: m.used, FreeBytes: m.free}, err)
}

func (n nvml) clock(h handle, kind int) Reading[Clock] {
	return combine(n.number("nvmlDeviceGetClockInfo", h, kind), n.number("nvmlDeviceGetMaxClockInfo", h, kind), newClock)
}

func (n nvml) utilization(h handle) Reading[Utilization] {
	return convert(get[[2]uint32](n.api, "nvmlDeviceGetUtilizationRates", h), func(percent [2]uint32) Utilization {
		return newUtilization(int(percent[0]), int(percent[1]))
	})
}

func throttleReasons(bits uint64) []string {
	reasons := []string{}
	for bit, reason := range nvmlThrottleReasons {
		if reason != "" && bits>>bit&1 != 0 {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (n nvml) eccErrors(h handle) Reading[ECCErrors] {
	count := func(kind int) Reading[uint64] {
		return get[uint64](n.api, "nvmlDeviceGetTotalEccErrors", h, kind, eccVolatile)
	}
	return combine(count(eccCorrected), count(eccUncorrected), newECCErrors)
}

func (n nvml) remappedRows(h handle) Reading[RemappedRows] {
	var correctable, uncorrectable, pending, failure uint32
	err := n.call("nvmlDeviceGetRemappedRows", h, &correctable, &uncorrectable, &pending, &failure)
	return reading(RemappedRows{int(correctable), int(uncorrectable), pending != 0, failure != 0}, err)
}

// links tries every index, since a GPU's ports need not be numbered without gaps.
func (n nvml) links(h handle) Reading[[]Link] {
	var links []Link
	for i := range nvmlMaxLinks {
		up, err := convert(n.number("nvmlDeviceGetNvLinkState", h, i), isSet).Get()
		switch {
		case errors.Is(err, ErrNotSupported), errors.Is(err, errInvalidArgument):
		case err != nil:
			return failed[[]Link](err)
		case up:
			kind := n.number("nvmlDeviceGetNvLinkRemoteDeviceType", h, i)
			remote := get[nvmlPCIInfo](n.api, "nvmlDeviceGetNvLinkRemotePciInfo_v2", h, i)
			links = append(links, Link{
				Index:       i,
				State:       LinkUp,
				ToSwitch:    convert(kind, func(kind int) bool { return kind == nvmlRemoteSwitch }),
				RemoteBusID: convert(remote, nvmlPCIInfo.address),
			})
		default:
			links = append(links, Link{Index: i, State: LinkDown})
		}
	}
	if links == nil {
		return failed[[]Link](ErrNotSupported)
	}
	return reading(links, nil)
}

// linkSpeed queries two fields, because which of them a GPU supports depends on its generation.
func (n nvml) linkSpeed(h handle, link int) Reading[int] {
	fields := [...]nvmlField{{id: nvmlFieldLinkSpeed, scope: uint32(link)}, {id: nvmlFieldCommonLinkSpeed}}
	if err := n.call("nvmlDeviceGetFieldValues", h, len(fields), &fields); err != nil {
		return failed[int](err)
	}
	for _, field := range fields {
		if field.status == 0 {
			return reading(int(field.value&math.MaxUint32), nil)
		}
	}
	return failed[int](ErrNotSupported)
}
