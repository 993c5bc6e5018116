// Package cu calls the CUDA driver, NVRTC and cuBLASLt, which it opens at run time.
package cu

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/native"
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
	explain := func(status int32) string { return fmt.Sprint("status ", status) }
	return &library{name: which.Name, handle: handle, explain: explain}, err
}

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
