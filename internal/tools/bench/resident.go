package bench

import (
	"runtime"
	"syscall"

	"github.com/prometheus/procfs"
)

// PeakResidentBytes is the most memory that this process has had resident, or 0 if the system does not say.
func PeakResidentBytes() int64 {
	if runtime.GOOS == "linux" { // on Linux, getrusage starts a process at its parent's peak
		self, err := procfs.Self()
		if err != nil {
			return 0
		}
		status, _ := self.NewStatus()
		return int64(status.VmHWM)
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Maxrss
}
