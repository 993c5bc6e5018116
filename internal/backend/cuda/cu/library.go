// Package cu calls the CUDA driver, NVRTC and cuBLASLt, which it opens at run time.
package cu

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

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

// call runs a function. The directive keeps Go memory in place when its address is converted in
// the argument list itself.
//
//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) error {
	address, err := l.symbol(name)
	if err != nil {
		return err
	}
	status, _, _ := purego.SyscallN(address, args...)
	return l.check(name, status)
}

func (l *library) check(name string, status uintptr) error {
	if int32(status) == 0 {
		return nil
	}
	return &Error{name, l.explain(int32(status)), int32(status)}
}

// cStrings returns C copies of texts, which stay in place while pinner holds them.
func cStrings(pinner *runtime.Pinner, texts ...string) []*byte {
	pointers := make([]*byte, len(texts))
	for i, text := range texts {
		pointers[i] = unsafe.StringData(text + "\x00")
		pinner.Pin(pointers[i])
	}
	return pointers
}
