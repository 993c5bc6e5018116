package cpu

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

func TestDeviceSeesThisProcess(t *testing.T) {
	device := newBackend(t, Options{}).Device()
	if resident := int64(residentBytes()); resident == 0 || device.FreeBytes <= 0 || device.FreeBytes >= device.TotalBytes {
		t.Errorf("%+v with %d bytes resident", device, resident)
	}
}
