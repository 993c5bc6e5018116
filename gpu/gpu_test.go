package gpu_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/hardware/gputest"
)

var libraries = []gpu.Library{gpu.NVML, gpu.MTML}

func loadFakes(t *testing.T) { gputest.Load(t, gputest.FakeNVML, gputest.FakeMTML) }

func open(t testing.TB, libraries ...gpu.Library) *gpu.Session {
	t.Helper()
	session, err := gpu.Open(libraries...)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func read(t testing.TB, library gpu.Library, topology string) *gpu.Machine {
	t.Helper()
	gputest.SetTopology(t, topology)
	session := open(t, library)
	machine, err := session.Read()
	if err := errors.Join(err, session.Close()); err != nil {
		t.Fatal(err)
	}
	return machine
}

func toJSON(t testing.TB, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryReading(t *testing.T) {
	loadFakes(t)
	const topology = "gpu 2a 0.0.0.0\ngpu ab 1.0.0.0\nmesh 0 1 2\ndown 1 0\n" +
		"set 1 lanes 8\nset 1 uncorrected 7\nset 1 retirement_pending 1\nset 1 remap_pending 1\nset 1 throttling 69\nset 1 p2p_write 1\n"
	const common = `"bus_id": "00000000:AB:00.0", "index": 1, "minor": 1, "cores": 4096, "memory_bus_bits": 640,
		"pcie": {"generation": 4, "max_generation": 5, "lanes": 8, "max_lanes": 16},
		"core_clock": {"mhz": 1501, "max_mhz": 1980}, "memory_clock": {"mhz": 2501, "max_mhz": 2619},
		"utilization": {"core_percent": 71, "memory_percent": 21}, "celsius": 41, "power_milliwatts": 300001,
		"ecc_enabled": true, "ecc_errors": {"corrected": 11, "uncorrected": 7}, "retirement_pending": true,
		"cpus": [32,33,34,35,36,37,38,39,40,41,42,43,44,45,46,47,48,49,50,51,52,53,54,55,56,57,58,59,60,61,62,63,
			96,97,98,99,100,101,102,103,104,105,106,107,108,109,110,111,112,113,114,115,116,117,118,119,120,121,122,123,124,125,126,127],
		"numa_nodes": [1],
		"links": [{"index": 0, "state": "down"}, {"index": 1, "state": "up", "to_switch": false, "remote_bus_id": "00000000:2A:00.0"}],
		"peers": [{"ancestor": 50, "read": 0, "write": 1, "link": 0}, {}]`
	for library, own := range map[gpu.Library]string{
		gpu.NVML: `"name": "NVIDIA H100 80GB HBM3", "uuid": "GPU-c0ffeeab-1111-2222-3333-444455556666", "compute_capability": "9.0",
			"memory": {"total_bytes": 85899345920, "used_bytes": 6442450944, "free_bytes": 78920024064},
			"throttling": ["power cap", "hardware thermal"], "link_version": 6, "link_mb_per_s": 26562,
			"remapped_rows": {"correctable": 3, "uncorrectable": 2, "pending": true, "failed": false}`,
		gpu.MTML: `"name": "MTT S5000", "uuid": "c0ffeeab-1111-2222-3333-444455556666",
			"memory": {"total_bytes": 85899345920, "used_bytes": 6442450944, "free_bytes": 79456894976},
			"link_version": 20100, "link_mb_per_s": 56000`,
	} {
		var want gpu.Device
		if err := json.Unmarshal([]byte("{"+common+","+own+"}"), &want); err != nil {
			t.Fatal(err)
		}
		if got := read(t, library, topology).Devices[1]; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", library, toJSON(t, got), toJSON(t, want))
		}
	}
}

// The vendor's binding is an independent check on the fake. No pair loses all its links here, because the
// binding then still says OK.
func TestMooreThreadsBindingReadsTheSame(t *testing.T) {
	python := gputest.Python(t, "ALOFT_TEST_PYMTML", "mthreads-ml-py")
	t.Setenv("LD_LIBRARY_PATH", gputest.Build(t, gputest.FakeMTML))
	gputest.Load(t, gputest.FakeMTML)
	ours := read(t, gpu.MTML, gputest.Islands+
		"down 0 0\ndowngraded 5 1\nset 1 lanes 8\nset 2 uncorrected 7\nset 3 retirement_pending 1\nset 4 p2p_write 2\nset 5 p2p_write 3").Devices
	var theirs []gpu.Device
	if err := json.Unmarshal([]byte(gputest.RunScript(t, python, "testdata/vendor_binding.py")), &theirs); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(ours, theirs) {
		t.Errorf("we read %s\nit reads %s", toJSON(t, ours), toJSON(t, theirs))
	}
}

func TestAFailedQueryIsNeverAZero(t *testing.T) {
	loadFakes(t)
	for _, library := range libraries {
		m := read(t, library, gputest.PCIe+"set 0 ecc_supported 0\nlost 1")
		var saved gpu.Machine
		if err := json.Unmarshal([]byte(toJSON(t, m)), &saved); err != nil || !reflect.DeepEqual(&saved, m) {
			t.Fatalf("%s: the machine does not survive JSON (%v)", library, err)
		}
		for name, c := range map[string]struct{ got, want error }{
			"ECC mode":        {second(saved.Devices[0].ECCEnabled.Get()), gpu.ErrNotSupported},
			"ECC errors":      {second(saved.Devices[0].ECCErrors.Get()), gpu.ErrNotSupported},
			"links":           {second(saved.Devices[0].Links.Get()), gpu.ErrNotSupported},
			"atomics":         {second(saved.P2P(0, 2, 3)), gpu.ErrNotSupported},
			"lost GPU's UUID": {second(saved.Devices[1].UUID.Get()), gpu.ErrLost},
			"lost GPU's heat": {second(saved.Devices[1].Celsius.Get()), gpu.ErrNotSupported},
			"P2P to it":       {second(saved.P2P(0, 1, gpu.P2PRead)), gpu.ErrLost},
			"mesh with it":    {second(saved.FullMesh(0, 1)), gpu.ErrLost},
		} {
			if !errors.Is(c.got, c.want) {
				t.Errorf("%s, %s: got %v, want %v", library, name, c.got, c.want)
			}
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestOpen(t *testing.T) {
	loadFakes(t)
	gputest.SetTopology(t, "driver stopped")
	if _, err := gpu.Open(); !errors.Is(err, gpu.ErrNoDriver) {
		t.Errorf("with a stopped driver: %v", err)
	}
	gputest.SetTopology(t, "driver mismatched")
	for _, library := range libraries {
		if _, err := gpu.Open(library); err == nil || errors.Is(err, gpu.ErrNoDriver) || !strings.Contains(err.Error(), "different versions") {
			t.Errorf("%s with a mismatched driver: %v", library, err)
		}
	}
	if _, err := gpu.Open("ROCm"); err == nil || !strings.Contains(err.Error(), "ROCm") {
		t.Errorf("with an unknown library: %v", err)
	}
}

func TestSessionsNestAndCloseInAnyOrder(t *testing.T) {
	loadFakes(t)
	gputest.SetTopology(t, gputest.One)
	for _, library := range libraries {
		outer, inner := open(t, library), open(t, library)
		if err := errors.Join(outer.Close(), outer.Close()); err != nil {
			t.Fatal(err)
		}
		if _, err := outer.Read(); err == nil {
			t.Errorf("%s: a closed session can be read", library)
		}
		if m, err := inner.Read(); err != nil || second(m.Devices[0].Name.Get()) != nil {
			t.Errorf("%s: closing one session twice broke another: %v", library, err)
		}
		if err := inner.Close(); err != nil {
			t.Error(err)
		}
	}
}

// The fake MTML fails calls that overlap.
func TestConcurrentUse(t *testing.T) {
	loadFakes(t)
	want := read(t, gpu.MTML, gputest.Mesh)
	shared := open(t, gpu.MTML)
	defer shared.Close()
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 10 {
				own, err := gpu.Open(gpu.MTML)
				if err != nil {
					t.Error(err)
					return
				}
				got, err := shared.Read()
				if err := errors.Join(err, own.Close()); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("a concurrent snapshot differs (%v)", err)
				}
			}
		})
	}
	group.Wait()
}

func FuzzMachineFromJSON(f *testing.F) {
	f.Add([]byte(`{"devices":[{"uuid":{"error":"GPU is lost"},"links":[{"state":"up","to_switch":true}],"peers":[{},{"link":0}]},{"bus_id":"x"}]}`), "1,x")
	f.Fuzz(func(t *testing.T, data []byte, list string) {
		var m, again gpu.Machine
		if json.Unmarshal(data, &m) != nil {
			return
		}
		saved := []byte(toJSON(t, m))
		if err := json.Unmarshal(saved, &again); err != nil || !bytes.Equal([]byte(toJSON(t, again)), saved) {
			t.Fatalf("%s does not survive a second trip (%v)", saved, err)
		}
		visible, err := m.Visible(list)
		if err != nil {
			return
		}
		for _, a := range visible {
			if _, err := m.Nearest(a, gpu.LevelSystem); err != nil {
				t.Fatalf("Visible(%q) named a GPU that is not there: %v", list, err)
			}
			_, _ = m.LinksBetween(visible[0], a) // must not panic on a ragged file
		}
	})
}
