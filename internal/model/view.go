package model

import (
	"slices"
	"sync"
	"weak"

	"github.com/aloft/aloft/internal/op"
)

// Views present a stored tensor in the form that the ops expect, and read nothing until a back end
// asks for rows.

// view returns t in another shape. A view of a random tensor is random too.
func view(t *op.Tensor, rows, cols int, read op.SourceFunc) *op.Tensor {
	v := *t
	v.Rows, v.Cols = rows, cols
	if t.Source != nil {
		v.Source = read
	}
	return &v
}

// rowView is a view of some of t's rows, the first of them at offset.
func rowView(t *op.Tensor, offset, rows int, read op.SourceFunc) *op.Tensor {
	v := view(t, rows, t.Cols, read)
	v.Random.Seed += uint64(offset) << 32 // so that the parts of a random tensor differ
	return v
}

// sliceRows returns count rows from offset on.
func sliceRows(t *op.Tensor, offset, count int) *op.Tensor {
	return rowView(t, offset, count, func(dst []byte, first int) error {
		return t.Source.ReadRows(dst, offset+first)
	})
}

// wholeRows holds the buffers of sliceCols, which would otherwise make as much garbage as there are weights.
var wholeRows = sync.Pool{New: func() any { return new([]byte) }}

// sliceCols returns count columns from offset on.
func sliceCols(t *op.Tensor, offset, count int) *op.Tensor {
	if count == t.Cols {
		return t
	}
	size := t.DType.Size()
	v := view(t, t.Rows, count, func(dst []byte, first int) error {
		buffer := wholeRows.Get().(*[]byte)
		defer wholeRows.Put(buffer)
		*buffer = slices.Grow((*buffer)[:0], len(dst)/count*t.Cols)
		whole := (*buffer)[:len(dst)/count*t.Cols]
		if err := t.Source.ReadRows(whole, first); err != nil {
			return err
		}
		for row := range len(whole) / t.RowBytes() {
			copy(dst[row*count*size:][:count*size], whole[row*t.RowBytes()+offset*size:])
		}
		return nil
	})
	v.Random.Seed += uint64(offset) << 44
	return v
}

// strideRows returns count rows out of every stride, from offset on.
func strideRows(t *op.Tensor, offset, count, stride int) *op.Tensor {
	return rowView(t, offset, t.Rows/stride*count, func(dst []byte, row int) error {
		for len(dst) > 0 {
			run := min(count-row%count, len(dst)/t.RowBytes())
			if err := t.Source.ReadRows(dst[:run*t.RowBytes()], offset+row/count*stride+row%count); err != nil {
				return err
			}
			dst, row = dst[run*t.RowBytes():], row+run
		}
		return nil
	})
}

// affine returns t × scale + offset. The result is float32, so that nothing is rounded twice.
func affine(t *op.Tensor, scale, offset float32) *op.Tensor {
	if scale == 1 && offset == 0 {
		return t
	}
	v := view(t, t.Rows, t.Cols, func(dst []byte, first int) error {
		numbers := make([]float32, len(dst)/op.F32.Size())
		stored := dst[:len(numbers)*t.DType.Size()]
		if err := t.Source.ReadRows(stored, first); err != nil {
			return err
		}
		t.DType.Decode(numbers, stored)
		for i, x := range numbers {
			numbers[i] = float32(x*scale) + offset
		}
		op.F32.Encode(dst, numbers)
		return nil
	})
	v.DType = op.F32
	v.Random.Mean, v.Random.Deviation = t.Random.Mean*scale+offset, t.Random.Deviation*scale
	return v
}

// transpose swaps rows and columns.
func transpose(t *op.Tensor) *op.Tensor {
	whole := &wholeTensor{tensor: t}
	return view(t, t.Cols, t.Rows, func(dst []byte, first int) error {
		src, err := whole.bytes()
		if err != nil {
			return err
		}
		size := t.DType.Size()
		count := len(dst) / size / t.Rows
		for row := range t.Rows {
			run := (*src)[(row*t.Cols+first)*size:]
			for col := range count {
				if to := dst[(col*t.Rows+row)*size:]; size == 4 { // a call of copy costs more than the move
					*(*[4]byte)(to) = [4]byte(run[4*col:])
				} else {
					*(*[2]byte)(to) = [2]byte(run[2*col:])
				}
			}
		}
		return nil
	})
}

// wholeTensor holds all of a tensor's bytes, since any row of a transpose needs some of each stored
// row. It holds them weakly, so that they go once the back end has moved on.
type wholeTensor struct {
	tensor *op.Tensor
	mu     sync.Mutex
	cached weak.Pointer[[]byte]
}

func (w *wholeTensor) bytes() (*[]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if data := w.cached.Value(); data != nil {
		return data, nil
	}
	data := make([]byte, w.tensor.Rows*w.tensor.RowBytes())
	if err := w.tensor.Source.ReadRows(data, 0); err != nil {
		return nil, err
	}
	w.cached = weak.Make(&data)
	return &data, nil
}
