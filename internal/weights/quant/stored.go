package quant

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/view"
)

// This file converts quantized matrices to op.Stored and shards them, without changing a code or a scale. A
// scale that covers a large block is repeated for each of the kernels' groups in that block.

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
	if sc == nil {
		return Part{}, false
	}
	m := &module{r, sc, name, outputs, inputs}
	part := Part{
		op.Part{Matrix: &op.Tensor{Name: name, DType: r.DType(), Rows: outputs, Cols: inputs}},
		op.Quantization{Format: sc.format},
	}
	if sc.format != op.FormatFP8 {
		part.GroupSize = largestGroup(sc.blockCols)
	}
	if r.Random() {
		part.Stored = m.random(part)
	} else {
		part.Stored = m.stored(part.Quantization)
	}
	return part, true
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

// random generates a quantized matrix for a bare config, with weights of about the usual magnitude.
func (m *module) random(part Part) *op.Stored {
	s, seed := part.Describe(part.Matrix), m.NextSeed()
	mask, levels := byte(0xff), float32(int(1)<<part.Format.Bits())/4
	if s.Zeros != nil {
		s.Zeros.Source = m.middleZeros().Source
	} else {
		mask, levels = 0xbf, 0.5 // the FP8 numbers below 2
	}
	s.Codes.Source = op.SourceFunc(func(dst []byte, row int) error {
		for codes := range slices.Chunk(dst, s.Codes.Cols) {
			random := rand.NewPCG(seed, uint64(row))
			for i := range codes {
				codes[i] = byte(random.Uint64()) & mask
			}
			row++
		}
		return nil
	})
	scale := make([]byte, s.Scales.DType.Size())
	s.Scales.DType.Encode(scale, []float32{checkpoint.RandomMatrix.Deviation / levels})
	s.Scales.Source = repeating(scale...)
	if m.actOrder {
		s.Order = indices(m.inputs, func(i int) int { return m.inputs - 1 - i })
	}
	return s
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

// SliceInputs returns the codes of count input channels of a matrix, starting at first.
func SliceInputs(whole *op.Stored, q op.Quantization, inputs, first, count int) (*op.Stored, op.Quantization) {
	if whole == nil || count == inputs {
		return whole, q
	}
	s, size := *whole, q.GroupSize
	if size == 0 || s.Order == nil && largestGroup(count) > 0 {
		s.Codes = view.SliceCols(s.Codes, first*q.Format.Bits()/8, count*q.Format.Bits()/8)
		if size > 0 {
			q.GroupSize = min(size, largestGroup(count))
			pickGroups(&s, indices(count/q.GroupSize, func(group int) int { return (first + group*q.GroupSize) / size }))
		}
		return &s, q
	}

	// The shard holds an uneven number of channels from each group. Each group's channels are padded to a
	// multiple of the kernels' smallest group size.
	q.GroupSize, s.Order = op.GroupSizes[0], nil
	var columns, groups []int32
	fill := func(group, cols int) {
		for len(columns) < cols {
			columns, s.Order = append(columns, 0), append(s.Order, op.NoInput)
		}
		for len(groups) < cols/q.GroupSize {
			groups = append(groups, int32(group))
		}
	}
	for col := range inputs {
		input := col
		if whole.Order != nil {
			input = int(whole.Order[col])
		}
		if input >= first && input < first+count {
			columns, s.Order = append(columns, int32(col)), append(s.Order, int32(input-first))
		}
		if (col+1)%size == 0 || col+1 == inputs {
			fill(col/size, ceilDiv(len(columns), q.GroupSize)*q.GroupSize)
		}
	}
	if whole.Order != nil {
		// Pad to the width that the worst act-order would need. The width then depends only on the config,
		// and all layers can use the same kernels.
		fill(0, min((count+(q.GroupSize-1)*whole.Scales.Cols)/q.GroupSize, ceilDiv(inputs, q.GroupSize))*q.GroupSize)
	}
	s.Codes = pickCodes(s.Codes, q.Format, columns)
	pickGroups(&s, groups)
	return &s, q
}

// largestGroup returns the largest of the kernels' group sizes that divides n, or 0.
func largestGroup(n int) int {
	for _, size := range slices.Backward(op.GroupSizes) {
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

// repeating returns a source in which every element has the same value.
func repeating(element ...byte) op.Source {
	return op.SourceFunc(func(dst []byte, _ int) error {
		for len(dst) > 0 {
			dst = dst[copy(dst, element):]
		}
		return nil
	})
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
