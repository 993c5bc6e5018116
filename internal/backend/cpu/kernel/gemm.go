package kernel

import (
	"slices"
	"unsafe"

	"github.com/aloft/aloft/internal/op"
)

// GEMM is a family of GEMM microkernels, and the layout of their operands.
//
// Weights are packed in panels of Width outputs. A panel is a list of lines, and a line holds one cell for
// each output. A cell is CellInputs weights that are consecutive in K: as many as one instruction takes per
// lane. A kernel keeps the outputs in the lanes of its registers and goes through the inputs in order, so
// nothing is summed across lanes, and the height of a tile cannot change a bit of the result.
//
// In an integer GEMM, the lines of each quantization group are followed by Width float16 scales and Width
// one-byte zero points, or by what CodeTable describes. fp8.go describes the groups of an FP8 GEMM.
type GEMM struct {
	Width int
	// Weights is the format of a floating-point GEMM's weights.
	Weights op.DType
	// Shifts has the bit offset of each code in an integer GEMM's cell, in the order of the inputs.
	Shifts []uint32
	// Table is nil if a weight is its code less a zero point, times a scale.
	Table *CodeTable
	Input Input
	Kernels
}

// Kernels are indexed by the number of rows that they take at a time, less one.
type Kernels struct {
	Heights []func(*Tile)
	Wide    []Wide
}

// Wide is a kernel that takes several panels at once. With few rows a matmul is memory-bound, and most
// cores read several streams faster than one.
type Wide struct {
	Panels int
	Run    func(*Tile)
}

// Input is the format of a GEMM's activations.
type Input uint8

// In a GEMM with groups, each group of activations is followed by a groupTrailer.
const (
	InputF32 Input = iota
	InputBF16
	InputInt8
	InputInt16
	InputRuns // see run
)

const (
	// Unroll is the number of inputs in one iteration of a GEMM's K loop.
	Unroll = 8
	// MaxGroup is the longest dot product with 4-bit weights that a 16-bit accumulator can hold.
	MaxGroup = 64
)

type groupTrailer struct {
	scale  float32
	negSum float32 // of the codes, which is what a weight's zero multiplies
	// centring is -8 × the sums of the first and the second halves of every four 8-bit codes. A dot product
	// with 4-bit weights that starts from it stays within 16 bits.
	centring [2]int16
}

const trailerBytes = int(unsafe.Sizeof(groupTrailer{}))

var (
	byteShifts   = []uint32{0, 8, 16, 24}
	nibbleShifts = []uint32{0, 8, 16, 24, 4, 12, 20, 28}
)

// Group returns how many inputs share a scale in the kernels, given how many do in the weights.
// Activations in 8 bits would add more error than 8-bit weights have, unless their groups are short.
func (p *GEMM) Group(weights int) int {
	if !p.Integer() {
		return weights
	}
	if p.Input == InputInt8 && len(p.Shifts) == len(byteShifts) {
		return min(weights, MaxGroup/2)
	}
	return min(weights, MaxGroup)
}

// NewTile returns the arguments that all of p's tiles share.
func (p *GEMM) NewTile(group int) Tile {
	t := Tile{Group: group}
	if p.Table != nil {
		t.Table, t.ScaleShift, t.ScaleFactor = p.Table.Entries, 23, 1
		if p.Table.Scale == op.FP8 {
			t.ScaleShift, t.ScaleFactor = 20, 0x1p120 // the difference of the exponents' biases
		}
	}
	return t
}

// Grouped reports whether the weights are codes in groups.
func (p *GEMM) Grouped() bool { return p.Integer() || p.Weights == op.FP8 }

// Integer reports whether the codes are integers, or stand for the integers of a Table.
func (p *GEMM) Integer() bool { return p.Shifts != nil }

// CellInputs is the number of weights in a cell.
func (p *GEMM) CellInputs() int {
	switch {
	case p.Integer():
		return len(p.Shifts)
	case p.Weights == op.BF16:
		return 2
	default:
		return 1
	}
}

// LineBytes is the size of a panel's line.
func (p *GEMM) LineBytes() int {
	if p.Weights == op.F16 || p.Weights == op.FP8 {
		return p.Weights.Size() * p.Width
	}
	return 4 * p.Width
}

// PanelBytes is the size of the first depth inputs of a panel.
func (p *GEMM) PanelBytes(depth, group int) int {
	bytes := depth / p.CellInputs() * p.LineBytes()
	switch {
	case p.Table != nil:
		bytes += depth / group * p.Width
	case p.Integer():
		bytes += depth / group * 3 * p.Width
	case p.Grouped():
		bytes += depth / group * 4 * p.Width
	}
	return bytes
}

// InputBytes is the size of depth activations.
func (p *GEMM) InputBytes(depth, group int) int {
	bytes := depth * [...]int{InputF32: 4, InputBF16: 2, InputInt8: 1, InputInt16: 2, InputRuns: 1}[p.Input]
	if p.Input == InputRuns {
		bytes += depth / runInputs * (runBytes - runInputs)
	}
	if p.Grouped() {
		bytes += depth / group * trailerBytes
	}
	return bytes
}

// Prepare writes the activations src in the form that p takes.
func (v *Vector) Prepare(p *GEMM, dst []byte, src []float32, group int) {
	switch p.Input {
	case InputF32:
		if !p.Grouped() {
			copy(dst, View[byte](src))
			return
		}
		for numbers := range slices.Chunk(src, group) {
			dst = dst[copy(dst, View[byte](numbers)):]
			View[groupTrailer](dst)[0] = groupTrailer{scale: 1, negSum: -v.Sum(numbers)}
			dst = dst[trailerBytes:]
		}
	case InputBF16:
		v.Narrow[op.BF16](dst, src)
	case InputInt8:
		v.QuantizeInt8(dst, src, group)
	case InputInt16:
		v.QuantizeInt16(dst, src, group)
	case InputRuns:
		v.QuantizeRuns(dst, src, group)
	}
}

// TileCount is the number of tiles into which Multiply cuts rows.
func (p *GEMM) TileCount(rows int) int { return (rows + len(p.Heights) - 1) / len(p.Heights) }

// Multiply runs t on rows rows, in tiles of nearly equal height. It overwrites t.
func (p *GEMM) Multiply(t *Tile, rows int) {
	tiles := p.TileCount(rows)
	height, taller := rows/tiles, rows%tiles
	if taller > 0 {
		t.Repeat = taller
		p.Heights[height](t)
		done := taller * (height + 1)
		t.In, t.Sums = t.In[done*t.InStride:], t.Sums[done*t.SumStride:]
		t.Prefetch += uintptr(taller * t.Depth / Unroll * t.PrefetchStep)
	}
	t.Repeat = tiles - taller
	p.Heights[height-1](t)
}

// View returns the memory of s as elements of another type.
func View[To, From any](s []From) []To {
	var from From
	var to To
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

// Address returns where s starts, for prefetching.
func Address(s []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
