package cpu

import (
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"
)

// hostMemory returns the memory that this process may use, and how much of that is still to be had.
// Both are 0 where the system does not say.
func hostMemory() (total, free int64) {
	system, err := mem.VirtualMemory()
	if err != nil {
		return 0, 0
	}
	limit, err := memlimit.FromCgroup()
	if err != nil || limit >= system.Total {
		return int64(system.Total), int64(system.Available)
	}
	return int64(limit), min(int64(system.Available), max(int64(limit)-residentBytes(), 0))
}

func residentBytes() int64 {
	info, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo()
	if err != nil {
		return 0
	}
	return int64(info.RSS)
}
