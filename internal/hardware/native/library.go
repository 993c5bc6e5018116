// Package native finds and opens the shared libraries that aloft uses at run time, so that the
// binary needs no cgo and starts on a machine that has none of them.
package native

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// ErrNotFound is wrapped by the error for a library of which no copy loads.
var ErrNotFound = errors.New("not found")

// A Library says how to find one shared library, and how to get it when it is missing.
type Library struct {
	Name    string // the name shown to users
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

// ForCUDA returns the library without the versions that are too new for a driver of the given CUDA major
// version. The oldest version always stays, so that the error has one to name.
func (l Library) ForCUDA(major int) Library {
	for len(l.sonames) > 1 {
		if version, _ := strconv.Atoi(filepath.Ext(l.sonames[0])[1:]); version <= major {
			break
		}
		l.sonames = l.sonames[1:]
	}
	return l
}

// Open loads the first copy of the library that it finds, and returns its dlopen handle. It looks on
// the loader's path, then in CUDA toolkits, then in NVIDIA's pip wheels. The loader counts references,
// so Open may be called again and from any goroutine.
func (l Library) Open() (handle uintptr, err error) {
	var broken error
	for _, soname := range l.sonames {
		for handle, err := range l.copies(soname) {
			if err == nil {
				return handle, nil
			}
			broken = err
		}
	}
	return 0, l.notFound(broken)
}

// OpenNewest is like Open, but loads the newest usable copy. version returns a copy's version, or the
// reason why it cannot be used. Among equal versions, the first one found wins.
func (l Library) OpenNewest(version func(handle uintptr) (int, error)) (uintptr, error) {
	var broken error
	var refusals []string
	for _, soname := range l.sonames { // an older major version is loaded only if no newer one is usable
		var newest uintptr
		var newestVersion int
		for handle, err := range l.copies(soname) {
			if err != nil {
				broken = err
				continue
			}
			found, err := version(handle)
			if err != nil {
				refusals = append(refusals, fmt.Sprintf("%v (%s)", err, Path(handle)))
			} else if newest == 0 || found > newestVersion {
				newest, newestVersion, handle = handle, found, newest
			}
			if handle != 0 {
				_ = purego.Dlclose(handle) // a copy that stays loaded only takes memory
			}
		}
		if newest != 0 {
			return newest, nil
		}
	}
	if refusals != nil {
		return 0, fmt.Errorf("%s: %s", strings.Join(slices.Compact(refusals), ", and "), l.Install)
	}
	return 0, l.notFound(broken)
}

func (l Library) notFound(broken error) error {
	if broken != nil {
		return fmt.Errorf("%s (%s) %w in a form that loads (%w): %s", l.Name, l.sonames[0], ErrNotFound, broken, l.Install)
	}
	return fmt.Errorf("%s (%s) %w: %s", l.Name, l.sonames[0], ErrNotFound, l.Install)
}

// copies loads each file with the given soname in turn, starting with the one that the loader would choose.
func (l Library) copies(soname string) iter.Seq2[uintptr, error] {
	return func(yield func(uintptr, error) bool) {
		if handle, err := l.load(soname); err == nil && !yield(handle, nil) {
			return
		}
		var seen []os.FileInfo
		for _, folder := range slices.Concat(loaderFolders(), toolkitFolders(), wheelFolders()) {
			path := filepath.Join(folder, soname)
			file, err := os.Stat(path)
			if err != nil || slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(file, other) }) {
				continue
			}
			if seen = append(seen, file); !yield(l.loadWithCompanions(path)) {
				return
			}
		}
	}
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

// Path returns the file that a library was loaded from. Like OpenNewest, it needs Linux.
func Path(handle uintptr) string {
	_, path := loadedAt(handle)
	return path
}

// linkMap is the start of the loader's struct link_map.
type linkMap struct {
	base unsafe.Pointer
	path *byte
}

func loadedAt(handle uintptr) (base unsafe.Pointer, path string) {
	const getLinkMap = 2 // RTLD_DI_LINKMAP, which cannot fail for a handle
	var dlinfo func(handle uintptr, request int32, result **linkMap) int32
	purego.RegisterLibFunc(&dlinfo, purego.RTLD_DEFAULT, "dlinfo")
	var loaded *linkMap
	dlinfo(handle, getLinkMap, &loaded)
	return loaded.base, unix.BytePtrToString(loaded.path)
}
