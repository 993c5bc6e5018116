// Package view presents a stored tensor in the form that the ops expect. A view reads nothing until a back
// end asks for rows.
package view

import (
	"math"
	"slices"
	"sync"
	"weak"

	"github.com/aloft/aloft/internal/op"
)

// New returns a tensor of the given shape whose rows come from read. A view of a random tensor is random
// too.
func New(t *op.Tensor, rows, cols int, read op.SourceFunc) *op.Tensor {
	v := *t
	v.Rows, v.Cols = rows, cols
	if t.Source != nil {
		v.Source = read
	}
	return &v
}

// rowView is a view of some of t's rows, the first of them at offset.
func rowView(t *op.Tensor, offset, rows int, read op.SourceFunc) *op.Tensor {
	v := New(t, rows, t.Cols, read)
	v.Random.Seed += uint64(offset) << 32 // so that the parts of a random tensor differ
	return v
}

// SliceRows returns count rows from offset on.
func SliceRows(t *op.Tensor, offset, count int) *op.Tensor {
	return rowView(t, offset, count, func(dst []byte, first int) error {
		return t.Source.ReadRows(dst, offset+first)
	})
}

// sourceRows pools the views' read buffers. Without it, loading would make as much garbage as there are
// weights.
var sourceRows = sync.Pool{New: func() any { return new([]byte) }}

// readPooled reads rows into a buffer, which the caller must put back into sourceRows.
func readPooled(t *op.Tensor, first, count int) (*[]byte, error) {
	buffer := sourceRows.Get().(*[]byte)
	*buffer = slices.Grow((*buffer)[:0], count*t.RowBytes())[:count*t.RowBytes()]
	return buffer, t.Source.ReadRows(*buffer, first)
}

// Derive returns a matrix in which each row of t expands to several rows. convert writes the nth of them.
func Derive(t *op.Tensor, dtype op.DType, rows, cols, several int, convert func(dst, src []byte, nth int)) *op.Tensor {
	rowBytes := cols * dtype.Size()
	v := New(t, rows, cols, func(dst []byte, first int) error {
		count := len(dst) / rowBytes
		from, to := first/several, (first+count+several-1)/several
		src, err := readPooled(t, from, to-from)
		defer sourceRows.Put(src)
		if err != nil {
			return err
		}
		for row := first; row < first+count; row++ {
			convert(dst[(row-first)*rowBytes:][:rowBytes], (*src)[(row/several-from)*t.RowBytes():][:t.RowBytes()], row%several)
		}
		return nil
	})
	v.DType = dtype
	return v
}

// MapRows returns a view that applies convert to each row of t.
func MapRows(t *op.Tensor, dtype op.DType, cols int, convert func(dst, src []byte)) *op.Tensor {
	return Derive(t, dtype, t.Rows, cols, 1, func(dst, src []byte, _ int) { convert(dst, src) })
}

// SliceCols returns count columns from offset on.
func SliceCols(t *op.Tensor, offset, count int) *op.Tensor {
	if count == t.Cols {
		return t
	}
	v := MapRows(t, t.DType, count, func(dst, src []byte) { copy(dst, src[offset*t.DType.Size():]) })
	v.Random.Seed += uint64(offset) << 44
	return v
}

// PickCols returns the listed columns.
func PickCols(t *op.Tensor, columns []int32) *op.Tensor {
	size := t.DType.Size()
	return MapRows(t, t.DType, len(columns), func(dst, src []byte) {
		for i, col := range columns {
			for b := range size {
				dst[i*size+b] = src[int(col)*size+b]
			}
		}
	})
}

// StrideRows returns count rows out of every stride, from offset on.
func StrideRows(t *op.Tensor, offset, count, stride int) *op.Tensor {
	rowBytes := t.RowBytes()
	stored := func(row int) int { return offset + row/count*stride + row%count }
	return rowView(t, offset, t.Rows/stride*count, func(dst []byte, row int) error {
		read := t.Source.ReadRows
		if len(dst) > 0 && (stride-count)*rowBytes <= maxSkippedBytes {
			first, last := stored(row), stored(row+len(dst)/rowBytes-1)
			span, err := readPooled(t, first, last+1-first)
			defer sourceRows.Put(span)
			if err != nil {
				return err
			}
			read = func(dst []byte, from int) error {
				copy(dst, (*span)[(from-first)*rowBytes:])
				return nil
			}
		}
		for len(dst) > 0 {
			run := min(count-row%count, len(dst)/rowBytes)
			if err := read(dst[:run*rowBytes], stored(row)); err != nil {
				return err
			}
			dst, row = dst[run*rowBytes:], row+run
		}
		return nil
	})
}

// maxSkippedBytes is the longest gap that StrideRows reads over, instead of making one more system call.
// Interleaved gate and up rows would otherwise take a call for every row of every expert.
const maxSkippedBytes = 8 << 10

// Flatten returns all of t's rows as one.
func Flatten(t *op.Tensor) *op.Tensor {
	return New(t, 1, t.Rows*t.Cols, func(dst []byte, _ int) error { return t.Source.ReadRows(dst, 0) })
}

// Affine returns t × scale + offset. The result is float32, so that nothing is rounded twice.
func Affine(t *op.Tensor, scale, offset float32) *op.Tensor {
	if scale == 1 && offset == 0 {
		return t
	}
	return Widened(t, scale, offset)
}

// Widened is like Affine, but returns float32 even if scale is 1 and offset is 0.
func Widened(t *op.Tensor, scale, offset float32) *op.Tensor {
	v := mapNumbers(t, func(x float32) float32 { return float32(x*scale) + offset })
	v.Random.Mean, v.Random.Deviation = t.Random.Mean*scale+offset, t.Random.Deviation*scale
	return v
}

// Exp returns the exponential of each number, as float32.
func Exp(t *op.Tensor) *op.Tensor {
	exp := func(x float32) float32 { return float32(math.Exp(float64(x))) }
	v := mapNumbers(t, exp)
	v.Random.Mean, v.Random.Deviation = exp(t.Random.Mean), exp(t.Random.Mean)*t.Random.Deviation
	return v
}

func mapNumbers(t *op.Tensor, f func(float32) float32) *op.Tensor {
	return MapRows(t, op.F32, t.Cols, func(dst, src []byte) {
		numbers := make([]float32, t.Cols)
		t.DType.Decode(numbers, src)
		for i, x := range numbers {
			numbers[i] = f(x)
		}
		op.F32.Encode(dst, numbers)
	})
}

// Transpose swaps rows and columns.
func Transpose(t *op.Tensor) *op.Tensor {
	whole := &wholeTensor{tensor: t}
	return New(t, t.Cols, t.Rows, func(dst []byte, first int) error {
		src, err := whole.bytes()
		if err != nil {
			return err
		}
		size := t.DType.Size()
		count := len(dst) / size / t.Rows
		for row := range t.Rows {
			run := (*src)[(row*t.Cols+first)*size:]
			for col := range count {
				if to := dst[(col*t.Rows+row)*size:]; size == 4 { // calling copy would cost more than these assignments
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
// row. The pointer is weak, so the bytes are freed once the back end has moved on to another tensor.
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
