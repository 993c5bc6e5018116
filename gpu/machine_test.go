package gpu_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/hardware/gputest"
)

// A topology's links has a row for each GPU: the count of links to each other GPU in base 36 (i is
// 18), or ? where there is no answer.
var topologies = []struct {
	name, file, links string
	nvidiaOnly        bool
}{
	{name: "none", file: gputest.None},
	{name: "one GPU", file: gputest.One, links: "."},
	{name: "mesh", file: gputest.Mesh, links: ".2222222 2.222222 22.22222 222.2222 2222.222 22222.22 222222.2 2222222."},
	{name: "two islands", file: gputest.Islands, links: ".4440000 4.440000 44.40000 444.0000 0000.444 00004.44 000044.4 0000444."},
	{name: "PCIe only", file: gputest.PCIe, links: ".0000000 0.000000 00.00000 000.0000 0000.000 00000.00 000000.0 0000000."},
	{name: "link down", file: gputest.Mesh + "down 0 2", links: ".2122222 2.222222 12.22222 222.2222 2222.222 22222.22 222222.2 2222222."},
	{name: "pair cut", file: gputest.Mesh + "down 0 2\ndown 0 3", links: ".2022222 2.222222 02.22222 222.2222 2222.222 22222.22 222222.2 2222222."},
	{name: "downgraded", file: gputest.Mesh + "downgraded 0 0", links: ".1222222 1.222222 22.22222 222.2222 2222.222 22222.22 222222.2 2222222."},
	{name: "lost GPU", file: gputest.Mesh + "lost 5", links: ".2222?22 2.222?22 22.22?22 222.2?22 2222.?22 ?????.?? 22222?.2 22222?2."},
	{name: "NVSwitch", file: gputest.Switch, nvidiaOnly: true, links: ".iiiiiii i.iiiiii ii.iiiii iii.iiii iiii.iii iiiii.ii iiiiii.i iiiiiii."},
	{name: "NVSwitch, link down", file: gputest.Switch + "down 7 4", nvidiaOnly: true, links: ".iiiiiih i.iiiiih ii.iiiih iii.iiih iiii.iih iiiii.ih iiiiii.h hhhhhhh."},
}

// levels is the tens digit of each pair's common ancestor.
var levels = strings.Fields(".1234555 1.234555 22.34555 333.4555 4444.555 55555.14 555551.4 5555544.")

func TestEveryPair(t *testing.T) {
	loadFakes(t)
	for _, library := range libraries {
		for _, c := range topologies {
			if c.nvidiaOnly && library != gpu.NVML {
				continue
			}
			t.Run(string(library)+"/"+c.name, func(t *testing.T) {
				m, links := read(t, library, c.file), strings.Fields(c.links)
				if len(m.Devices) != len(links) {
					t.Fatalf("%d GPUs, want %d", len(m.Devices), len(links))
				}
				var all []int
				for a := range links {
					all = append(all, a)
					for b := range links {
						if a != b {
							checkPair(t, m, a, b, links[a][b])
						}
					}
				}
				if got, _ := m.FullMesh(all...); got == strings.ContainsAny(c.links, "0?") {
					t.Errorf("full mesh: %v", got)
				}
			})
		}
	}
}

func checkPair(t *testing.T, m *gpu.Machine, a, b int, links byte) {
	answer := func(n int, err error) string {
		if err != nil {
			return "?"
		}
		return string("0123456789abcdefghi"[n])
	}
	status := func(index gpu.P2PIndex) string {
		status, err := m.P2P(a, b, index)
		return answer(int(status), err)
	}
	level, err := m.CommonAncestor(a, b)
	got := []string{answer(m.LinksBetween(a, b)), status(gpu.P2PLink), status(gpu.P2PRead), status(gpu.P2PWrite), answer(int(level)/10, err)}

	want := []string{string(links), "0", "0", "0", string(levels[a][b])}
	switch links {
	case '0':
		want[1] = "5"
	case '?':
		want = slices.Repeat([]string{"?"}, len(want))
	}
	if !slices.Equal(got, want) {
		t.Errorf("GPU %d to %d: links, P2P link, read, write and level are %v, want %v", a, b, got, want)
	}
}

