package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// TestTritonLoadsTheLibrary has a real Triton serve through cmd/libtriton, and compares it with aloft run.
func TestTritonLoadsTheLibrary(t *testing.T) {
	python, triton, backends := servetest.Python(t), servetest.Program(t, "tritonserver"), t.TempDir()
	t.Setenv("CGO_ENABLED", "1")
	library := filepath.Join(backends, "tensorrtllm", "libtriton_tensorrtllm.so")
	servetest.Output(t, "go", "build", "-buildvcs=false", "-buildmode=c-shared", "-o", library, "../libtriton")
	t.Setenv(beAloft, "1")
	twoRanks := filepath.Join(t.TempDir(), "engine")
	servetest.Output(t, os.Args[0], "build", tinyLlama, "--tp-size=2", "--output-dir", twoRanks)
	want := servetest.Output(t, os.Args[0], "run", twoRanks, "hello", "--raw", "--device=cpu", "--max-tokens=20", "--ignore-eos", "--json", "--log-level=error")
	servetest.Output(t, python, "testdata/triton_host.py", triton, backends, t.TempDir(), twoRanks, want)
	t.Run("aloft test", func(t *testing.T) { harnessDrivesTriton(t, triton, backends) })
}
