package plan

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/hardware/topo"
	"github.com/aloft/aloft/internal/runtime/world"
)

// report is what aloft topo --json says of a fake machine of H100s.
func report(t *testing.T, topology string) string {
	t.Helper()
	gputest.SetTopology(t, topology)
	var text strings.Builder
	if err := topo.Run(&text, topo.Options{JSON: true}); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func saved(t *testing.T, text string) *Machine {
	t.Helper()
	m, err := Saved(save(t, "machine.json", text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWiringFollowsTheTopology(t *testing.T) {
	gputest.Load(t, gputest.FakeNVML)
	const nvlink, pcie, network = 450e9, 64e9, 50e9
	for name, c := range map[string]struct {
		machine   *Machine
		near, far float64 // from rank 0 to ranks 3 and 4
	}{
		"switch":    {saved(t, report(t, gputest.Switch)), nvlink, nvlink},
		"islands":   {saved(t, report(t, gputest.Islands)), nvlink, pcie},
		"PCIe":      {saved(t, report(t, gputest.PCIe)), pcie, pcie},
		"two nodes": {named(t, "H100", 8, 4), nvlink, network},
		"no NVLink": {named(t, "h100-pcie", 8, 0), pcie, pcie},
	} {
		rate := c.machine.wiring(world.Layout{TP: 4, PP: 2, CP: 1})
		if c.machine.Count != 8 || rate(0, 3) != c.near || rate(0, 4) != c.far {
			t.Errorf("%s: %d GPUs, at %v and %v", name, c.machine.Count, rate(0, 3), rate(0, 4))
		}
	}
}

func TestGPUsThatAreLeftOut(t *testing.T) {
	gputest.Load(t, gputest.FakeNVML)
	text := report(t, gputest.Switch+"lost 7\n")
	for _, name := range []string{"Tesla T4", "NVIDIA L4", "NVIDIA A10G", "NVIDIA L4", "NVIDIA L40S"} {
		text = strings.Replace(text, "NVIDIA H100 80GB HBM3", name, 1)
	}
	m := saved(t, text)
	if m.GPU != "l4" || !reflect.DeepEqual(m.usable, []int{1, 3}) || len(m.LeftOut) != 6 || m.LeftOut[5] != "GPU 7 does not answer" {
		t.Errorf("got %+v", m)
	}
	variable, _, _ := strings.Cut(Question{Model: "m", Machine: m}.command(Setup{Layout: world.Single}), " aloft ")
	if visible, err := m.report.Visible(strings.TrimPrefix(variable, "CUDA_VISIBLE_DEVICES=")); err != nil || !reflect.DeepEqual(visible, m.usable) {
		t.Errorf("the command starts with %s, which shows %v: %v", variable, visible, err)
	}
}

func TestLocalMachine(t *testing.T) {
	gputest.Load(t, gputest.FakeNVML)
	gputest.SetTopology(t, gputest.Switch)
	free := func(visible string, count int) int64 {
		t.Setenv("CUDA_VISIBLE_DEVICES", visible)
		m, err := Local()
		if err != nil || m.GPU != "h100" || m.Count != count {
			t.Fatalf("got %+v and %v", m, err)
		}
		return m.FreeBytes
	}
	// Each fake GPU has 1 GiB more in use than the one before.
	if got := free("0", 1) - free("3,1", 2); got != 3<<30 {
		t.Errorf("the fuller GPUs have %d bytes less", got)
	}
	gputest.SetTopology(t, gputest.None)
	if _, err := Local(); !strings.Contains(fmt.Sprint(err), "no visible GPU: name one with --gpu") {
		t.Errorf("got %v", err)
	}
}
