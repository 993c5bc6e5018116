package cu

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/native"
)

// NVRTC compiles CUDA C++. It needs no driver, and is safe for goroutines.
type NVRTC struct {
	Version string
	library *library
}

// OpenNVRTC finds a compiler whose code runs on a driver for cudaVersion, such as 13000.
func OpenNVRTC(cudaVersion int) (*NVRTC, error) {
	library, err := openLibrary(native.NVRTC.ForCUDA(cudaVersion / 1000))
	if err != nil {
		return nil, err
	}
	var major, minor int32
	if err := library.call("nvrtcVersion", &major, &minor); err != nil {
		return nil, err
	}
	if major == 12 && minor < 4 { // which lacks the FP8 forms of mma
		return nil, fmt.Errorf("NVRTC is %d.%d, and aloft needs 12.4 or later: %s, and put its folder first in LD_LIBRARY_PATH", major, minor, native.NVRTC.Install)
	}
	return &NVRTC{fmt.Sprintf("%d.%d", major, minor), library}, nil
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

	compileErr := keepingSignalHandlers(func() error { return n.library.call("nvrtcCompileProgram", program, len(options), options) })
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
