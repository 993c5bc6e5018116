package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/text/pyjson"
)

// modelOptFile is where older releases of ModelOpt keep what newer ones add to config.json.
const modelOptFile = "hf_quant_config.json"

// withQuantization returns the text of the config at path, with the quantization_config that a file
// beside it may hold.
func withQuantization(path string, text []byte) ([]byte, error) {
	const key = "quantization_config"
	var config map[string]json.RawMessage
	if err := pyjson.Decode(text, &config); err != nil || len(config) == 0 || config[key] != nil || filepath.Base(path) != configFile {
		return text, err
	}
	var beside struct {
		Quantization map[string]any `json:"quantization"`
	}
	path = filepath.Join(filepath.Dir(path), modelOptFile)
	_, err := pyjson.ReadFile(path, &beside)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return text, nil
	case err != nil:
		return nil, err
	case beside.Quantization == nil:
		return nil, fmt.Errorf("%s: quantization is missing", path)
	}
	beside.Quantization["quant_method"] = "modelopt"
	if config[key], err = json.Marshal(beside.Quantization); err != nil {
		return nil, err
	}
	return json.Marshal(config)
}

// Matrix is like Tensor, for the codes, scales and zero points of a quantized matrix, in one of the allowed
// formats. An op.Byte is signed. Dimensions of size 1 are ignored, since libraries differ in which they keep.
func (c *Checkpoint) Matrix(name string, rows, cols int, allowed ...op.DType) (*op.Tensor, error) {
	squeezed := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
	}
	shape := []int{rows, cols}
	if own, ok := c.tensors().lookup(name); ok && slices.Equal(squeezed(own.shape), squeezed(shape)) {
		shape = own.shape
	}
	t, err := find(c.tensors(), c.Dir, name, shape)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(allowed, t.dtype()) || t.element == unsignedByte {
		return nil, notImplied(name, t)
	}
	return t.matrix(name, rows, cols), nil
}

// Bytes returns a tensor of unsigned bytes, which must have the given shape, as a matrix with that many rows.
func (c *Checkpoint) Bytes(name string, rows int, shape ...int) (*op.Tensor, error) {
	t, err := find(c.tensors(), c.Dir, name, shape)
	if err != nil {
		return nil, err
	}
	if t.element != unsignedByte {
		return nil, notImplied(name, t)
	}
	return t.matrix(name, rows, rowLength(shape, rows)), nil
}

// rowLength returns the columns of a matrix that has the elements of shape in the given number of rows.
func rowLength(shape []int, rows int) int {
	lines, length := tall(shape)
	return lines / rows * length
}

func notImplied(name string, t tensor) error {
	return fmt.Errorf("%s: tensor %s is %q, which the quantization_config of %s does not imply", t.path, name, t.element, configFile)
}
