package cu

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/hardware/native"
)

// Ptr is an address that kernels can use.
type Ptr uint64

// Add returns the address so many bytes further.
func (p Ptr) Add(bytes int) Ptr { return p + Ptr(bytes) }

// Device is a GPU and its primary context. All that is made from it must be used inside Do.
type Device struct {
	Name string
	// Capability is the compute capability, such as 90.
	Capability int
	// CUDAVersion is the newest that the driver supports, such as 13000.
	CUDAVersion     int
	Multiprocessors int
	// SharedBytes is the most shared memory that a block can have.
	SharedBytes int

	driver  *library
	handle  int32
	context uintptr
}

// Statuses of the driver.
const (
	statusOutOfMemory = 2
	statusStubLibrary = 34
	statusNoDevice    = 100
)

// ErrNoDevice means that the machine has no CUDA driver, or no visible GPU.
var ErrNoDevice = errors.New("no CUDA device")

// IsOutOfMemory reports whether err is a failed allocation.
func IsOutOfMemory(err error) bool { return hasStatus(err, statusOutOfMemory) }

func hasStatus(err error, status int32) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Status == status
}

func openDriver() (*library, error) {
	driver, err := openLibrary(native.Driver)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	driver.explain = func(status int32) string {
		var text *byte
		if address, err := driver.symbol("cuGetErrorString"); err == nil {
			purego.SyscallN(address, uintptr(status), uintptr(unsafe.Pointer(&text)))
		}
		return fmt.Sprintf("%s (status %d)", unix.BytePtrToString(text), status)
	}
	err = driver.call("cuInit", 0)
	if hasStatus(err, statusNoDevice) || hasStatus(err, statusStubLibrary) {
		return nil, fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	return driver, err
}

// Open returns the visible GPU with the given number.
func Open(ordinal int) (*Device, error) {
	driver, err := openDriver()
	if err != nil {
		return nil, err
	}
	d := &Device{driver: driver}
	if err := driver.call("cuDeviceGet", &d.handle, ordinal); err != nil {
		return nil, fmt.Errorf("GPU %d: %w", ordinal, err)
	}
	attribute := func(id uintptr) int {
		var value int32
		err = errors.Join(err, driver.call("cuDeviceGetAttribute", &value, id, d.handle))
		return int(value)
	}
	const multiprocessorCount, capabilityMajor, capabilityMinor, sharedMemoryOptIn = 16, 75, 76, 97
	d.Capability = 10*attribute(capabilityMajor) + attribute(capabilityMinor)
	d.Multiprocessors, d.SharedBytes = attribute(multiprocessorCount), attribute(sharedMemoryOptIn)

	var name [256]byte
	var version int32
	err = errors.Join(err,
		driver.call("cuDeviceGetName", &name, len(name), d.handle),
		driver.call("cuDriverGetVersion", &version))
	if err != nil {
		return nil, err
	}
	d.Name, d.CUDAVersion = unix.ByteSliceToString(name[:]), int(version)
	return d, driver.call("cuDevicePrimaryCtxRetain", &d.context, d.handle)
}

// Close gives up the context.
func (d *Device) Close() error {
	return d.driver.call("cuDevicePrimaryCtxRelease_v2", d.handle)
}

// Do runs work with the GPU's context current, which is a property of the thread.
func (d *Device) Do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.driver.call("cuCtxSetCurrent", d.context); err != nil {
		return err
	}
	return work()
}

// Memory returns the free and the total bytes.
func (d *Device) Memory() (free, total int64, err error) {
	err = d.driver.call("cuMemGetInfo_v2", &free, &total)
	return free, total, err
}

// Alloc takes device memory.
func (d *Device) Alloc(bytes int) (p Ptr, err error) {
	err = d.driver.call("cuMemAlloc_v2", &p, bytes)
	return p, err
}

// Free gives back what Alloc took. It accepts 0.
func (d *Device) Free(p Ptr) error { return d.driver.call("cuMemFree_v2", p) }

// Pinned is host memory that kernels and copies can reach.
type Pinned []byte

// Ptr is the memory's address for kernels.
func (p Pinned) Ptr() Ptr { return Ptr(uintptr(unsafe.Pointer(unsafe.SliceData(p)))) }

// Pin takes pinned memory.
func (d *Device) Pin(bytes int) (Pinned, error) {
	const deviceMap = 2
	var start *byte
	if err := d.driver.call("cuMemHostAlloc", &start, bytes, deviceMap); err != nil {
		return nil, fmt.Errorf("pinning %d bytes of host memory: %w", bytes, err)
	}
	return unsafe.Slice(start, bytes), nil
}

// Unpin gives back what Pin took. It accepts nil.
func (d *Device) Unpin(p Pinned) error {
	if p == nil {
		return nil
	}
	return d.driver.call("cuMemFreeHost", p.Ptr())
}

// Function is a loaded kernel.
type Function struct{ module, handle uintptr }

// Load loads the kernel called entry from a CUBIN, for launches with up to sharedBytes of dynamic
// shared memory.
func (d *Device) Load(cubin []byte, entry string, sharedBytes int) (f Function, err error) {
	if err := d.driver.call("cuModuleLoadData", &f.module, cubin); err != nil {
		return f, err
	}
	if err := d.driver.call("cuModuleGetFunction", &f.handle, f.module, entry); err != nil {
		return f, err
	}
	// Kernels can share a multiprocessor only while they agree on its split of L1 and shared memory.
	const maxDynamicShared, preferredCarveout, allShared = 8, 9, 100
	return f, errors.Join(
		d.driver.call("cuFuncSetAttribute", f.handle, maxDynamicShared, sharedBytes),
		d.driver.call("cuFuncSetAttribute", f.handle, preferredCarveout, allShared))
}

// Unload undoes Load.
func (d *Device) Unload(f Function) error { return d.driver.call("cuModuleUnload", f.module) }
