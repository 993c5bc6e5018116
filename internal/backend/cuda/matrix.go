package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// layout is the shape of a weight on the device. kernels/weights.cuh describes its cells.
type layout struct {
	op.Quantization
	// rows is padded to whole tiles, and cols is not padded.
	rows, cols int
}

const (
	stripRows    = 16  // of a cell
	tileRows     = 128 // of a gemm tile
	codeCellCols = 64
)

func layoutOf(w *op.Weight) layout {
	return layout{HeldAs(w), roundUp(w.Rows(), tileRows), w.Cols()}
}

func (l layout) isFP8() bool { return l.Format == op.FormatFP8 }

// hasGroups says that the kernels unpack the codes to 16 bits, under a scale for each group.
func (l layout) hasGroups() bool { return l.Format.Integer() || l.Format == op.FormatFP8Groups }

// inputBytes is the size of one of the numbers that the matrix is multiplied with.
func (l layout) inputBytes() int {
	if l.isFP8() {
		return 1
	}
	return 2
}

func (l layout) cellsAtOnce() int {
	if l.hasGroups() {
		return 2
	}
	return 1
}

// cells is their number along a row.
func (l layout) cells() int { return roundUp(ceilDiv(l.cols*l.inputBytes(), 128), l.cellsAtOnce()) }

func (l layout) groupsInCell() int { return ceilDiv(codeCellCols, l.GroupSize) }

func (l layout) cellBytes() int {
	if !l.hasGroups() {
		return stripRows * 128
	}
	const groupBytes = 4
	return stripRows * (codeCellCols*l.Format.Bits()/8 + l.groupsInCell()*groupBytes)
}

func (l layout) stripBytes() int { return l.cells() * l.cellBytes() }
func (l layout) bytes() int      { return l.rows / stripRows * l.stripBytes() }

func (l layout) constants() constants {
	return constants{"FORMAT": l.Format, "GROUP_SIZE": l.GroupSize}
}

func (l layout) String() string {
	if l.Format == op.Unquantized {
		return fmt.Sprintf("%dx%d", l.cols, l.rows)
	}
	return fmt.Sprintf("%dx%d %v", l.cols, l.rows, l.Format)
}

// matrix is a weight on the device. Its row scales and bias are float32 in the order of its rows,
// or 0 if it has none.
type matrix struct {
	layout
	start, rowScales, bias cu.Ptr
}

type matrixKey struct {
	weight *op.Weight
	gated  bool
}

// matrix places a weight, once, and notes how to load it.
func (p *plan) matrix(w *op.Weight, gated bool) *matrix {
	if m, ok := p.matrices[matrixKey{w, gated}]; ok {
		return m
	}
	m := &matrix{layout: layoutOf(w)}
	p.matrices[matrixKey{w, gated}] = m
	if m.Quantization != w.Quantization {
		w = w.Decoded(p.config.DType)
	}
	m.start = p.memory.weights(m.bytes())
	if m.isFP8() {
		m.rowScales = p.memory.weights(4 * m.rows)
	}
	if w.HasBias() {
		m.bias = p.memory.weights(4 * m.rows)
	}
	at := placement{}
	for _, part := range w.Parts {
		if gated {
			at.interleaved = 1
		}
		p.loadPart(part, m, at)
		if part.Bias != nil {
			p.loadVector(part.Bias, m.bias, at)
		}
		if gated {
			at.first += stripRows / 2
		} else {
			at.first += int32(part.Matrix.Rows)
		}
	}
	return m
}

// vector places a tensor of one row as float32. It returns 0 for nil.
func (p *plan) vector(t *op.Tensor) cu.Ptr {
	if t == nil {
		return 0
	}
	start := p.memory.weights(4 * t.Cols)
	p.loadVector(t, start, placement{})
	return start
}
