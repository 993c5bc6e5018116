package native

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/hardware/gputest"
)

// isolate hides the machine's own toolkits and environments.
func isolate(t *testing.T) {
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME"} {
		t.Setenv(variable, "")
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700)); err != nil {
		t.Fatal(err)
	}
}

// compile builds a library whose function answer returns the value of a C expression.
func compile(t *testing.T, path, expression string) {
	t.Helper()
	gputest.NeedCompiler(t)
	write(t, path+".c", "#include <dlfcn.h>\nint answer(void) { return "+expression+"; }")
	gputest.Run(t, exec.Command("cc", "-shared", "-fPIC", "-Wl,-soname,"+filepath.Base(path), "-o", path, path+".c", "-ldl"))
	if err := os.Remove(path + ".c"); err != nil {
		t.Fatal(err)
	}
}

func answer(t *testing.T, library Library) int {
	t.Helper()
	handle, err := library.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = purego.Dlclose(handle) }()
	var answer func() int32
	purego.RegisterLibFunc(&answer, handle, "answer")
	return int(answer())
}

var probe = Library{Name: "Probe", Install: "make one", sonames: []string{"libprobe.so.13", "libprobe.so.12"}, companion: "libprobe-builtins.so.*"}

func TestOpenLooksInToolkitsAndWheels(t *testing.T) {
	const wheel = "lib/python3.12/site-packages/nvidia/cu13/lib"
	for _, c := range []struct{ variable, value, folder string }{
		{"CUDA_HOME", ".", "lib64"},
		{"CUDA_PATH", ".", "lib"},
		{"VIRTUAL_ENV", ".", wheel},
		{"CONDA_PREFIX", ".", wheel},
		{"HOME", ".", ".local/" + wheel},
		{"PATH", "bin", wheel},
		{"PATH", "bin", "local/lib/python3.11/dist-packages/nvidia/cuda_nvrtc/lib"},
	} {
		t.Run(c.variable, func(t *testing.T) {
			isolate(t)
			root := filepath.Join(t.TempDir(), "my [env]")
			write(t, filepath.Join(root, "bin/python3"), "never run")
			compile(t, filepath.Join(root, c.folder, "libprobe.so.12"), "12")
			t.Setenv(c.variable, filepath.Join(root, c.value))
			if got := answer(t, probe); got != 12 {
				t.Errorf("got %d", got)
			}
		})
	}
}

func TestOpenPrefersTheNewestAndLoadsItsCompanion(t *testing.T) {
	isolate(t)
	root := t.TempDir()
	t.Setenv("CUDA_HOME", root)
	compile(t, filepath.Join(root, "lib64/libprobe.so.12"), "12")
	compile(t, filepath.Join(root, "lib64/libprobe.so.13"), `dlopen("libprobe-builtins.so.13.0", RTLD_NOW) ? 13 : -1`)
	compile(t, filepath.Join(root, "lib64/libprobe-builtins.so.13.0"), "0")
	if got := answer(t, probe); got != 13 {
		t.Errorf("got %d, want 13 (-1: it could not open its companion)", got)
	}
	for major, want := range map[int]int{11: 12, 12: 12, 13: 13, 14: 13} {
		if got := answer(t, probe.ForCUDA(major)); got != want {
			t.Errorf("a driver for CUDA %d got version %d, want %d", major, got, want)
		}
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	isolate(t)
	_, err := probe.Open()
	if !errors.Is(err, ErrNotFound) || err.Error() != "Probe (libprobe.so.13) not found: make one" {
		t.Errorf("when absent: %v", err)
	}

	root := t.TempDir()
	t.Setenv("CUDA_HOME", root)
	broken := filepath.Join(root, "lib64/libprobe.so.13")
	write(t, broken, "half a download")
	if _, err = probe.Open(); !errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), broken) {
		t.Errorf("when broken: %v", err)
	}
}

func TestKeepSignalHandlers(t *testing.T) {
	gputest.NeedCompiler(t)
	// The library reports whether it could ignore a signal in either way, and puts everything back.
	const source = `#include <signal.h>
int answer(void) {
	struct sigaction old = {0}, now = {0};
	sigaction(SIGUSR2, 0, &old);
	signal(SIGUSR2, SIG_IGN);
	int taken = signal(SIGUSR2, SIG_IGN) == SIG_IGN;
	sigaction(SIGUSR2, &old, &now);
	return taken + (now.sa_handler == SIG_IGN);
}`
	for _, linking := range []string{"-Wl,-z,lazy", "-Wl,-z,now,-z,relro", "-fno-plt"} {
		path := filepath.Join(t.TempDir(), "library")
		write(t, path+".c", source)
		gputest.Run(t, exec.Command("cc", "-shared", "-fPIC", linking, "-o", path, path+".c"))
		handle, err := probe.load(path)
		if err != nil {
			t.Fatal(err)
		}
		var answer func() int32
		purego.RegisterLibFunc(&answer, handle, "answer")
		before, err := answer(), KeepSignalHandlers(handle)
		if after := answer(); err != nil || before != 2 || after != 0 {
			t.Errorf("%s: %d calls had an effect before and %d after: %v", linking, before, after, err)
		}
	}
}
