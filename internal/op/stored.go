package op

import (
	"cmp"
	"slices"
)

// Stored is a pre-quantized matrix, already in its Weight's Quantization. If a file packs its codes
// differently, or shares scales between rows, the tensors' Sources convert it to this layout.
type Stored struct {
	// Codes is FP8 for E4M3, and otherwise Byte. Of two 4-bit codes, the first is the low half.
	Codes *Tensor
	// Scales has a column for each group, in one of the format's ScaleTypes.
	Scales *Tensor
	// Zeros has a Byte for each scale, or is nil if the format has no zero points.
	Zeros *Tensor
	// TensorScales is one column of F32, or nil if the format has no tensor scale. Each row has the scale of
	// the tensor that it came from, so rows can be cut, and parts fused, with no regard to it.
	TensorScales *Tensor
	// Order is the same in all of a Weight's parts, and nil in a format without groups.
	Order Order
}

// Describe returns the tensors in which q stores a matrix, without their sources.
func (q Quantization) Describe(matrix *Tensor) *Stored {
	tensor := func(suffix string, dtype DType, cols int) *Tensor {
		return &Tensor{Name: matrix.Name + suffix, DType: dtype, Rows: matrix.Rows, Cols: cols}
	}
	codes, groups := Byte, 1
	if q.Format.Code == E4M3 {
		codes = FP8
	}
	if q.Format.Grouped() {
		groups = (matrix.Cols + q.GroupSize - 1) / q.GroupSize
	}
	s := &Stored{Codes: tensor(".codes", codes, (matrix.Cols*q.Format.Bits()+7)/8), Scales: tensor(".scales", q.Format.Scale, groups)}
	if q.Format.ZeroPoint {
		s.Zeros = tensor(".zeros", Byte, groups)
	}
	if q.Format.TensorScale {
		s.TensorScales = tensor(".tensor_scales", F32, 1)
	}
	return s
}

// Tensors lists the codes, the scales, and any zero points and tensor scales.
func (s *Stored) Tensors() []*Tensor {
	return slices.DeleteFunc([]*Tensor{s.Codes, s.Scales, s.Zeros, s.TensorScales}, func(t *Tensor) bool { return t == nil })
}

// Map returns a copy of s in which each tensor t is replaced by view(t). It returns nil if s is nil.
func (s *Stored) Map(view func(*Tensor) *Tensor) *Stored {
	if s == nil {
		return nil
	}
	mapped := *s
	for _, t := range []**Tensor{&mapped.Codes, &mapped.Scales, &mapped.Zeros, &mapped.TensorScales} {
		if *t != nil {
			*t = view(*t)
		}
	}
	return &mapped
}

// StoredRows is some rows of each of a Stored's tensors.
type StoredRows struct{ Codes, Scales, Zeros, TensorScales []byte }

// Read sets rows to count rows from first on, and reuses its memory.
func (s *Stored) Read(rows *StoredRows, first, count int) error {
	read := func(dst *[]byte, t *Tensor) error {
		if t == nil {
			return nil
		}
		*dst = resized(*dst, count*t.RowBytes())
		return t.Source.ReadRows(*dst, first)
	}
	return cmp.Or(read(&rows.Codes, s.Codes), read(&rows.Scales, s.Scales), read(&rows.Zeros, s.Zeros), read(&rows.TensorScales, s.TensorScales))
}

// Append quantizes one more row, to the codes that a back end would choose.
func (r *StoredRows) Append(q Quantization, row []float32) {
	if !q.Format.Grouped() {
		scale := FP8Scale(row)
		for _, x := range row {
			r.Codes = append(r.Codes, byte(FP8.toBits(x/scale)))
		}
		r.appendScale(F32, scale)
		return
	}
	codes := make([]uint8, q.GroupSize)
	for weights := range slices.Chunk(row, q.GroupSize) {
		clear(codes)
		group := q.Format.QuantizeGroup(codes, weights)
		r.appendScale(F16, group.Scale)
		r.Zeros = append(r.Zeros, group.Zero)
		if q.Format.Bits() == 8 {
			r.Codes = append(r.Codes, codes[:len(weights)]...)
			continue
		}
		for i := 0; i < len(weights); i += 2 {
			r.Codes = append(r.Codes, codes[i]|codes[i+1]<<4)
		}
	}
}

func (r *StoredRows) appendScale(dtype DType, scale float32) {
	var encoded [4]byte
	dtype.Encode(encoded[:], []float32{scale})
	r.Scales = append(r.Scales, encoded[:dtype.Size()]...)
}
