package cuda

import (
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// arena lays out the one allocation of a runner, which starts as zeros.
type arena struct {
	base              cu.Ptr
	size, weightBytes int
	regions           []region
}

type region struct {
	start cu.Ptr
	bytes int
	// scratch is written before it is read, whatever it held.
	scratch bool
}

// gapBytes aligns the regions, and lies between any two so that tests can see an overrun.
const gapBytes = 256

func (a *arena) reserve(bytes int, scratch bool) cu.Ptr {
	start := a.base.Add(a.size)
	a.regions = append(a.regions, region{start, bytes, scratch})
	a.size += roundUp(bytes, gapBytes) + gapBytes
	return start
}

func (a *arena) scratch(bytes int) cu.Ptr { return a.reserve(bytes, true) }
func (a *arena) state(bytes int) cu.Ptr   { return a.reserve(bytes, false) }

func (a *arena) weights(bytes int) cu.Ptr {
	a.weightBytes += bytes
	return a.reserve(bytes, false)
}

// buffer is a row-major matrix of activations with room for the largest step.
type buffer struct {
	start    cu.Ptr
	rowBytes int
	// scales has one for each row of an FP8 buffer.
	scales cu.Ptr
}

func (a *arena) fp8Rows(rows, width int) buffer {
	rowBytes := roundUp(width, 16)
	return buffer{a.scratch(rows * rowBytes), rowBytes, a.scratch(4 * rows)}
}

// buffers gives each value a place, and passes it on after the value's last reader.
type buffers struct {
	memory *arena
	rows   int
	of     map[*op.Value]buffer
	// readers counts the ops that have yet to read a value.
	readers map[*op.Value]int
	free    []buffer
	fp8     map[int]buffer // by width
}

func newBuffers(memory *arena, rows int, ops []op.Op) *buffers {
	b := &buffers{memory: memory, rows: rows, of: map[*op.Value]buffer{}, readers: map[*op.Value]int{}, fp8: map[int]buffer{}}
	for _, o := range ops {
		for _, v := range o.Reads() {
			b.readers[v]++
		}
	}
	return b
}

// paddedWidth makes a row whole 16 bytes, as kernels load it. Only a router's scores need that, and
// the router's own padding fills theirs.
func paddedWidth(v *op.Value) int { return roundUp(v.Width, 8) }

// place gives v a buffer.
func (b *buffers) place(v *op.Value) buffer { return b.placeApart(v, buffer{}) }

// placeApart gives v a buffer other than busy, which a fused kernel reads after its value's last op.
func (b *buffers) placeApart(v *op.Value, busy buffer) buffer {
	rowBytes := 2 * paddedWidth(v)
	if i := slices.IndexFunc(b.free, func(free buffer) bool { return free.rowBytes == rowBytes && free != busy }); i >= 0 {
		b.of[v] = b.free[i]
		b.free = slices.Delete(b.free, i, i+1)
	} else {
		b.of[v] = buffer{start: b.memory.scratch(b.rows * rowBytes), rowBytes: rowBytes}
	}
	return b.of[v]
}

// inherit gives heir the buffer of a value that is read for the last time.
func (b *buffers) inherit(heir, v *op.Value) {
	b.of[heir] = b.of[v]
	delete(b.of, v)
}

// done frees the values that no op after o reads.
func (b *buffers) done(o op.Op) {
	for _, v := range o.Reads() {
		if b.readers[v]--; b.readers[v] == 0 {
			b.release(v)
		}
	}
	for _, v := range o.Writes() {
		if b.readers[v] == 0 {
			b.release(v)
		}
	}
}

// release frees a value's buffer, unless an heir has it.
func (b *buffers) release(v *op.Value) {
	if own, ok := b.of[v]; ok {
		b.free = append(b.free, own)
		delete(b.of, v)
	}
}

// quantized returns the buffer for FP8 rows of a width. The matmul that follows its writer is its
// only reader, so one serves the whole program.
func (b *buffers) quantized(width int) buffer {
	if _, ok := b.fp8[width]; !ok {
		b.fp8[width] = b.memory.fp8Rows(b.rows, width)
	}
	return b.fp8[width]
}
