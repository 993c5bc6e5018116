package cu

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/hardware/native"
)

// NVRTC compiles CUDA C++. It needs no driver, and is safe for goroutines.
type NVRTC struct {
	Version string
	library *library
}

// OpenNVRTC finds the newest compiler whose code runs on a driver for cudaVersion, such as 13000, and
// that knows a compute capability, such as 90.
func OpenNVRTC(cudaVersion, capability int) (*NVRTC, error) {
	library, err := openNewest(native.NVRTC, cudaVersion, func(l *library) (int, error) { return checkNVRTC(l, capability) })
	if err != nil {
		return nil, err
	}
	// Up to CUDA 13.0 at least, NVRTC's first compile installs handlers for SIGINT and SIGTERM that end
	// the process, and then puts Go's back without SA_ONSTACK, so that a later signal crashes it.
	if err := native.KeepSignalHandlers(library.handle); err != nil {
		return nil, err
	}
	version, err := checkNVRTC(library, capability)
	return &NVRTC{VersionText(version), library}, err
}

// checkNVRTC returns the version of a compiler that can build the kernels.
func checkNVRTC(l *library, capability int) (version int, err error) {
	var major, minor, count int32
	if err := l.call("nvrtcVersion", &major, &minor); err != nil {
		return 0, err
	}
	if version = int(1000*major + 10*minor); version < 12040 { // which lacks the FP8 forms of mma
		return 0, fmt.Errorf("NVRTC is %s, and aloft needs 12.4 or later", VersionText(version))
	}
	if l.call("nvrtcGetNumSupportedArchs", &count) == nil {
		known := make([]int32, count)
		if l.call("nvrtcGetSupportedArchs", known) == nil && !slices.Contains(known, int32(capability)) {
			return 0, fmt.Errorf("NVRTC is %s, which cannot compile for this GPU's sm_%d", VersionText(version), capability)
		}
	}
	return version, nil
}

// Compile returns the CUBIN of source, which may include the given files, and the compiler's log.
func (n *NVRTC) Compile(source string, files map[string]string, options []string) (cubin []byte, log string, err error) {
	names := slices.Sorted(maps.Keys(files))
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = files[name]
	}
	var program uintptr
	err = n.library.call("nvrtcCreateProgram", &program, source, 0, len(names), texts, names)
	if err != nil {
		return nil, "", err
	}
	defer func() {
		err = errors.Join(err, n.library.call("nvrtcDestroyProgram", &program))
	}()

	compileErr := n.library.call("nvrtcCompileProgram", program, len(options), options)
	logBytes, err := n.result(program, "ProgramLog")
	log = strings.TrimSpace(unix.ByteSliceToString(logBytes))
	if err := errors.Join(compileErr, err); err != nil {
		return nil, log, fmt.Errorf("%w\n%s", err, log)
	}
	cubin, err = n.result(program, "CUBIN")
	return cubin, log, err
}

func (n *NVRTC) result(program uintptr, name string) ([]byte, error) {
	var size uint64
	if err := n.library.call("nvrtcGet"+name+"Size", program, &size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	return data, n.library.call("nvrtcGet"+name, program, data)
}
