package cu

import (
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/hardware/native"
	"github.com/aloft/aloft/internal/op"
)

// NCCL is the library of collectives between GPUs.
type NCCL struct{ library *library }

// NCCLID lets ranks find each other.
type NCCLID struct{ Words [16]uint64 }

// Communicator is one rank's place among others. It belongs to the GPU that was current when it was made.
type Communicator struct {
	library *library
	handle  uintptr
	aborted atomic.Bool
}

// OpenNCCL loads the first copy that suits the driver and the GPU. It does not look for the newest,
// since a cluster's own copy, on the loader's path, is the one that is tuned for its network.
func (d *Device) OpenNCCL() (NCCL, error) {
	l, err := openNewest(native.NCCL, d.CUDAVersion, func(l *library) (int, error) {
		if _, err := l.symbol("ncclCommSplit"); err != nil {
			return 0, errors.New("NCCL is older than 2.18")
		}
		if built, known := ncclCUDAVersion(native.Path(l.handle)); known {
			return 0, d.checkBuild(l, built)
		}
		return 0, nil
	})
	if err != nil {
		return NCCL{}, err
	}
	l.explain = func(status int32) string {
		const systemError = 2
		text := fmt.Sprintf("%s (status %d)", l.text("ncclGetErrorString", status), status)
		if cause := strings.TrimSpace(l.text("ncclGetLastError", 0)); cause != "" {
			text += ": " + cause
		}
		if status == systemError {
			text += sharedMemoryAdvice()
		}
		return text
	}
	return NCCL{l}, nil
}

var ncclBanner = regexp.MustCompile(`NCCL version [\d.]+\w*\+cuda(\d+)\.(\d+)`)

// ncclCUDAVersion returns the version of CUDA that a library was built with. NCCL has one file name for
// all of them and no call that tells, so this reads the banner that NCCL_DEBUG=VERSION prints.
func ncclCUDAVersion(path string) (version int, known bool) {
	file, err := elf.Open(path)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	var constants []byte
	if section := file.Section(".rodata"); section != nil {
		constants, _ = section.Data() // a failure leaves the version unknown
	}
	match := ncclBanner.FindSubmatch(constants)
	if match == nil {
		return 0, false
	}
	major, _ := strconv.Atoi(string(match[1]))
	minor, _ := strconv.Atoi(string(match[2]))
	return 1000*major + 10*minor, true
}

// sharedMemoryAdvice names the usual cause of NCCL's system errors, if it applies: a container has 64 MiB by default.
func sharedMemoryAdvice() string {
	var space unix.Statfs_t
	_ = unix.Statfs("/dev/shm", &space) // a folder that is missing has no room
	free := space.Bavail * uint64(space.Bsize)
	if free >= 512<<20 {
		return ""
	}
	return fmt.Sprintf("; /dev/shm has only %s free: give the container --shm-size=1g, or mount a volume in memory there", humanize.IBytes(free))
}

// NewID is called by one rank, which tells the others.
func (n NCCL) NewID() (id NCCLID, err error) {
	err = n.library.call("ncclGetUniqueId", &id)
	return id, err
}

// Join returns when all ranks have called it.
func (n NCCL) Join(id NCCLID, rank, ranks int) (*Communicator, error) {
	var initRank func(handle *uintptr, ranks int32, id NCCLID, rank int32) int32
	purego.RegisterLibFunc(&initRank, n.library.handle, "ncclCommInitRank")
	c := &Communicator{library: n.library}
	if err := n.library.check("ncclCommInitRank", uintptr(initRank(&c.handle, int32(ranks), id, int32(rank)))); err != nil {
		return nil, err
	}
	return c, nil
}

// Split is called by all ranks, and joins those that give the same group.
func (c *Communicator) Split(group, rank int) (*Communicator, error) {
	part := &Communicator{library: c.library}
	if err := c.library.call("ncclCommSplit", c.handle, group, rank, &part.handle, 0); err != nil {
		return nil, err
	}
	return part, nil
}

// Fault returns what has gone wrong in the background, such as a broken connection. It accepts nil.
func (c *Communicator) Fault() error {
	if c == nil {
		return nil
	}
	var status int32
	if err := c.library.call("ncclCommGetAsyncError", c.handle, &status); err != nil {
		return err
	}
	return c.library.check("NCCL", uintptr(status))
}

// Abort frees the communicator without waiting for other ranks, and ends its kernels. It accepts nil.
func (c *Communicator) Abort() error {
	if c == nil {
		return nil
	}
	c.aborted.Store(true)
	return c.library.call("ncclCommAbort", c.handle)
}

func (c *Communicator) queue(s *Stream, name string, args ...any) {
	if c.aborted.Load() {
		s.Fail(errors.New("another rank has failed"))
	}
	if s.err == nil {
		s.err = c.library.call(name, args...)
	}
}

// AllReduce queues the sum of count numbers over all ranks.
func (c *Communicator) AllReduce(s *Stream, out, in Ptr, count int, dtype op.DType) {
	const sum = 0
	ncclType := [...]uintptr{op.F16: 6, op.BF16: 9}[dtype]
	c.queue(s, "ncclAllReduce", in, out, count, ncclType, sum, c.handle, s.handle)
}

// Transfer is device memory to or from a rank.
type Transfer struct {
	Rank, Bytes int
	Start       Ptr
}

// Exchange queues transfers that run side by side.
func (c *Communicator) Exchange(s *Stream, sends, receives []Transfer) {
	const byteType = 1
	if len(sends)+len(receives) == 0 {
		return
	}
	// The group belongs to the thread, so it must end whatever fails inside it.
	s.Fail(c.library.call("ncclGroupStart"))
	for _, t := range sends {
		c.queue(s, "ncclSend", t.Start, t.Bytes, byteType, t.Rank, c.handle, s.handle)
	}
	for _, t := range receives {
		c.queue(s, "ncclRecv", t.Start, t.Bytes, byteType, t.Rank, c.handle, s.handle)
	}
	s.Fail(c.library.call("ncclGroupEnd"))
}
