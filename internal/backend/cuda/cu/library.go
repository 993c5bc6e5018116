// Package cu calls the CUDA driver, NVRTC and cuBLASLt, which it opens at run time.
package cu

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/hardware/native"
)

// library is a shared library whose functions return 0 for success.
type library struct {
	name    string
	handle  uintptr
	symbols sync.Map // by name
	explain func(status int32) string
}

func openLibrary(which native.Library) (*library, error) {
	handle, err := which.Open()
	return newLibrary(which, handle), err
}

// openNewest opens the newest copy of a library that a driver can run, among those that version accepts.
func openNewest(which native.Library, cudaVersion int, version func(*library) (int, error)) (*library, error) {
	handle, err := which.ForCUDA(cudaVersion / 1000).OpenNewest(func(handle uintptr) (int, error) { return version(newLibrary(which, handle)) })
	return newLibrary(which, handle), err
}

func newLibrary(which native.Library, handle uintptr) *library {
	return &library{name: which.Name, handle: handle, explain: func(status int32) string { return fmt.Sprint("status ", status) }}
}

// checkBuild refuses a library that was built with a version of CUDA, such as 12060, that the driver
// cannot run or that has no code for the GPU.
func (d *Device) checkBuild(l *library, built int) error {
	const blackwell, firstForBlackwell = 100, 12080
	switch {
	case built/1000 > d.CUDAVersion/1000:
		return fmt.Errorf("%s is for CUDA %s, and the driver for %s", l.name, VersionText(built), VersionText(d.CUDAVersion))
	case d.Capability >= blackwell && built < firstForBlackwell:
		return fmt.Errorf("%s is for CUDA %s, and sm_%d needs %s or later", l.name, VersionText(built), d.Capability, VersionText(firstForBlackwell))
	}
	return nil
}

// VersionText writes a version of CUDA, such as 12060, as 12.6.
func VersionText(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

// Error is a failed call.
type Error struct {
	Function, Reason string
	Status           int32
}

func (e *Error) Error() string { return e.Function + ": " + e.Reason }

func (l *library) symbol(name string) (uintptr, error) {
	if address, ok := l.symbols.Load(name); ok {
		return address.(uintptr), nil
	}
	address, err := purego.Dlsym(l.handle, name)
	if err != nil {
		return 0, fmt.Errorf("the %s library is too old: it lacks %s", l.name, name)
	}
	l.symbols.Store(name, address)
	return address, nil
}

// call runs a function. Its arguments are integers, pointers, slices, strings and lists of strings.
func (l *library) call(name string, args ...any) error {
	address, err := l.symbol(name)
	if err != nil {
		return err
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		words[i] = word(&pinner, arg)
	}
	status, _, _ := purego.SyscallN(address, words...)
	return l.check(name, status)
}

// text runs a function that returns a string. It is empty if the library lacks the function.
func (l *library) text(name string, arg int32) string {
	address, err := l.symbol(name)
	if err != nil {
		return ""
	}
	var function func(uintptr) string
	purego.RegisterFunc(&function, address)
	return function(uintptr(arg))
}

// word returns arg as C takes it. What it points to stays in place while pinner holds it.
func word(pinner *runtime.Pinner, arg any) uintptr {
	switch arg := arg.(type) {
	case string:
		return word(pinner, append([]byte(arg), 0))
	case []string:
		words := make([]uintptr, len(arg))
		for i, text := range arg {
			words[i] = word(pinner, text)
		}
		return word(pinner, words)
	}
	switch value := reflect.ValueOf(arg); {
	case value.CanInt():
		return uintptr(value.Int())
	case value.CanUint():
		return uintptr(value.Uint())
	default:
		pinner.Pin(value.UnsafePointer())
		return value.Pointer()
	}
}

func (l *library) check(name string, status uintptr) error {
	if int32(status) == 0 {
		return nil
	}
	return &Error{name, l.explain(int32(status)), int32(status)}
}
