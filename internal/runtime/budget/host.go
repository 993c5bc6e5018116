package budget

import (
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"
)

// HostMemory returns the memory that this process may use, and how much of that is still to be had.
// Both are 0 where the system does not say.
func HostMemory() (total, free int64) {
	system, err := mem.VirtualMemory()
	if err != nil {
		return 0, 0
	}
	limit, err := memlimit.FromCgroup()
	if err != nil {
		limit = system.Total
	}
	return limited(system, limit, residentBytes())
}

// limited applies a cgroup's limit. The page cache counts towards that too, but is reclaimable and so is
// ignored.
func limited(system *mem.VirtualMemoryStat, limit, resident uint64) (total, free int64) {
	limit = min(limit, system.Total)
	return int64(limit), int64(min(system.Available, limit-min(resident, limit)))
}

func residentBytes() uint64 {
	info, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo()
	if err != nil {
		return 0
	}
	return info.RSS
}
