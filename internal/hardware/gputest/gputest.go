// Package gputest gives tests a machine with GPUs: fake NVML and MTML libraries, compiled from C and
// driven by a topology file whose lines fake/machine.h describes. Tests that use it cannot be parallel.
package gputest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
)

// Topologies. Append lines to one to break it, as in Mesh + "lost 5".
const (
	None = ""
	One  = "gpu 2a 0.0.0.0\n"
	// PCIe has no links. From GPU 0, GPU 1 is PIX, 2 is PXB, 3 is PHB, 4 is NODE and the rest SYS.
	PCIe = One + `gpu 2b 0.0.0.0
		gpu 3a 0.0.0.1
		gpu 4c 0.0.1.0
		gpu 5d 0.1.0.0
		gpu 9a 1.0.0.0
		gpu ab 1.0.0.0
		gpu db 1.1.0.0
	`
	Mesh    = PCIe + "mesh 0 7 2\n"
	Switch  = PCIe + "switch 0 7 18\n"
	Islands = PCIe + "mesh 0 3 4\nmesh 4 7 4\n"
)

// A Library is C source to build as a shared library.
type Library struct{ folder, source, soname string }

// The libraries that a test can load.
var (
	FakeNVML = Library{"internal/hardware/gputest/fake", "nvml.c", "libnvidia-ml.so.1"}
	FakeMTML = Library{"internal/hardware/gputest/fake", "mtml.c", "libmtml.so"}
	Compat   = Library{"compat/nvml", "nvml.c", "libnvidia-ml.so.1"} // needs an MTML
)

// SetTopology sets the machine that the fakes describe. They read it when next initialised with no session open.
func SetTopology(tb testing.TB, topology string) {
	path := filepath.Join(tb.TempDir(), "topology")
	if err := os.WriteFile(path, []byte(topology), 0o600); err != nil {
		tb.Fatal(err)
	}
	tb.Setenv("ALOFT_FAKE_GPUS", path)
}

// ClockSettings lists the clocks that any process has set since SetTopology, each as GPU:CORE/MEMORY.
func ClockSettings() []string {
	record, _ := os.ReadFile(os.Getenv("ALOFT_FAKE_GPUS") + ".clocks") // absent until the first
	return strings.Fields(string(record))
}

// Build compiles a library into a copy of its source folder, and returns that folder.
func Build(tb testing.TB, library Library) string {
	tb.Helper()
	NeedCompiler(tb)
	root := strings.TrimSpace(Run(tb, exec.Command("go", "list", "-m", "-f", "{{.Dir}}")))
	folder := tb.TempDir()
	// Reading the sources here also tells the test cache about them.
	if err := os.CopyFS(folder, os.DirFS(filepath.Join(root, library.folder))); err != nil {
		tb.Fatal(err)
	}
	cc := exec.Command("cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror",
		"-Wl,-soname,"+library.soname, "-o", library.soname, library.source, "-ldl", "-pthread")
	cc.Dir = folder
	Run(tb, cc)
	return folder
}

// Load builds libraries and keeps them loaded until the test ends. The loader resolves a name to a library
// that is already loaded, so they replace any real ones.
func Load(tb testing.TB, libraries ...Library) {
	tb.Helper()
	for _, library := range libraries {
		handle, err := purego.Dlopen(filepath.Join(Build(tb, library), library.soname), purego.RTLD_NOW|purego.RTLD_LOCAL)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() {
			if err := purego.Dlclose(handle); err != nil {
				tb.Error(err)
			}
		})
	}
}

// NeedCompiler ends the test unless it can build shared libraries for Linux.
func NeedCompiler(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS != "linux" {
		tb.Skip("needs Linux")
	}
	if _, err := exec.LookPath("cc"); err != nil {
		Lacking(tb, "a C compiler named cc")
	}
}

// Python returns the interpreter that an environment variable names, which should have the given package.
func Python(tb testing.TB, variable, withPackage string) string {
	tb.Helper()
	python := os.Getenv(variable)
	if python == "" {
		Lacking(tb, variable+" set to a Python that has "+withPackage)
	}
	return python
}

// RunScript runs a Python script that must succeed, and returns its standard output.
func RunScript(tb testing.TB, python, script string, args ...string) string {
	tb.Helper()
	if _, err := os.Stat(script); err != nil { // which also tells the test cache about it
		tb.Fatal(err)
	}
	return Run(tb, exec.CommandContext(tb.Context(), python, append([]string{script}, args...)...))
}

// Run runs a command that must succeed, and returns its standard output.
func Run(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

// NoGPU skips a test that needs a real GPU, or fails it if ALOFT_REQUIRE_GPU is set.
func NoGPU(tb testing.TB, cause error) {
	tb.Helper()
	if os.Getenv("ALOFT_REQUIRE_GPU") != "" {
		tb.Fatal(cause)
	}
	tb.Skip(cause)
}

// Lacking skips a test whose prerequisite is missing, or fails it if ALOFT_REQUIRE_GPU_FAKES is set.
func Lacking(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("ALOFT_REQUIRE_GPU_FAKES") != "" {
		tb.Fatal("needs", what)
	}
	tb.Skip("needs", what)
}
