package checkpoint

import (
	"os"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// Matrices lists the tensors of a standalone weights file, such as a LoRA adapter's. A tensor that is not a
// matrix of floating-point numbers is nil. The others can be read while the file is open.
func Matrices(file *os.File) (map[string]*op.Tensor, error) {
	tensors := map[string]storedTensor{}
	if err := listTensors(file, tensors); err != nil {
		return nil, err
	}
	matrices := make(map[string]*op.Tensor, len(tensors))
	for name, stored := range tensors {
		matrices[name] = nil
		if dtype := elementFormats[stored.DType]; slices.Contains(numberFormats, dtype) && len(stored.Shape) == 2 {
			t := &op.Tensor{Name: name, DType: dtype, Rows: stored.Shape[0], Cols: stored.Shape[1]}
			t.Source, matrices[name] = stored.rows(t.RowBytes()), t
		}
	}
	return matrices, nil
}
