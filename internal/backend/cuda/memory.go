package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/backend/liveness"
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

// paddedWidth makes a row whole 16 bytes, as kernels load it. Only the result of a matmul may need that, and
// the matrix's own padding fills it.
func paddedWidth(width int) int { return roundUp(width, 8) }

// buffers reserves the memory of all values that the ops write.
func (a *arena) buffers(ops []op.Op, rows int) map[*op.Value]buffer {
	shapes, indexOf := liveness.Assign(ops)
	reserved := make([]buffer, len(shapes))
	for i, shape := range shapes {
		if rowBytes := 2 * paddedWidth(shape.Width); shape.DType == op.FP8 {
			reserved[i] = a.fp8Rows(rows, shape.Width)
		} else {
			if shape.DType == op.F32 { // a matmul stores all rows of its padded matrix
				rowBytes = 4 * roundUp(shape.Width, tileRows)
			}
			reserved[i] = buffer{start: a.scratch(rows * rowBytes), rowBytes: rowBytes}
		}
	}
	bufferOf := map[*op.Value]buffer{}
	for v, i := range indexOf {
		bufferOf[v] = reserved[i]
	}
	return bufferOf
}

// view returns the memory of a 16-bit value that may be some of another's columns.
func (p *plan) view(v *op.Value) buffer {
	whole := p.buffers[v.Whole()]
	return buffer{start: whole.start.Add(2 * v.Col), rowBytes: whole.rowBytes}
}
