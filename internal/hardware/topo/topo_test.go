package topo

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/aloft/aloft/internal/hardware/gputest"
)

func loadFakes(tb testing.TB) { gputest.Load(tb, gputest.FakeNVML, gputest.FakeMTML) }

func run(options Options) (string, error) {
	var out strings.Builder
	err := Run(&out, options)
	return out.String(), err
}

func mustRun(tb testing.TB, options Options) string {
	tb.Helper()
	out, err := run(options)
	if err != nil {
		tb.Fatal(err)
	}
	return out
}

func save(tb testing.TB, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "machine.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

func saveTopology(tb testing.TB, topology string) string {
	gputest.SetTopology(tb, topology)
	return save(tb, mustRun(tb, Options{JSON: true}))
}

func TestText(t *testing.T) {
	loadFakes(t)
	for topology, wanted := range map[string][]string{
		gputest.Islands + "set 4 throttling 4\nlost 7": {
			"Driver 580.95.05, through NVML\n",
			"  4  NVIDIA H100 80GB HBM3  00000000:5D:00.0  9.0/80.0 GiB   74%   44 C  300 W  gen4 x16  8/12      on   power cap\n",
			"  7  GPU is lost\n",
			"\n\tGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tGPU5\tGPU6\tGPU7\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n",
			"\nGPU5\tSYS\tSYS\tSYS\tSYS\tNV4\t X \tNV4\t?\t32-63,96-127\t1\t\tN/A\n",
			"Full mesh: no, GPU 0 does not reach GPU 4 over NVLink",
		},
		gputest.PCIe:     {"\nGPU0\t X \tPIX\tPXB\tPHB\tNODE\tSYS\tSYS\tSYS\t0-31,64-95\t0\t\tN/A\n", "Problems: none"},
		gputest.Switch:   {"\nGPU1\tNV18\t X \tNV18\t", "Full mesh: yes"},
		gputest.One:      {"\nGPU0\t X \t0-31,64-95\t", "Full mesh: yes"},
		gputest.None:     {"CPU: ", "No GPU: the driver runs, but NVML lists no GPU"},
		"driver stopped": {"CPU: ", "NVRTC", "cuBLASLt", "NCCL", "MPI", "No GPU: neither"},
	} {
		gputest.SetTopology(t, topology)
		live := mustRun(t, Options{})
		for _, want := range wanted {
			if !strings.Contains(live, want) {
				t.Errorf("no %q in\n%s", want, live)
			}
		}
		saved := saveTopology(t, topology)
		gputest.SetTopology(t, "driver mismatched")
		if got := mustRun(t, Options{From: saved}); got != live {
			t.Errorf("from a file:\n%s\nlive:\n%s", got, live)
		}
	}
}

func TestMeshVerdictInJSON(t *testing.T) {
	loadFakes(t)
	for topology, want := range map[string]bool{gputest.Mesh: true, gputest.Mesh + "lost 7": false, gputest.Islands: false, gputest.None: false} {
		if report, err := Load(saveTopology(t, topology)); err != nil || report.Meshed != want {
			t.Errorf("%s: want %v (%v)", topology, want, err)
		}
	}
}

func TestMooreThreadsLinksHaveTheirOwnName(t *testing.T) {
	gputest.Load(t, gputest.FakeMTML)
	gputest.SetTopology(t, gputest.Mesh+"downgraded 0 0")
	out, err := run(Options{Check: true})
	if strings.Contains(out, "through NVML") {
		t.Skip("this machine's own NVML answers first")
	}
	if !strings.Contains(out, "\nGPU0\t X \tMT1\tMT2\t") || err == nil || !strings.Contains(err.Error(), "link 0 is downgraded") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestCheck(t *testing.T) {
	loadFakes(t)
	const gpu0, gpu1, gpu3 = "GPU 0 (00000000:2A:00.0)", "GPU 1 (00000000:2B:00.0)", "GPU 3 (00000000:4C:00.0)"
	unbridged := gputest.PCIe + "mesh 0 1 1\ndown 0 0\n"
	for name, c := range map[string]struct {
		topology, expected string
		problems           []string
	}{
		"healthy":          {topology: gputest.Switch},
		"no GPU":           {topology: "driver stopped"},
		"no ECC":           {topology: gputest.One + "set 0 ecc_supported 0"},
		"no bridges":       {topology: unbridged},
		"link down":        {gputest.Mesh + "down 1 0", "", []string{gpu0 + ": link 0 is down", gpu1 + ": link 0 is down"}},
		"narrow":           {gputest.Mesh + "set 3 lanes 8", "", []string{gpu3 + ": the PCIe link has narrowed to x8 from x16"}},
		"uncorrected":      {gputest.Mesh + "set 3 uncorrected 2", "", []string{gpu3 + ": uncorrected ECC errors: 2"}},
		"retiring":         {gputest.Mesh + "set 3 retirement_pending 1", "", []string{gpu3 + ": page retirement is pending"}},
		"remapping":        {gputest.Mesh + "set 3 remap_pending 1", "", []string{gpu3 + ": row remapping is pending"}},
		"no spare row":     {gputest.Mesh + "set 3 remap_failed 1", "", []string{gpu3 + ": row remapping has failed"}},
		"lost":             {gputest.Switch + "lost 3", "", []string{"GPU 3: does not answer: GPU is lost"}},
		"as expected":      {topology: gputest.Switch + "down 3 17\nset 3 lanes 8", expected: gputest.Switch + "down 3 17\nset 3 lanes 8"},
		"other bus ids":    {topology: "gpu 01 0.0.0.0", expected: gputest.One},
		"vanished":         {strings.Replace(gputest.PCIe, "gpu 4c 0.0.1.0", "", 1), gputest.PCIe, []string{gpu3 + " of the expected machine is missing"}},
		"driver gone":      {"driver stopped", gputest.One, []string{gpu0 + " of the expected machine is missing"}},
		"lost, expected":   {gputest.Switch + "lost 3", gputest.Switch, []string{"GPU 3: does not answer: GPU is lost"}},
		"every link down":  {unbridged, gputest.PCIe + "mesh 0 1 1", []string{gpu0 + ": link 0 is down", gpu1 + ": link 0 is down"}},
		"no ports anymore": {gputest.PCIe, gputest.PCIe + "switch 3 3 1", []string{gpu3 + ": link 0 is down"}},
	} {
		t.Run(name, func(t *testing.T) {
			options := Options{JSON: true, Check: c.expected == ""}
			if c.expected != "" {
				options.Expect = saveTopology(t, c.expected)
			}
			gputest.SetTopology(t, c.topology)
			out, err := run(options)
			var report Report
			if err := json.Unmarshal([]byte(out), &report); err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(report.Problems, c.problems) {
				t.Errorf("got %q, want %q", report.Problems, c.problems)
			}
			if rejected := err != nil; rejected != (c.problems != nil) || rejected && !strings.Contains(err.Error(), c.problems[0]) {
				t.Errorf("the verdict is %v", err)
			}
		})
	}
}

func TestCheckRejectsWhatItCannotRead(t *testing.T) {
	from := save(t, `{"format": 1, "devices": [{"uuid": "u", "ecc_errors": {"error": "timed out"}, "peers": [{}]}]}`)
	if _, err := run(Options{From: from, Check: true}); err == nil || !strings.Contains(err.Error(), "GPU 0: cannot read ECC errors: timed out") {
		t.Error(err)
	}
	loadFakes(t)
	gputest.SetTopology(t, "driver mismatched")
	if _, err := run(Options{}); err == nil || !strings.Contains(err.Error(), "different versions") {
		t.Errorf("a broken driver is not the same as none: %v", err)
	}
}

// shapes parses a picture and returns how often each element occurs, and all its text.
func shapes(tb testing.TB, svg string) (map[string]int, string) {
	tb.Helper()
	counts, text := map[string]int{}, ""
	for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return counts, text
		}
		if err != nil {
			tb.Fatalf("%v in\n%s", err, svg)
		}
		switch token := token.(type) {
		case xml.StartElement:
			counts[token.Name.Local]++
		case xml.CharData:
			text += string(token)
		}
	}
}

