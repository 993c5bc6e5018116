package monitor

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

func TestClockFiles(t *testing.T) {
	table, err := ParseClocks(input.File{Text: "GPUs:\n  NVIDIA L4: {sm_clk: 795, mem_clk: '6251'}"})
	if err != nil || table["l4"] != (Clocks{795, 6251}) {
		t.Errorf("got %v, %v", table, err)
	}
	for _, clocks := range []string{"sm_clk: 795", "sm_clk: 1.5, mem_clk: 1", "sm_clk: -1, mem_clk: 1", "sm_clk: 1, mem_clk: 1, volts: 2"} {
		if _, err := ParseClocks(input.File{Text: "GPUs: {L4: {" + clocks + "}}"}); err == nil {
			t.Errorf("%s was taken", clocks)
		}
	}
}

func TestHoldAndWatch(t *testing.T) {
	gputest.Load(t, gputest.FakeNVML)
	const h100, heldAndRestored = "h100 80gb hbm3", "1:1000/1593 2:1000/1593 1:1501/2501 2:1502/2502"
	t.Setenv("CUDA_VISIBLE_DEVICES", "1,2")
	t.Setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
	for _, c := range []struct {
		name, topology, listed string
		samples                int
		settings, says         string
	}{
		{"steady", "set 2 sag_mhz 69", h100, 5, heldAndRestored, ""},
		{"a short dip", "set 2 sag_mhz 71", h100, 2, heldAndRestored, ""},
		{"drift", "set 2 sag_mhz 71", h100, 3, heldAndRestored, "GPU 2 drifted to 929"},
		{"no permission", "set 2 clocks_forbidden 1", h100, 3, "1:1000/1593 1:1501/2501", "only watched"},
		{"not listed", "", "l4", 1, "", `does not list GPU 1, which is "H100 80GB HBM3"`},
	} {
		gputest.SetTopology(t, gputest.PCIe+c.topology)
		m, err := Open()
		if err != nil {
			t.Fatal(err)
		}
		var said strings.Builder
		err = m.Hold(map[string]Clocks{c.listed: {1000, 1593}}, slog.New(slog.NewTextHandler(&said, nil)))
		var samples []Sample
		for range c.samples {
			samples = append(samples, m.sample()...)
		}
		for _, err := range []error{err, m.Drift(samples), m.Close()} {
			if err != nil {
				said.WriteString(err.Error())
			}
		}
		if got := strings.Join(gputest.ClockSettings(), " "); got != c.settings || len(samples) != 2*c.samples ||
			!strings.Contains(said.String(), c.says) || c.says == "" && said.Len() > 0 {
			t.Errorf("%s: it set %s, took %d samples and said %q", c.name, got, len(samples), &said)
		}
	}
}
