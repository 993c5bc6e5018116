package topo

import (
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
)

func TestTensorParallelGroupsGoOnTheBestConnectedGPUs(t *testing.T) {
	loadFakes(t)
	for _, c := range []struct {
		topology         string
		visible          []int
		count, groupSize int
		want             []int
		warning          string
	}{
		{gputest.Switch, []int{0, 1, 2, 3}, 4, 4, []int{0, 1, 2, 3}, ""},
		{gputest.Islands, []int{0, 4, 1, 5}, 4, 2, []int{0, 2, 1, 3}, ""},
		{gputest.Islands, []int{2, 3, 4, 5, 6, 7}, 4, 4, []int{2, 3, 4, 5}, ""},
		{gputest.PCIe, []int{0, 4, 5, 6}, 2, 2, []int{2, 3}, "not all linked"},
		{gputest.Switch + "down 1 0\n", []int{0, 1}, 2, 2, []int{0, 1}, "link 0 is down"},
		{gputest.Switch + "set 1 retirement_pending 1\n", []int{0, 1}, 2, 2, []int{0, 1}, "page retirement is pending"},
		{gputest.Switch + "down 1 0\n", []int{0, 1, 4}, 2, 2, []int{0, 2}, ""},
	} {
		gputest.SetTopology(t, c.topology)
		report, err := Survey()
		if err != nil {
			t.Fatal(err)
		}
		var busIDs []string
		for _, device := range c.visible {
			id, _ := report.Devices[device].BusID.Get()
			busIDs = append(busIDs, id)
		}
		devices, warnings := ChooseGPUs(busIDs, c.count, c.groupSize)
		if !slices.Equal(devices, c.want) || (c.warning == "") != (warnings == nil) || !strings.Contains(strings.Join(warnings, "\n"), c.warning) {
			t.Errorf("among %v: got %v and %q, want %v and %q", c.visible, devices, warnings, c.want, c.warning)
		}
	}
}
