package cu

import (
	"errors"
	"sync"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Stream is a queue of work on a device. Its first error sticks: later calls do nothing, and Err
// reports it.
type Stream struct {
	driver *library
	handle uintptr
	err    error

	// overlap lets a kernel start before the one before it has ended, unless fenced.
	overlap, fenced bool

	// The arguments of a launch are built once, here on the heap where they do not move.
	launchKernel uintptr
	args         []uintptr
	config       launchConfig
	attribute    launchAttribute
	params       [64]uint64
	paramList    *[64]uint64
}

type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *launchAttribute
	attributeCount uint32
}

type launchAttribute struct {
	id    uint64
	value [8]uint64
}

// NewStream returns a stream that runs independently of all others. With overlap, its kernels use
// programmatic dependent launch.
func (d *Device) NewStream(overlap bool) (*Stream, error) {
	const nonBlocking, programmaticSerialization = 1, 6
	s := &Stream{driver: d.driver, overlap: overlap}
	var err error
	if s.launchKernel, err = d.driver.symbol("cuLaunchKernelEx"); err != nil {
		return nil, err
	}
	if err := d.driver.call("cuStreamCreate", &s.handle, nonBlocking); err != nil {
		return nil, err
	}
	s.attribute = launchAttribute{programmaticSerialization, [8]uint64{1}}
	s.config = launchConfig{stream: s.handle, attributes: &s.attribute}
	s.paramList = &s.params
	s.args = []uintptr{uintptr(unsafe.Pointer(&s.config)), 0, uintptr(unsafe.Pointer(&s.paramList)), 0}
	return s, nil
}

// Err returns the stream's first error.
func (s *Stream) Err() error { return s.err }

// Fail records an error met while preparing the stream's work.
func (s *Stream) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *Stream) call(name string, args ...any) {
	if s.err == nil {
		s.err = s.driver.call(name, args...)
	}
}

// Close waits for the stream's work and destroys it.
func (s *Stream) Close() error {
	return errors.Join(s.driver.call("cuStreamSynchronize", s.handle), s.driver.call("cuStreamDestroy_v2", s.handle))
}

// Wait blocks until the stream's work is done.
func (s *Stream) Wait() error {
	s.call("cuStreamSynchronize", s.handle)
	return s.err
}

// Grid is the shape of a launch. A Y of 0 means 1.
type Grid struct{ X, Y, Threads, SharedBytes int }

// Fence makes the next kernel start only when all earlier work has ended.
func (s *Stream) Fence() { s.fenced = true }

// Launch queues a kernel that takes one struct, of which P is the twin. It allocates nothing.
func Launch[P any](s *Stream, f Function, grid Grid, params *P) {
	if s.err != nil {
		return
	}
	copy(Bytes(s.params[:])[:unsafe.Sizeof(*params)], Bytes(unsafe.Slice(params, 1)))
	s.config.grid = [3]uint32{uint32(grid.X), uint32(max(grid.Y, 1)), 1}
	s.config.block = [3]uint32{uint32(grid.Threads), 1, 1}
	s.config.sharedBytes = uint32(grid.SharedBytes)
	s.config.attributeCount = 0
	if s.overlap && !s.fenced {
		s.config.attributeCount = 1
	}
	s.fenced = false
	s.args[1] = f.handle
	status, _, _ := purego.SyscallN(s.launchKernel, s.args...)
	s.err = s.driver.check("cuLaunchKernelEx", status)
}

// Bytes returns the memory of items, which hold no Go pointers.
func Bytes[T any](items []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))), len(items)*int(unsafe.Sizeof(*new(T))))
}

// Fill queues setting bytes of device memory to value.
func (s *Stream) Fill(to Ptr, value byte, bytes int) {
	s.call("cuMemsetD8Async", to, value, bytes, s.handle)
}

// Upload queues a copy to the device. Pinned memory must stay unchanged until the copy is done;
// any other has been read when Upload returns.
func (s *Stream) Upload(to Ptr, from []byte) {
	s.call("cuMemcpyHtoDAsync_v2", to, from, len(from), s.handle)
}

// Download queues a copy from the device. Unless the memory is pinned, it waits for that and for the
// stream's work before it.
func (s *Stream) Download(to []byte, from Ptr) {
	s.call("cuMemcpyDtoHAsync_v2", to, from, len(to), s.handle)
}

// Event is a point in a stream's work.
type Event uintptr

// NewEvent returns an event for Record.
func (s *Stream) NewEvent() (e Event) {
	s.call("cuEventCreate", &e, 0)
	return e
}

// DestroyEvent undoes NewEvent, after an error too.
func (s *Stream) DestroyEvent(e Event) {
	if e != 0 {
		s.Fail(s.driver.call("cuEventDestroy_v2", e))
	}
}

// Record places e after the work queued so far.
func (s *Stream) Record(e Event) { s.call("cuEventRecord", e, s.handle) }

// After holds back the stream's further work until the device has reached e, as last recorded.
func (s *Stream) After(e Event) { s.call("cuStreamWaitEvent", s.handle, e, 0) }

// WaitFor blocks until the device has reached e.
func (s *Stream) WaitFor(e Event) { s.call("cuEventSynchronize", e) }

// Between returns the time between two events that the device has reached.
func (s *Stream) Between(start, end Event) time.Duration {
	var milliseconds float32
	s.call("cuEventElapsedTime", &milliseconds, start, end)
	return time.Duration(float64(milliseconds) * float64(time.Millisecond))
}

// Graph is recorded work that starts with one call.
type Graph uintptr

// capturing is held for reading by every capture. Waiting for a whole device, as cuBLASLt may when
// it is opened or closed, would spoil the captures of all threads.
var capturing sync.RWMutex

// Capture records, without running it, what queue puts on the stream.
func (s *Stream) Capture(queue func()) (g Graph) {
	const thisThreadOnly = 1
	capturing.RLock()
	defer capturing.RUnlock()
	if s.call("cuStreamBeginCapture_v2", s.handle, thisThreadOnly); s.err != nil {
		return 0
	}
	queue()
	var recording uintptr
	s.Fail(s.driver.call("cuStreamEndCapture", s.handle, &recording))
	s.call("cuGraphInstantiateWithFlags", &g, recording, 0)
	s.call("cuGraphDestroy", recording)
	s.call("cuGraphUpload", g, s.handle)
	return g
}

// Replay queues a graph.
func (s *Stream) Replay(g Graph) { s.call("cuGraphLaunch", g, s.handle) }

// DestroyGraph undoes Capture, after an error too.
func (s *Stream) DestroyGraph(g Graph) {
	if g != 0 {
		s.Fail(s.driver.call("cuGraphExecDestroy", g))
	}
}
