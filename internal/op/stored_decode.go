package op

import "sync"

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
	matrix.Source = &decoder{p.Stored, q, &matrix}
	p.Matrix, p.Stored = &matrix, nil
	return p
}

type decoder struct {
	*Stored
	Quantization
	matrix *Tensor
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
		if codes := b.rows.Codes[row*d.Codes.Cols:]; d.Zeros == nil {
			FP8.Decode(b.stored, codes)
		} else {
			d.centre(b.stored, codes, b.rows.Zeros[row*d.Zeros.Cols:])
		}
		d.scale(b.stored, b.scales)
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

// centre sets dst to a row's integer codes minus their zero points.
func (d *decoder) centre(dst []float32, codes, zeros []byte) {
	for group, bits := 0, d.Format.Bits(); group*d.GroupSize < len(dst); group++ {
		for col := group * d.GroupSize; col < min((group+1)*d.GroupSize, len(dst)); col++ {
			dst[col] = float32(int(codes[col*bits/8]>>(col*bits%8))&(1<<bits-1) - int(zeros[group]))
		}
	}
}

func (d *decoder) scale(row, scales []float32) {
	for _, scale := range scales {
		group := row
		if d.GroupSize > 0 {
			group = row[:min(d.GroupSize, len(row))]
		}
		for i := range group {
			group[i] *= scale
		}
		row = row[len(group):]
	}
}
