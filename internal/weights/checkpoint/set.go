package checkpoint

import (
	"maps"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// tensorSet is the named tensors of one file format. It presents them with the names and shapes of a Hugging
// Face checkpoint, so nothing above it knows the format. Checkpoint owns the open files, and checks each
// tensor's shape and type against what the caller expects.
//
// A set does not change once it is open, and is safe for concurrent use. Neither method reads any weights.
type tensorSet interface {
	// names lists all that the files hold, in order. It includes the tensors that lookup cannot present, so
	// that a model which would leave them unread is refused.
	names() []string
	lookup(name string) (t tensor, ok bool)
}

// tensor describes one member of a tensorSet.
type tensor struct {
	shape []int
	// element is the element type as safetensors names it, such as "BF16".
	element string
	// path is the file or folder that error messages name.
	path string
	// rows returns the elements in row-major order, as rows of rowBytes each and in the data type that
	// elementFormats gives. The source can be read until the checkpoint is closed.
	rows func(rowBytes int) op.Source
}

// dtype returns the type in which the tensor is read, or 0 if it cannot be.
func (t tensor) dtype() op.DType { return elementFormats[t.element] }

// holdsNumbers reports whether the elements are unquantized floating-point numbers.
func (t tensor) holdsNumbers() bool { return slices.Contains(numberFormats, t.dtype()) }

// matrix presents the tensor as a matrix with the same number of elements.
func (t tensor) matrix(name string, rows, cols int) *op.Tensor {
	m := &op.Tensor{Name: name, DType: t.dtype(), Rows: rows, Cols: cols}
	m.Source = t.rows(m.RowBytes())
	return m
}

// tall returns the size of a vector, a matrix or a stack of matrices as one tall matrix.
func tall(shape []int) (rows, cols int) {
	rows = 1
	for _, size := range shape[:len(shape)-1] {
		rows *= size
	}
	return rows, shape[len(shape)-1]
}

// fileSet is the tensors of safetensors and torch.save files, just as they are stored.
type fileSet map[string]storedTensor

func (s fileSet) names() []string { return slices.Sorted(maps.Keys(s)) }

func (s fileSet) lookup(name string) (tensor, bool) {
	stored, ok := s[name]
	if !ok {
		return tensor{}, false
	}
	return tensor{stored.Shape, stored.DType, stored.file.Name(), stored.rows}, true
}

// emptySet is the tensors of a bare config, and of a model whose weights are in an engine.
type emptySet struct{}

func (emptySet) names() []string { return nil }

func (emptySet) lookup(string) (tensor, bool) { return tensor{}, false }
