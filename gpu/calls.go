package gpu

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/hardware/native"
)

// A handle is a library's opaque pointer.
type handle uintptr

// Failures that both libraries can report, or that the readers act on.
const (
	errDriverNotLoaded = readingError("the driver is not loaded")
	errInvalidArgument = readingError("invalid argument")
	errNotFound        = readingError("not found")
	errTimeout         = readingError("timed out")
	errVersionMismatch = readingError("the driver and the library are of different versions")
	errUnknown         = readingError("unknown error")
)

func meansNoDriver(err error) bool {
	return errors.Is(err, native.ErrNotFound) || errors.Is(err, errDriverNotLoaded)
}

// An api is a loaded library whose functions return a status and write results through pointers.
type api struct {
	library uintptr
	errors  map[uint32]error // by status
}

// start loads a library and calls the function that initialises it.
func start(library native.Library, statuses map[uint32]error, initialise string, args ...any) (api, error) {
	loaded, err := library.Open()
	if err != nil {
		return api{}, err
	}
	c := api{loaded, statuses}
	if err := c.call(initialise, args...); err != nil {
		return api{}, errors.Join(fmt.Errorf("starting %s: %w", library.Name, err), purego.Dlclose(loaded))
	}
	return c, nil
}

// stop undoes start.
func (c api) stop(shutdown string, args ...any) error {
	return errors.Join(c.call(shutdown, args...), purego.Dlclose(c.library))
}

// call calls a function with integers and pointers. One that an older library lacks is not supported.
func (c api) call(name string, args ...any) error {
	function, err := purego.Dlsym(c.library, name)
	if err != nil {
		return ErrNotSupported
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		switch v := reflect.ValueOf(arg); {
		case v.CanInt():
			words[i] = uintptr(v.Int())
		case v.CanUint():
			words[i] = uintptr(v.Uint())
		default:
			pinner.Pin(arg)
			words[i] = v.Pointer()
		}
	}
	result, _, _ := purego.SyscallN(function, words...)
	status := uint32(result)
	if status == 0 {
		return nil
	}
	if err, named := c.errors[status]; named {
		return err
	}
	return readingError(fmt.Sprintf("%s returned error %d", name, status))
}

// get calls a function whose last parameter points to its result.
func get[T any](c api, name string, args ...any) Reading[T] {
	var result T
	err := c.call(name, append(args, &result)...)
	return reading(result, err)
}

func (c api) number(name string, args ...any) Reading[int] {
	return convert(get[int32](c, name, args...), func(n int32) int { return int(n) })
}

func isSet(flag int) bool { return flag != 0 }

// text calls a function whose last parameters are a buffer and its length.
func (c api) text(name string, args ...any) Reading[string] {
	var buffer [96]byte
	err := c.call(name, append(args, &buffer, len(buffer))...)
	return reading(cString(buffer[:]), err)
}

// bitSet calls a function of (device, word count, words, rest...) and returns the indexes of the bits that it sets.
func (c api) bitSet(name string, device handle, rest ...any) Reading[[]int] {
	var words [64]uint64
	err := c.call(name, append([]any{device, len(words), &words}, rest...)...)
	bits := []int{}
	for bit := range 64 * len(words) {
		if words[bit/64]>>(bit%64)&1 != 0 {
			bits = append(bits, bit)
		}
	}
	return reading(bits, err)
}

// eccEnabled calls a function of (owner, current mode, mode after a reset).
func (c api) eccEnabled(name string, owner handle) Reading[bool] {
	var current, pending uint32
	err := c.call(name, owner, &current, &pending)
	return reading(current != 0, err)
}

func cString(buffer []byte) string {
	text, _, _ := strings.Cut(string(buffer), "\x00")
	return text
}
