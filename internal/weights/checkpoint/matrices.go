package checkpoint

import (
	"os"

	"github.com/aloft/aloft/internal/op"
)

// Matrices lists the tensors of a standalone weights file, such as a LoRA adapter's. A tensor that is not a
// matrix of floating-point numbers is nil. The others can be read while the file is open.
func Matrices(file *os.File) (map[string]*op.Tensor, error) {
	set := fileSet{}
	if err := listTensors(file, set); err != nil {
		return nil, err
	}
	matrices := make(map[string]*op.Tensor, len(set))
	for name := range set {
		matrices[name] = nil
		if t, _ := set.lookup(name); t.holdsNumbers() && len(t.shape) == 2 {
			matrices[name] = t.matrix(name, t.shape[0], t.shape[1])
		}
	}
	return matrices, nil
}
