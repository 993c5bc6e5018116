package op

import (
	"cmp"
	"sync"
)

// Decoded returns w dequantized to dtype. It is how a back end runs a format that it has no kernel for, at
// the cost of more memory.
func (w *Weight) Decoded(dtype DType) *Weight {
	plain := *w
	plain.Parts, plain.Quantization = nil, Quantization{}
	for _, part := range w.Parts {
		plain.Parts = append(plain.Parts, part.Decoded(w.Quantization, dtype))
	}
	return &plain
}

// Decoded is Weight.Decoded for one part, whose quantization is q. A part that is not Stored is unchanged.
func (p Part) Decoded(q Quantization, dtype DType) Part {
	if p.Stored == nil {
		return p
	}
	matrix := *p.Matrix
	matrix.DType = dtype
	d := &decoder{Stored: p.Stored, Quantization: q, matrix: &matrix}
	for code := range 1 << q.Format.Bits() {
		d.values[code] = q.Format.Code.Value(uint8(code))
	}
	matrix.Source = d
	p.Matrix, p.Stored = &matrix, nil
	return p
}

type decoder struct {
	*Stored
	Quantization
	matrix *Tensor
	values [256]float32 // of the codes
}

type decoderBuffers struct {
	rows                    StoredRows
	scales, stored, numbers []float32
}

var decoderPool = sync.Pool{New: func() any { return new(decoderBuffers) }}

func (d *decoder) ReadRows(dst []byte, first int) error {
	b := decoderPool.Get().(*decoderBuffers)
	defer decoderPool.Put(b)
	count := len(dst) / d.matrix.RowBytes()
	if err := d.Read(&b.rows, first, count); err != nil {
		return err
	}
	b.scales, b.stored = resized(b.scales, d.Scales.Cols), resized(b.stored, d.Order.Cols(d.matrix.Cols))
	for row := range count {
		d.Scales.DType.Decode(b.scales, b.rows.Scales[row*d.Scales.RowBytes():])
		if d.TensorScales != nil {
			var tensorScale [1]float32
			F32.Decode(tensorScale[:], b.rows.TensorScales[row*F32.Size():])
			for i := range b.scales {
				b.scales[i] *= tensorScale[0]
			}
		}
		var zeros []byte
		if d.Zeros != nil {
			zeros = b.rows.Zeros[row*d.Zeros.Cols:]
		}
		d.decodeRow(b.stored, b.rows.Codes[row*d.Codes.Cols:], zeros, b.scales)
		numbers := b.stored
		if d.Order != nil {
			b.numbers = resized(b.numbers, d.matrix.Cols)
			numbers = b.numbers
			d.Order.scatter(numbers, b.stored)
		}
		d.matrix.DType.Encode(dst[row*d.matrix.RowBytes():], numbers)
	}
	return nil
}

// decodeRow sets dst to a row's weights, in the order of the stored columns. zeros may be nil.
func (d *decoder) decodeRow(dst []float32, codes, zeros []byte, scales []float32) {
	bits, size := d.Format.Bits(), cmp.Or(d.GroupSize, len(dst))
	for group := 0; group*size < len(dst); group++ {
		zero, scale := float32(0), scales[group]
		if zeros != nil {
			zero = float32(zeros[group])
		}
		for col := group * size; col < min((group+1)*size, len(dst)); col++ {
			dst[col] = (d.values[codes[col*bits/8]>>(col*bits%8)&byte(1<<bits-1)] - zero) * scale
		}
	}
}
