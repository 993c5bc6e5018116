package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// layout is the shape of a weight on the device. kernels/weights.cuh describes its k-tiles.
type layout struct {
	op.Quantization
	// rows is padded to whole tiles, and cols is not padded.
	rows, cols int
	// experts says that the gemv kernel never reads the matrix, so its k-tiles need not come in pairs.
	experts bool
}

const (
	panelRows     = 16  // of a k-tile
	tileRows      = 128 // of a gemm tile
	codeKTileCols = 64
	fp8KTileCols  = 128
)

func (h hardware) layoutOf(w *op.Weight) layout {
	return layout{Quantization: h.runsAs(HeldAs(w)), rows: roundUp(w.Rows(), tileRows), cols: w.Cols()}
}

// runsAs returns q, or weight-only FP8 if the GPU cannot multiply q's codes by FP8 activations.
func (h hardware) runsAs(q op.Quantization) op.Quantization {
	switch {
	case q.Format == op.FormatFP8 && !h.hasFP8():
		return op.Quantization{Format: op.FormatFP8Groups, GroupSize: op.FormatFP8Groups.MaxGroupSize}
	// Only Hopper's kernels multiply block-scaled FP8 as it is, and only with a scale for a whole k-tile.
	case q.Format == op.FormatFP8Blocks && (!h.hopper || q.GroupSize != fp8KTileCols):
		q.Format = op.FormatFP8Groups
	}
	return q
}

// isFP8 says that both operands are.
func (l layout) isFP8() bool          { return l.Format.FP8Activations }
func (l layout) hasBlockScales() bool { return l.isFP8() && l.Format.Grouped() }

// hasGroups says that the kernels unpack the codes to 16 bits, under a scale for each group.
func (l layout) hasGroups() bool { return l.Format.Grouped() && !l.isFP8() }

// inputBytes is the size of one of the numbers that the matrix is multiplied with.
func (l layout) inputBytes() int {
	if l.isFP8() {
		return 1
	}
	return 2
}

func (l layout) kTilesAtOnce() int {
	if l.hasGroups() && !l.experts {
		return 2
	}
	return 1
}

// kTiles is their number along a row.
func (l layout) kTiles() int { return roundUp(ceilDiv(l.cols*l.inputBytes(), 128), l.kTilesAtOnce()) }

func (l layout) groupsInKTile() int { return ceilDiv(codeKTileCols, l.GroupSize) }

func (l layout) kTileBytes() int {
	if !l.hasGroups() {
		return panelRows * 128
	}
	groupBytes := 4 // a 16-bit scale and zero point
	if l.Format.Code == op.E2M1 {
		groupBytes = 1
	}
	return panelRows * (codeKTileCols*l.Format.Bits()/8 + l.groupsInKTile()*groupBytes)
}

// kTileScaleBytes is what a k-tile has at the end of its panel.
func (l layout) kTileScaleBytes() int {
	if l.hasBlockScales() {
		return 4 * panelRows
	}
	return 0
}

func (l layout) panelBytes() int {
	return l.kTiles()*l.kTileBytes() + roundUp(l.kTiles()*l.kTileScaleBytes(), 256)
}
func (l layout) bytes() int { return l.rows / panelRows * l.panelBytes() }

func (l layout) constants() constants {
	return constants{
		"CODE": l.Format.Code, "HAS_GROUPS": l.hasGroups(), "HAS_BLOCK_SCALES": l.hasBlockScales(),
		"IS_NVFP4": l.Format == op.FormatNVFP4, "GROUP_SIZE": l.GroupSize,
	}
}

func (l layout) String() string {
	if l.Format == op.Unquantized {
		return fmt.Sprintf("%dx%d", l.cols, l.rows)
	}
	return fmt.Sprintf("%dx%d %v", l.cols, l.rows, l.Format)
}

// matrix is a weight on the device, or several of one layout that are stacked by rows. Its row scales and bias are float32 in the order of its rows,
// or 0 if it has none.
type matrix struct {
	layout
	stacked                int
	start, rowScales, bias cu.Ptr
	// tensorScales are like FP8's row scales, but float32 partials include them already.
	tensorScales cu.Ptr
}

// anyRowScales is what the kernels that multiply by the matrix, or pack it, take as row_scales.
func (m *matrix) anyRowScales() cu.Ptr { return cmp.Or(m.rowScales, m.tensorScales) }

type matrixKey struct {
	weight *op.Weight
	gated  bool
}

// matrix places a weight, once, and notes how to load it.
func (p *plan) matrix(w *op.Weight, gated bool) *matrix {
	key := matrixKey{w, gated}
	if p.matrices[key] == nil {
		p.matrices[key] = p.stack([]*op.Weight{w}, gated)
	}
	return p.matrices[key]
}

// stack places weights of one layout as one matrix, and notes how to load them.
func (p *plan) stack(weights []*op.Weight, gated bool) *matrix {
	m := &matrix{layout: p.layoutOf(weights[0]), stacked: len(weights)}
	m.experts = m.stacked > 1
	m.start = p.memory.weights(m.stacked * m.bytes())
	if m.isFP8() {
		m.rowScales = p.memory.weights(4 * m.stacked * m.rows)
	}
	if m.Format.TensorScale {
		m.tensorScales = p.memory.weights(4 * m.stacked * m.rows)
	}
	if slices.ContainsFunc(weights, (*op.Weight).HasBias) {
		m.bias = p.memory.weights(4 * m.stacked * m.rows)
	}
	for i, w := range weights {
		if HeldAs(w) != w.Quantization {
			w = w.Decoded(p.config.DType)
		}
		at := placement{int32(i * m.rows), flag(gated)}
		for _, part := range w.Parts {
			p.loadPart(part, m, at)
			if part.Bias != nil {
				p.loadVector(part.Bias, m.bias, at)
			}
			if gated {
				at.firstPlace += panelRows / 2
			} else {
				at.firstPlace += int32(part.Matrix.Rows)
			}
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
