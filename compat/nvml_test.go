// These tests drive compat/nvml with programs that we did not write. They lie beside that folder
// because Go refuses C files in a package that does not use cgo.
package compat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
)

// shimmed returns a function that runs Python with our pymtml.py over the fake MTML.
func shimmed(t *testing.T) func(t *testing.T, topology, script string) string {
	python := gputest.Python(t, "ALOFT_TEST_PYNVML", "nvidia-ml-py")
	t.Setenv("PYTHONPATH", gputest.Build(t, gputest.Compat))
	t.Setenv("LD_LIBRARY_PATH", gputest.Build(t, gputest.FakeMTML))
	return func(t *testing.T, topology, script string) string {
		gputest.SetTopology(t, topology)
		return gputest.RunScript(t, python, script)
	}
}

func TestNVIDIAsBinding(t *testing.T) {
	shimmed(t)(t, gputest.Mesh+"downgraded 0 1\nlost 7\nset 2 ecc_supported 0", "testdata/nvml_calls.py")
}

// The script's own assertions check only constants, so this test checks every line that it prints.
func TestSGLangCompatibilityScript(t *testing.T) {
	script := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "reference/test_sglang_compat.py")
	if _, err := os.Stat(script); err != nil {
		gputest.Lacking(t, "ALOFT_TEST_DATA with mthreads-ml-py's test_sglang_compat.py")
	}
	run := shimmed(t)
	for name, c := range map[string]machine{
		"meshed": {topology: gputest.Mesh, ports: 14, link: "OK", verdict: "Full mesh connected: Yes"},
		"broken": {
			topology: gputest.Mesh + "down 2 4\ndowngraded 2 5\nset 6 retirement_pending 1\nset 0 p2p_write 1", // both links from 2 to 3
			ports:    14, down: [][2]int{{2, 4}, {2, 5}, {3, 4}, {3, 5}}, pending: []int{6}, write: 1,
			link: "OK", verdict: "Device 2 <-> Device 3: NOT connected (status=5)",
		},
		"no links": {topology: gputest.PCIe, link: "Status: 5", verdict: "Device 0 <-> Device 1: NOT connected (status=5)"},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for line := range strings.Lines(run(t, c.topology, script)) {
				if strings.Contains(line, ": ") {
					got = append(got, strings.TrimSpace(line))
				}
			}
			if want := c.printed(); !slices.Equal(got, want) {
				t.Errorf("got\n%s\n\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		})
	}
}

type machine struct {
	topology      string
	ports, write  int
	down          [][2]int // GPU and port
	pending       []int
	link, verdict string
}

// printed lists the script's lines of the form "name: value".
func (m machine) printed() (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	either := func(condition bool, yes, no string) string { return map[bool]string{true: yes, false: no}[condition] }
	for _, constants := range []string{"P2P Caps Index", "P2P Status", "Topology Level"} {
		add("%s Constants: OK", constants)
	}
	for device := range 8 {
		add("Device %d: MTT S5000", device)
	}
	for device := range 8 {
		add("%s", either(m.ports > 0, "MtLink Spec: version=20100, bandWidth=56, linkNum=14", "MtLink APIs: Not available (NVMLError: Not Supported)"))
		for port := range m.ports {
			add("Link %d State: %s", port, either(slices.Contains(m.down, [2]int{device, port}), "DOWN", "UP"))
		}
		add("GPU Cores: 4096")
		add("Memory Bus Width (bits): 640")
		add("Minor Number: %d", device)
		add("Current ECC Mode: Enabled")
		add("Retired Pages Pending: %s", either(slices.Contains(m.pending, device), "Yes", "No"))
	}
	add("P2P Read Status (dev0 -> dev1): OK")
	add("P2P Write Status (dev0 -> dev1): %s", either(m.write == 0, "OK", fmt.Sprint("Status: ", m.write)))
	add("NVLink/MtLink Status (dev0 -> dev1): %s", m.link)
	add("Topology Common Ancestor (dev0, dev1): SINGLE")
	add("Nearest GPUs at NODE level: 4 device(s)")
	add("Testing devices: [0, 1, 2, 3, 4, 5, 6, 7]")
	add("%s", m.verdict)
	return lines
}
