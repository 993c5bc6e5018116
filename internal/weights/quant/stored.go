package quant

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/view"
)

// This file converts quantized matrices to op.Stored, without changing a code or a scale. A scale
// that covers a large block is repeated for each of the kernels' groups in that block.

// Part is a part of a weight, with the quantization that it is stored in.
type Part struct {
	op.Part
	op.Quantization
}

// Find finds a module's matrix, if it is stored quantized. The files decide whether it is; for a bare
// config, the quantization_config does.
func (q *Config) Find(r *checkpoint.Reader, name string, outputs, inputs int) (_ Part, ok bool) {
	if q.rules == nil || r.HasNumbers(name+".weight") {
		return Part{}, false
	}
	sc := q.schemeOf(name, !r.Random())
	if sc == nil || sc.read == nil {
		return Part{}, false
	}
	m := &module{r, sc, name, outputs, inputs}
	return m.part(m.stored), true
}

// part returns the module's matrix, with the codes that read finds or, for a bare config, with random ones.
func (m *module) part(read func(op.Quantization) *op.Stored) Part {
	if m.format.Code == op.E2M1 && m.inputs%m.blockCols != 0 {
		m.Fail(fmt.Errorf("config.json gives %s %d inputs, and %v needs a multiple of %d", m.name, m.inputs, m.format, m.blockCols))
	}
	part := Part{
		op.Part{Matrix: &op.Tensor{Name: m.name, DType: m.DType(), Rows: m.outputs, Cols: m.inputs}},
		op.Quantization{Format: m.format},
	}
	if m.format.Grouped() {
		part.GroupSize = largestGroup(m.format, m.blockCols)
	}
	if m.Random() {
		part.Stored = m.random(part)
	} else {
		part.Stored = read(part.Quantization)
	}
	return part
}

// HasMatrix reports whether the files store a module's matrix, quantized or not.
func HasMatrix(r *checkpoint.Reader, module string) bool {
	return slices.ContainsFunc([]string{".weight", ".qweight", ".weight_packed"}, func(suffix string) bool { return r.Has(module + suffix) })
}

func (m *module) stored(q op.Quantization) *op.Stored {
	s := m.read(m)
	s.Scales, s.Zeros = m.forEachOutput(s.Scales), m.forEachOutput(s.Zeros)
	if q.Format == op.FormatFP8 {
		s.Scales = view.Widened(s.Scales, 1, 0)
		return s
	}
	if s.Order = m.readOrder(); s.Order != nil {
		s.Codes = pickCodes(s.Codes, q.Format, s.Order)
	}
	pickGroups(s, indices(ceilDiv(m.inputs, q.GroupSize), func(group int) int { return group * q.GroupSize / cmp.Or(m.blockCols, m.inputs) }))
	return s
}

func (m *module) forEachOutput(t *op.Tensor) *op.Tensor {
	if t == nil || t.Rows == m.outputs {
		return t
	}
	return view.Derive(t, t.DType, m.outputs, t.Cols, cmp.Or(m.blockRows, m.outputs), func(dst, src []byte, _ int) { copy(dst, src) })
}

// Join fuses parts into one weight. A GEMM takes one quantization format and one act-order, so all parts are
// dequantized if they differ in either.
func Join(parts ...Part) *op.Weight {
	w := &op.Weight{Quantization: parts[0].Quantization}
	alike := !slices.ContainsFunc(parts, func(p Part) bool {
		return p.Quantization != w.Quantization || p.Stored != nil && !slices.Equal(p.Stored.Order, parts[0].Stored.Order)
	})
	for _, part := range parts {
		if !alike {
			w.Quantization, part.Part = op.Quantization{}, part.Decoded(part.Quantization, op.F32)
		}
		w.Parts = append(w.Parts, part.Part)
	}
	return w
}

// InOneForm dequantizes all experts of a layer if their formats differ, as Join does for parts.
func InOneForm(weights []*op.Weight) []*op.Weight {
	first := weights[0]
	if slices.ContainsFunc(weights, func(w *op.Weight) bool {
		return w.Quantization != first.Quantization || len(w.Order()) != len(first.Order())
	}) {
		for i, w := range weights {
			weights[i] = w.Decoded(op.F32)
		}
	}
	return weights
}

// largestGroup returns the largest of a grouped format's group sizes that divides n, or 0.
func largestGroup(format op.Format, n int) int {
	for size := format.MaxGroupSize; size >= format.MinGroupSize; size /= 2 {
		if n%size == 0 {
			return size
		}
	}
	return 0
}

func pickGroups(s *op.Stored, groups []int32) {
	if s.Scales = view.PickCols(s.Scales, groups); s.Zeros != nil {
		s.Zeros = view.PickCols(s.Zeros, groups)
	}
}

func pickCodes(codes *op.Tensor, format op.Format, columns []int32) *op.Tensor {
	if format.Bits() == 8 {
		return view.PickCols(codes, columns)
	}
	return view.MapRows(codes, op.Byte, ceilDiv(len(columns), 2), func(dst, src []byte) {
		clear(dst)
		for i, col := range columns {
			dst[i>>1] |= src[col>>1] >> (col & 1 * 4) & 0xf << (i & 1 * 4)
		}
	})
}

func indices(n int, at func(int) int) []int32 {
	list := make([]int32, n)
	for i := range list {
		list[i] = int32(at(i))
	}
	return list
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
