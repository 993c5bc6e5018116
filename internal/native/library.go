// Package native finds and opens the shared libraries that aloft uses at run time, so that the
// binary needs no cgo and starts on a machine that has none of them.
package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/ebitengine/purego"
)

// ErrNotFound is wrapped by every error of [Library.Open].
var ErrNotFound = errors.New("not found")

// A Library says how to find one shared library, and how to get it when it is missing.
type Library struct {
	Name    string // as a person calls it
	Install string // what to do when it is missing

	sonames   []string // in order of preference
	companion string   // glob of a neighbour that the library itself opens by bare name
	global    bool     // its plug-ins expect its symbols in the global scope
}

// The libraries that aloft can use.
var (
	Driver = Library{
		Name:    "CUDA driver",
		Install: "install the NVIDIA driver, or start the container with --gpus all",
		sonames: []string{"libcuda.so.1"},
	}
	NVRTC = Library{
		Name:      "NVRTC",
		Install:   "install the CUDA toolkit, or run `pip install nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 for a driver below 580)",
		sonames:   []string{"libnvrtc.so.13", "libnvrtc.so.12"},
		companion: "libnvrtc-builtins.so.*",
	}
	CuBLASLt = Library{
		Name:    "cuBLASLt",
		Install: "install the CUDA toolkit, or run `pip install nvidia-cublas` (nvidia-cublas-cu12 for a driver below 580)",
		sonames: []string{"libcublasLt.so.13", "libcublasLt.so.12"},
	}
	NVML = Library{
		Name:    "NVML",
		Install: "install the NVIDIA driver, or start the container with --gpus all",
		sonames: []string{"libnvidia-ml.so.1"},
	}
	MTML = Library{
		Name:    "MTML",
		Install: "install the Moore Threads driver",
		sonames: []string{"libmtml.so"},
	}
	NCCL = Library{
		Name:    "NCCL",
		Install: "install libnccl2, or run `pip install nvidia-nccl-cu13` (nvidia-nccl-cu12 for a driver below 580)",
		sonames: []string{"libnccl.so.2"},
	}
	OpenMPI = Library{
		Name:    "Open MPI",
		Install: "install it, for example with `apt install openmpi-bin`, to run across machines",
		sonames: []string{"libmpi.so.40", "libmpi.40.dylib"},
		global:  true,
	}
	MPICH = Library{
		Name:    "MPICH",
		Install: "install it, for example with `apt install mpich`, if you prefer it to Open MPI",
		sonames: []string{"libmpich.so.12", "libmpi.so.12", "libmpi.12.dylib"},
		global:  true,
	}
)

// ForCUDA returns a CUDA library without the versions that a driver for the given major version
// cannot run. The oldest stays, so that the error names it.
func (l Library) ForCUDA(major int) Library {
	for len(l.sonames) > 1 {
		if version, _ := strconv.Atoi(filepath.Ext(l.sonames[0])[1:]); version <= major {
			break
		}
		l.sonames = l.sonames[1:]
	}
	return l
}

// Open loads the library and returns its dlopen handle. It looks on the loader's path, then in CUDA
// toolkits, then in NVIDIA's pip wheels. The loader counts references, so Open may be called again
// and from any goroutine.
func (l Library) Open() (handle uintptr, err error) {
	for _, soname := range l.sonames {
		if handle, err := l.load(soname); err == nil {
			return handle, nil
		}
	}
	return l.openIn(append(toolkitFolders(), wheelFolders()...))
}

func (l Library) openIn(folders []string) (uintptr, error) {
	var broken string
	for _, folder := range folders {
		for _, soname := range l.sonames {
			path := filepath.Join(folder, soname)
			if _, err := os.Stat(path); err != nil {
				continue
			}
			handle, err := l.loadWithCompanions(path)
			if err == nil {
				return handle, nil
			}
			broken = fmt.Sprintf(" in a form that loads (%v)", err)
		}
	}
	return 0, fmt.Errorf("%s (%s) %w%s: %s", l.Name, l.sonames[0], ErrNotFound, broken, l.Install)
}

// loadWithCompanions loads the companions first: the loader answers a later dlopen of a bare name
// from what is already loaded, and would not otherwise look in this folder.
func (l Library) loadWithCompanions(path string) (uintptr, error) {
	if l.companion != "" {
		for _, companion := range glob(filepath.Dir(path), l.companion) {
			if _, err := l.load(companion); err != nil {
				return 0, err
			}
		}
	}
	return l.load(path)
}

func (l Library) load(path string) (uintptr, error) {
	scope := purego.RTLD_LOCAL
	if l.global {
		scope = purego.RTLD_GLOBAL
	}
	return purego.Dlopen(path, purego.RTLD_LAZY|scope)
}
