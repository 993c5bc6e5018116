package cu

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/native"
	"github.com/aloft/aloft/internal/op"
)

// NCCL is the library of collectives between cards.
type NCCL struct{ library *library }

// NCCLID lets ranks find each other.
type NCCLID struct{ Words [16]uint64 }

// Communicator is one rank's place among others. It belongs to the card that was current when it was made.
type Communicator struct {
	library *library
	handle  uintptr
	aborted atomic.Bool
}

// OpenNCCL loads the library.
func OpenNCCL() (NCCL, error) {
	l, err := openLibrary(native.NCCL)
	if err != nil {
		return NCCL{}, err
	}
	var describe func(status int32) *byte
	purego.RegisterLibFunc(&describe, l.handle, "ncclGetErrorString")
	l.explain = func(status int32) string {
		return fmt.Sprintf("%s (status %d)", unix.BytePtrToString(describe(status)), status)
	}
	return NCCL{l}, nil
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

// Sum queues the sum of count numbers over all ranks.
func (c *Communicator) Sum(s *Stream, out, in Ptr, count int, dtype op.DType) {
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
