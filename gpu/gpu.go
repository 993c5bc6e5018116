// Package gpu describes a machine's GPUs, their health and the links between them, through NVIDIA's
// NVML or Moore Threads' MTML. It opens those libraries at run time, needs no cgo and creates no
// CUDA context.
//
// [Session.Read] takes a snapshot, a [Machine]. It is plain data that survives a round trip through JSON,
// so a snapshot saved on one host can be queried on another.
//
// MTML support has been checked against a simulation only.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
)

// A Library is a vendor's management library.
type Library string

// The libraries that [Open] knows.
const (
	NVML Library = "NVML"
	MTML Library = "MTML"
)

// ErrNoDriver is wrapped by the error of [Open] on a machine with no management library, or with
// one whose driver is not running.
var ErrNoDriver = errors.New("no GPU driver")

var errClosed = errors.New("the GPU session is closed")

// A vendor wraps one initialisation of a management library.
type vendor interface {
	driverVersion() Reading[string]
	count() Reading[int]
	handle(index int) (handle, error)
	device(h handle) Device
	peer(from *Device, a, b handle) Peer
	close() error
}

var vendors = map[Library]func() (vendor, error){NVML: openNVML, MTML: openMTML}

// calls serialises all use of the libraries, since MTML does not promise to be thread-safe.
var calls sync.Mutex

// A Session holds a management library open. Sessions nest and may be closed in any order, and each
// is safe for concurrent use.
type Session struct {
	library Library
	vendor  vendor // nil once closed
}

// Open starts a session with the first of the libraries that has a running driver. Given none, it
// tries NVML and then MTML.
func Open(libraries ...Library) (*Session, error) {
	if len(libraries) == 0 {
		libraries = []Library{NVML, MTML}
	}
	calls.Lock()
	defer calls.Unlock()

	absent := ErrNoDriver
	for _, library := range libraries {
		open, known := vendors[library]
		if !known {
			return nil, fmt.Errorf("unknown GPU management library %q", library)
		}
		v, err := open()
		if err == nil {
			return &Session{library, v}, nil
		}
		if !meansNoDriver(err) {
			return nil, err
		}
		absent = fmt.Errorf("%w; %w", absent, err)
	}
	return nil, absent
}

// Close ends the session. Snapshots stay valid, and closing again does nothing.
func (s *Session) Close() error {
	calls.Lock()
	defer calls.Unlock()
	if s.vendor == nil {
		return nil
	}
	v := s.vendor
	s.vendor = nil
	return v.close()
}

// Read takes a snapshot of every GPU, ignoring CUDA_VISIBLE_DEVICES. It fails only when the GPUs cannot be
// counted. Any other failure is stored in the [Reading] that it affects.
func (s *Session) Read() (*Machine, error) {
	calls.Lock()
	defer calls.Unlock()
	if s.vendor == nil {
		return nil, errClosed
	}
	count, err := s.vendor.count().Get()
	if err != nil {
		return nil, fmt.Errorf("counting GPUs with %s: %w", s.library, err)
	}

	devices := make([]Device, count)
	handles := make([]Reading[handle], count)
	for i := range devices {
		h, err := s.vendor.handle(i)
		if handles[i] = reading(h, err); err == nil {
			devices[i] = s.vendor.device(h)
		} else {
			devices[i].UUID = failed[string](err)
		}
		devices[i].Index = i
	}
	for a := range devices {
		devices[a].Peers = make([]Peer, count)
		for b := range devices {
			if a != b {
				devices[a].Peers[b] = s.peer(&devices[a], handles[a], handles[b])
			}
		}
	}
	return &Machine{Library: s.library, DriverVersion: s.vendor.driverVersion(), Devices: devices}, nil
}

func (s *Session) peer(from *Device, a, b Reading[handle]) Peer {
	if err := cmp.Or(a.err, b.err); !a.known || !b.known {
		status := failed[P2PStatus](err)
		return Peer{Ancestor: failed[Level](err), Read: status, Write: status, Link: status}
	}
	return s.vendor.peer(from, a.value, b.value)
}
