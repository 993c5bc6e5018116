package budget

import (
	"math"
	"testing"

	"github.com/shirou/gopsutil/v4/mem"
)

func TestMemoryRespectsALimit(t *testing.T) {
	system := &mem.VirtualMemoryStat{Total: 100, Available: 60}
	for _, c := range []struct {
		limit, resident uint64
		total, free     int64
	}{{math.MaxUint64, 5, 100, 60}, {80, 5, 80, 60}, {30, 5, 30, 25}, {30, 31, 30, 0}} {
		if total, free := limited(system, c.limit, c.resident); total != c.total || free != c.free {
			t.Errorf("%+v: got %d free of %d", c, free, total)
		}
	}
}

func TestHostMemorySeesThisProcess(t *testing.T) {
	total, free := HostMemory()
	if resident := residentBytes(); resident == 0 || free <= 0 || free >= total {
		t.Errorf("%d free of %d, with %d bytes resident", free, total, resident)
	}
}