func TestSVG(t *testing.T) {
	loadFakes(t)
	for topology, want := range map[string]struct{ lines, circles int }{
		gputest.Mesh: {28, 8}, gputest.Switch: {8, 9}, gputest.Islands: {12, 8}, gputest.PCIe: {0, 8}, gputest.None: {0, 0},
	} {
		gputest.SetTopology(t, topology)
		if got, _ := shapes(t, mustRun(t, Options{SVG: true})); got["line"] != want.lines || got["circle"] != want.circles {
			t.Errorf("%s: got %v, want %v", topology, got, want)
		}
	}
}

func TestSVGKeepsNamesAsText(t *testing.T) {
	from := save(t, `{"format": 1, "devices": [{"name": "<script>&", "uuid": "u", "peers": [{}]}]}`)
	if counts, text := shapes(t, mustRun(t, Options{From: from, SVG: true})); counts["script"] > 0 || !strings.Contains(text, "1 x <script>&") {
		t.Errorf("%v %s", counts, text)
	}
}

const small = `{"format": 1, "library": "NVML", "devices": [
	{"index": 0, "name": "Ä", "uuid": "a", "cpus": [0, 2, 3], "links": [{"state": "up", "to_switch": true}], "peers": [{}, {"link": 0}]},
	{"index": 1, "uuid": {"error": "GPU is lost"}, "peers": [{"ancestor": 40}, {}]}]}`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := mustRun(t, Options{From: save(t, small)})
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(small)
	if err != nil {
		t.Fatal(err)
	}
	for _, variant := range []string{"\ufeff" + small, "\r\n" + strings.ReplaceAll(small, "\n", "\r\n\r\n"), powerShell} {
		if got := mustRun(t, Options{From: save(t, variant)}); got != want {
			t.Errorf("%q gives\n%s", variant, got)
		}
	}
}

