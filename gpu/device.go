package gpu

import "fmt"

// A Device is a snapshot of one GPU. If the GPU has fallen off the bus, the UUID reading holds the error
// and nothing else about it is known.
type Device struct {
	Index             int             `json:"index"` // the library's order, which may not be CUDA's
	Name              Reading[string] `json:"name"`
	UUID              Reading[string] `json:"uuid"`
	BusID             Reading[string] `json:"bus_id"` // as in 00000000:3A:00.0
	Minor             Reading[int]    `json:"minor"`  // N of /dev/nvidiaN, or of /dev/dri/renderD(128+N)
	Cores             Reading[int]    `json:"cores"`
	ComputeCapability Reading[string] `json:"compute_capability"` // as in 9.0
	PCIe              Reading[PCIe]   `json:"pcie"`
	Memory            Reading[Memory] `json:"memory"`
	MemoryBusBits     Reading[int]    `json:"memory_bus_bits"`

	CoreClock       Reading[Clock]       `json:"core_clock"`
	MemoryClock     Reading[Clock]       `json:"memory_clock"`
	Utilization     Reading[Utilization] `json:"utilization"`
	Celsius         Reading[int]         `json:"celsius"`
	PowerMilliwatts Reading[int]         `json:"power_milliwatts"`
	Throttling      Reading[[]string]    `json:"throttling"` // why a busy GPU's clocks are held down, as in "power cap"

	ECCEnabled        Reading[bool]         `json:"ecc_enabled"`
	ECCErrors         Reading[ECCErrors]    `json:"ecc_errors"`
	RetirementPending Reading[bool]         `json:"retirement_pending"` // bad pages stay in use until a reset
	RemappedRows      Reading[RemappedRows] `json:"remapped_rows"`

	CPUs        Reading[[]int] `json:"cpus"`          // the CPUs nearest to the GPU
	NUMANodes   Reading[[]int] `json:"numa_nodes"`    // the NUMA nodes nearest to the GPU
	OwnNUMANode Reading[int]   `json:"own_numa_node"` // if the GPU's memory is itself a NUMA node

	LinkVersion Reading[int]    `json:"link_version"`  // the vendor's own code for the generation
	LinkMBPerS  Reading[int]    `json:"link_mb_per_s"` // of one link
	Links       Reading[[]Link] `json:"links"`
	Peers       []Peer          `json:"peers"` // by index; the GPU's own entry holds nothing
}

// PCIe is the state of a GPU's PCI Express link. An idle GPU lowers its generation to save power.
type PCIe struct {
	Generation    int `json:"generation"`
	MaxGeneration int `json:"max_generation"`
	Lanes         int `json:"lanes"`
	MaxLanes      int `json:"max_lanes"`
}

// Memory is the state of a GPU's memory. Memory that is neither used nor free is reserved by the driver.
type Memory struct {
	TotalBytes uint64 `json:"total_bytes"`
	UsedBytes  uint64 `json:"used_bytes"`
	FreeBytes  uint64 `json:"free_bytes"`
}

// A Clock is a frequency and its limit.
type Clock struct {
	MHz    int `json:"mhz"`
	MaxMHz int `json:"max_mhz"`
}

func newClock(mhz, maxMHz int) Clock { return Clock{mhz, maxMHz} }

// Utilization says for how much of the last sample period each unit was busy.
type Utilization struct {
	CorePercent   int `json:"core_percent"`
	MemoryPercent int `json:"memory_percent"`
}

func newUtilization(core, memory int) Utilization { return Utilization{core, memory} }

// ECCErrors counts memory errors since the driver was loaded.
type ECCErrors struct {
	Corrected   uint64 `json:"corrected"`
	Uncorrected uint64 `json:"uncorrected"`
}

func newECCErrors(corrected, uncorrected uint64) ECCErrors { return ECCErrors{corrected, uncorrected} }

// RemappedRows counts the memory rows that were replaced by spares, by the kind of error that caused it.
type RemappedRows struct {
	Correctable   int  `json:"correctable"`
	Uncorrectable int  `json:"uncorrectable"`
	Pending       bool `json:"pending"` // bad rows stay in use until a reset
	Failed        bool `json:"failed"`  // a row had no spare
}

// A Link is one NVLink or MtLink port. Its far end is known only while it is up.
type Link struct {
	Index       int             `json:"index"`
	State       LinkState       `json:"state,omitempty"`
	ToSwitch    Reading[bool]   `json:"to_switch"`
	RemoteBusID Reading[string] `json:"remote_bus_id"`
}

// A LinkState says whether a link carries traffic.
type LinkState string

// The states of a link.
const (
	LinkUp         LinkState = "up"
	LinkDown       LinkState = "down"
	LinkDowngraded LinkState = "downgraded" // below its speed; only MTML reports it
)

// UnmarshalText rejects an unknown state, which would otherwise be reported as a faulty link.
func (s *LinkState) UnmarshalText(text []byte) error {
	switch state := LinkState(text); state {
	case LinkUp, LinkDown, LinkDowngraded:
		*s = state
		return nil
	}
	return fmt.Errorf("the link state %q is not %s, %s or %s", text, LinkUp, LinkDown, LinkDowngraded)
}

// A Peer says how one GPU reaches another.
type Peer struct {
	Ancestor Reading[Level]     `json:"ancestor"`
	Read     Reading[P2PStatus] `json:"read"`
	Write    Reading[P2PStatus] `json:"write"`
	Link     Reading[P2PStatus] `json:"link"`
}

// A Level is the nearest common ancestor of two GPUs in the PCIe tree. A greater level is farther.
type Level int

// The levels, with NVML's numbers.
const (
	LevelInternal   Level = 0  // one GPU
	LevelSingle     Level = 10 // at most one bridge
	LevelMultiple   Level = 20 // several bridges, but no host bridge
	LevelHostBridge Level = 30
	LevelNode       Level = 40 // one NUMA node
	LevelSystem     Level = 50
)

// A P2PIndex is a kind of access from one GPU to another.
type P2PIndex int

// The kinds of access, with NVML's numbers.
const (
	P2PRead  P2PIndex = 0
	P2PWrite P2PIndex = 1
	P2PLink  P2PIndex = 2 // over NVLink or MtLink, in one hop
)

// A P2PStatus says whether a kind of access works, or why not.
type P2PStatus int

// The statuses, with NVML's numbers.
const (
	P2POK                   P2PStatus = 0
	P2PChipsetNotSupported  P2PStatus = 1
	P2PGPUNotSupported      P2PStatus = 2
	P2PTopologyNotSupported P2PStatus = 3
	P2PDisabledByRegkey     P2PStatus = 4
	P2PNotSupported         P2PStatus = 5
	P2PUnknown              P2PStatus = 6
)
