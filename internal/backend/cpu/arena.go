package cpu

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
)

const cacheLine = 64

// arena is one mapping outside the Go heap. Its buffers are reserved first, which gives its size,
// and exist once it is open. A page becomes resident when it is first touched.
type arena struct {
	hugePages bool
	size      int
	buffers   []buffer
	memory    []byte
}

type buffer struct {
	offset, size int
	assign       func([]byte)
}

// reserve arranges for *slice to hold n elements, aligned to a cache line, when a is opened.
func reserve[T any](a *arena, slice *[]T, n int) {
	var element T
	size := n * int(unsafe.Sizeof(element))
	a.buffers = append(a.buffers, buffer{a.size, size, func(memory []byte) { *slice = kernel.View[T](memory) }})
	// The spare line keeps buffers of round sizes from competing for the same cache sets.
	a.size += roundUp(size, cacheLine) + cacheLine
}

func (a *arena) open() (err error) {
	if a.size == 0 {
		return nil
	}
	a.memory, err = unix.Mmap(-1, 0, a.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("mapping %d MiB of memory: %w", a.size>>20, err)
	}
	advisePageSize(a.memory, a.hugePages)
	for _, b := range a.buffers {
		b.assign(a.memory[b.offset:][:b.size])
	}
	return nil
}

func (a *arena) close() error {
	memory := a.memory
	if memory == nil {
		return nil
	}
	a.memory = nil
	return unix.Munmap(memory)
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

// evenCut splits n into the fewest equal chunks that are no larger than most, and returns their size.
func evenCut(n, most int) int { return ceilDiv(n, max(ceilDiv(n, most), 1)) }