func TestBadFiles(t *testing.T) {
	for content, want := range map[string]string{
		"":                             "unexpected end",
		"\tGPU0\tGPU1":                 "invalid character",
		`{"model_type": "llama"}`:      `lacks "format"`,
		`{"format": 2, "devices": []}`: "format 2",
		`{"format": 1, "devices": [{"index": 1}]}`:                         "device 0 has the index 1",
		strings.Replace(small, `"up"`, `"UP"`, 1):                          `the link state "UP" is not up`,
		`{"format": 1, "devices": [{}]}`:                                   "GPU 0 has 0 peers",
		`{"format": 1, "devices": [{"cores": "many"}]}`:                    "cores",
		`{"format": 1, "devices": [{}` + strings.Repeat(",{}", 128) + "]}": "the limit is 128",
		strings.Repeat(" ", maxReportBytes+1):                              "larger than 4 MiB",
	} {
		path := save(t, content)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.60q: got %v, want %q", content, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(small)
	f.Fuzz(func(t *testing.T, content string) {
		report, err := decode(strings.NewReader(content))
		if err != nil {
			return
		}
		report.judge(report)
		shapes(t, report.svg())
		if !strings.Contains(report.text(), "CPU:") {
			t.Error("no report")
		}
	})
}

// pynvml is an independent check on the fake NVML. This also exercises the script that is run on real GPUs.
func TestPynvmlReadsTheSame(t *testing.T) {
	python := gputest.Python(t, "ALOFT_TEST_PYNVML", "nvidia-ml-py")
	if _, err := exec.LookPath("nvidia-smi"); err == nil {
		t.Skip("the real nvidia-smi cannot run on the fake NVML: run scripts/check_topo.py itself")
	}
	t.Setenv("LD_LIBRARY_PATH", gputest.Build(t, gputest.FakeNVML))
	aloft := filepath.Join(t.TempDir(), "aloft")
	gputest.Run(t, exec.CommandContext(t.Context(), "go", "build", "-o", aloft, "../../../cmd/aloft"))
	gputest.SetTopology(t, gputest.Islands+"switch 0 1 2\ndown 2 1\nset 3 ecc_supported 0\nset 4 throttling 511\nset 5 remap_pending 1")
	if out := gputest.RunScript(t, python, "../../../scripts/check_topo.py", aloft); !strings.Contains(out, "; 0 differ") {
		t.Error(out)
	}
}

func BenchmarkEightGPUs(b *testing.B) {
	loadFakes(b)
	gputest.SetTopology(b, gputest.Switch)
	for b.Loop() {
		mustRun(b, Options{Check: true})
	}
}