func TestSubsets(t *testing.T) {
	loadFakes(t)
	m := read(t, gpu.NVML, gputest.Islands)
	for _, c := range []struct {
		gpus []int
		want bool
	}{{nil, true}, {[]int{3}, true}, {[]int{4, 5, 6, 7}, true}, {[]int{2, 3, 4}, false}} {
		if got, err := m.FullMesh(c.gpus...); got != c.want || err != nil {
			t.Errorf("FullMesh(%v) = %v, %v", c.gpus, got, err)
		}
	}
	if _, err := m.FullMesh(8); err == nil {
		t.Error("a GPU that is not there forms a mesh")
	}
	for level, want := range map[gpu.Level][]int{
		gpu.LevelInternal: nil, gpu.LevelSingle: {1}, gpu.LevelHostBridge: {1, 2, 3}, gpu.LevelSystem: {1, 2, 3, 4, 5, 6, 7},
	} {
		if got, err := m.Nearest(0, level); !slices.Equal(got, want) || err != nil {
			t.Errorf("Nearest(0, %d) = %v, %v; want %v", level, got, err, want)
		}
	}
}

func TestTheNVMLLibraryAnswersAsMTMLDoes(t *testing.T) {
	gputest.Load(t, gputest.FakeMTML, gputest.Compat)
	var files []string
	for _, c := range topologies {
		files = append(files, c.file)
	}
	random := rand.New(rand.NewPCG(9, 9))
	faults := []string{"down %d %d", "downgraded %d %d", "lost %d %d", "set %d ecc_supported %d", "set %d uncorrected %d", "set %d p2p_write %d"}
	for range 40 {
		lines := []string{gputest.PCIe, "mesh 0 3 1", "switch 4 5 3"}
		for range random.IntN(7) {
			lines = append(lines, fmt.Sprintf(faults[random.IntN(len(faults))], random.IntN(6), random.IntN(3)))
		}
		files = append(files, strings.Join(lines, "\n"))
	}
	for _, file := range files {
		direct, through := read(t, gpu.MTML, file), read(t, gpu.NVML, file)
		callDowngradedDown(direct)
		if direct.Library = gpu.NVML; !reflect.DeepEqual(through, direct) {
			t.Fatalf("%s\nthrough NVML %s\ndirectly     %s", file, toJSON(t, through), toJSON(t, direct))
		}
	}
}

// callDowngradedDown marks downgraded links as down, since NVML has no such state.
func callDowngradedDown(m *gpu.Machine) {
	for _, d := range m.Devices {
		links, _ := d.Links.Get()
		for i := range links {
			if links[i].State == gpu.LinkDowngraded {
				links[i].State = gpu.LinkDown
			}
		}
	}
}

func TestMTMLsOwnStates(t *testing.T) {
	loadFakes(t)
	m := read(t, gpu.MTML, gputest.Mesh+"downgraded 0 1\nset 0 p2p_write 3")
	if links, err := m.Devices[1].Links.Get(); err != nil || links[1].State != gpu.LinkDowngraded {
		t.Errorf("the far end of a downgraded link: %s", toJSON(t, m.Devices[1].Links))
	}
	if status, err := m.P2P(0, 1, gpu.P2PWrite); status != gpu.P2PUnknown || err != nil {
		t.Errorf("MTML's unknown status became %d, %v", status, err)
	}
}

func TestVisible(t *testing.T) {
	loadFakes(t)
	for _, library := range libraries {
		m := read(t, library, gputest.PCIe+"lost 7")
		for list, want := range map[string]string{
			"":           "[]",
			"-1":         "[]",
			"2,0,-1,1":   "[2 0]",
			"3 , 1\r\n,": "[3 1]",
			"GPU-c0ffee9a-1111-2222-3333-444455556666,0": "[5 0]",
			"C0FFEEAB,gpu-c0ffee3":                       "[6 2]",
			"00000000:4C:00.0,0000:5d:00.0,2b:00.0":      "[3 4 1]",
			"8":                                          "there is no GPU 8: the machine has 8",
			"1,GPU-c0ffee2b":                             `"1,GPU-c0ffee2b" names GPU 1 twice`,
			"GPU-c0ffee2":                                `"GPU-c0ffee2" starts the UUIDs of GPUs [0 1]: give more of it`,
			"GPU-":                                       `no GPU has the UUID or bus id "GPU-"`,
			"0001:2a:00.0":                               `no GPU has the UUID or bus id "0001:2a:00.0"`,
			"MIG-c0ffee2a":                               `"MIG-c0ffee2a" is a MIG instance: name a whole GPU`,
		} {
			gpus, err := m.Visible(list)
			got := fmt.Sprint(gpus)
			if err != nil {
				got = err.Error()
			}
			if got != want {
				t.Errorf("%s: Visible(%q) = %s, want %s", library, list, got, want)
			}
		}
	}
}
