package checkpoint

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// RandomMatrix is the distribution of a bare config's matrices and biases.
var RandomMatrix = op.Distribution{Deviation: 0.02}

// Reader looks up the tensors of one model. It keeps the first error and goes on with placeholders, so a
// caller checks Err once, at the end. It is not safe for concurrent use.
type Reader struct {
	files *Checkpoint
	dtype op.DType
	seed  uint64
	asked map[string]bool // the names that were looked up
	err   error
}

// NewReader returns a reader of the checkpoint. Random tensors and placeholders have the given data type.
func NewReader(files *Checkpoint, dtype op.DType) *Reader {
	return &Reader{files: files, dtype: dtype, asked: map[string]bool{}}
}

// Tensor finds a vector or a matrix of floating-point numbers. A stack of matrices is returned as one tall
// matrix. For a bare config the tensor is random, with the given distribution.
func (r *Reader) Tensor(name string, random op.Distribution, shape ...int) *op.Tensor {
	r.asked[name] = true
	if !r.Random() && r.err == nil {
		var t *op.Tensor
		if t, r.err = r.files.Tensor(name, shape...); r.err == nil {
			return t
		}
	}
	random.Seed = r.NextSeed()
	rows, cols := tall(shape)
	return &op.Tensor{Name: name, DType: r.dtype, Rows: rows, Cols: cols, Random: random}
}

// Matrix finds the codes, scales or zero points of a quantized matrix, in one of the allowed data types.
func (r *Reader) Matrix(name string, rows, cols int, allowed ...op.DType) *op.Tensor {
	r.asked[name] = true
	if r.err == nil {
		var t *op.Tensor
		if t, r.err = r.files.Matrix(name, rows, cols, allowed...); r.err == nil {
			return t
		}
	}
	return &op.Tensor{DType: allowed[0], Rows: rows, Cols: cols}
}

// Bytes finds a tensor of unsigned bytes with the given shape, as a matrix with that many rows.
func (r *Reader) Bytes(name string, rows int, shape ...int) *op.Tensor {
	r.asked[name] = true
	if r.err == nil {
		var t *op.Tensor
		if t, r.err = r.files.Bytes(name, rows, shape...); r.err == nil {
			return t
		}
	}
	return &op.Tensor{DType: op.Byte, Rows: rows, Cols: rowLength(shape, rows)}
}

// Skip takes a tensor off the list that Unread returns.
func (r *Reader) Skip(name string) { r.asked[name] = true }

// NextSeed returns the seed of the next random tensor. Seeds follow the order in which tensors are asked for.
func (r *Reader) NextSeed() uint64 {
	r.seed++
	return r.seed
}

// Has reports whether the checkpoint stores a tensor of that name. It does not count as reading the tensor.
func (r *Reader) Has(name string) bool { return r.files.Has(name) }

// HasNumbers is like Has, for a tensor of unquantized floating-point numbers.
func (r *Reader) HasNumbers(name string) bool { return r.files.HasNumbers(name) }

// IsZero reports whether a stored tensor is a vector of zeros.
func (r *Reader) IsZero(name string) bool { return r.files.IsZero(name) }

// Random reports whether the checkpoint is a bare config.
func (r *Reader) Random() bool { return r.files.Random() }

// Dir returns the checkpoint's folder, for error messages.
func (r *Reader) Dir() string { return r.files.Dir }

// DType returns the data type of random tensors.
func (r *Reader) DType() op.DType { return r.dtype }

// Fail records an error, unless it is nil or there already is one.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Unread lists, in order, the stored tensors that nobody has asked for.
func (r *Reader) Unread() []string {
	return slices.DeleteFunc(r.files.Names(), func(name string) bool { return r.asked[name] })
}
