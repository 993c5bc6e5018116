package checkpoint

import (
	"os"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// Matrices lists a safetensors file that belongs to no model. A tensor that is not a matrix of
// floating-point numbers is nil. The others can be read while the file is open.
func Matrices(file *os.File) (map[string]*op.Tensor, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	entries, err := readHeader(file, info.Size())
	matrices := make(map[string]*op.Tensor, len(entries))
	for name, e := range entries {
		matrices[name] = nil
		if dtype := elementFormats[e.DType]; slices.Contains(numberFormats, dtype) && len(e.Shape) == 2 {
			t := &op.Tensor{Name: name, DType: dtype, Rows: e.Shape[0], Cols: e.Shape[1]}
			t.Source, matrices[name] = storedTensor{e, file}.rows(t.RowBytes()), t
		}
	}
	return matrices, err
}
