package cpu

import (
	"cmp"
	"slices"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// weight is an op.Weight, packed for one family of kernels.
type weight struct {
	*kernel.GEMM
	quantization op.Quantization
	clips        []float32
	spread       *[4][256]uint32 // see spreadFor
	cols         int
	order        op.Order
	depth        int // cols, padded with zeros to what the kernels take
	group        int // the kernels' group size, which divides the quantization's
	panelBytes   int
	parts        []*part
}

// part is an op.Part, packed into whole panels. The last panel is padded with rows of zeros.
type part struct {
	source *op.Tensor
	stored *op.Stored // or nil
	first  int        // of the weight's rows
	panels int
	packed []byte
	bias   *vector // or nil
	// rowScales has a factor for each output row: its tensor scale, or the power of two that rescale took out.
	rowScales []float32
}

// vector is a gain or a bias.
type vector struct{ numbers []float32 }

func (m *machine) weight(source *op.Weight) *weight {
	if w, ok := m.weights[source]; ok || source == nil {
		return w
	}
	w := &weight{}
	m.weights[source], m.weightOrder = w, append(m.weightOrder, w)
	source = m.loadable(source)
	*w = weight{GEMM: m.gemmFor(source), quantization: source.Quantization, cols: source.Cols(), order: source.Order()}
	w.depth = roundUp(w.cols, kernel.Line)
	if w.Integer() {
		w.clips, w.spread = w.quantization.Format.Clips(), spreadFor(w.Shifts)
	}
	if w.Grouped() {
		size := cmp.Or(w.quantization.GroupSize, fp8RowGroup)
		w.depth, w.group = roundUp(w.order.Cols(w.cols), size), w.Group(size)
	}
	w.panelBytes = w.PanelBytes(w.depth, w.group)
	first := 0
	for _, from := range source.Parts {
		p := &part{source: numbersOf(from), stored: from.Stored, first: first, panels: ceilDiv(from.Matrix.Rows, w.Width), bias: m.vector(from.Bias)}
		reserve(&m.weightMemory, &p.packed, p.panels*w.panelBytes)
		if w.quantization.Format.TensorScale || p.rescaled() {
			reserve(&m.weightMemory, &p.rowScales, p.panels*w.Width)
		}
		w.parts, first = append(w.parts, p), first+from.Matrix.Rows
	}
	return w
}

// gemmFor chooses the fastest kernels that do not round the weight. If the activations are float32, the
// kernels do not round those either.
func (m *machine) gemmFor(w *op.Weight) *kernel.GEMM {
	only := func(dtype op.DType) bool {
		return !slices.ContainsFunc(w.Parts, func(p op.Part) bool { return p.Matrix.DType != dtype })
	}
	switch format := w.Quantization.Format; {
	case format == op.FormatInt8 && m.config.DType == op.F32:
		return m.Int8
	case format == op.FormatInt4 && m.config.DType == op.F32:
		return m.Int4
	case format.Code == op.E2M1 && m.config.DType == op.F32:
		return m.MXFP4.WithScales(format.Scale)
	case format.Code == op.E2M1:
		return m.MXFP4Dot.WithScales(format.Scale)
	case format == op.FormatInt8:
		return m.Int8Dot
	case format == op.FormatInt4:
		return m.Int4Dot
	case format.Code == op.E4M3:
		return m.FP8
	case only(op.BF16) && m.config.DType == op.BF16:
		return m.BF16Dot
	case only(op.BF16):
		return m.BF16
	case only(op.F16):
		return m.F16
	default:
		return m.F32
	}
}

func (m *machine) vector(source *op.Tensor) *vector {
	if v, ok := m.vectors[source]; ok || source == nil {
		return v
	}
	v := &vector{}
	reserve(&m.weightMemory, &v.numbers, source.Cols)
	m.vectors[source] = v
	return v
}

// emulatesFP8 says that the activations are rounded to FP8, as a GPU's are.
func (w *weight) emulatesFP8() bool { return w.quantization.Format == op.FormatFP8 }

func (w *weight) panel(p *part, index int) []byte {
	return p.packed[index*w.panelBytes:][:w.panelBytes]
}

func (w *weight) bytes() (bytes int) {
	for _, p := range w.parts {
		bytes += p.panels * w.panelBytes
	}
	return bytes
}

func (w *weight) rows() int {
	last := w.parts[len(w.parts)-1]
	return last.first + last.source.Rows
}

// readRow decodes one row, so that an embedding shares its memory with a tied output matrix.
func (w *weight) readRow(dst []float32, row int) {
	for _, p := range slices.Backward(w.parts) {
		if row < p.first {
			continue
		}
		row -= p.first
		w.ReadRow(dst, w.panel(p, row/w.Width), row%w.Width, w.group)
		if p.rowScales != nil {
			for i := range dst {
				dst[i] *= p.rowScales[row]
			}
		}
		return
	}
}

// roundToFP8 replaces row by the FP8 numbers that stand for it, and returns their scale.
func roundToFP8(row []float32) float32 {
	scale := op.FP8Scale(row)
	for i, x := range row {
		row[i] = op.FP8.Round(x / scale)
	}
	return scale
}
