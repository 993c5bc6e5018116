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

// HasNumbers reports whether the checkpoint stores a tensor of that name that Tensor can read.
func (c *Checkpoint) HasNumbers(name string) bool {
	return slices.Contains(numberFormats, elementFormats[c.tensors[name].DType]) || c.joined[name] != nil
}

// Matrix is like Tensor, for the codes, scales and zero points of a quantized matrix, in one of the allowed
// formats. An op.Byte is signed. Dimensions of size 1 are ignored, since libraries differ in which they keep.
func (c *Checkpoint) Matrix(name string, rows, cols int, allowed ...op.DType) (*op.Tensor, error) {
	squeezed := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
	}
	shape := []int{rows, cols}
	if own := c.tensors[name].Shape; slices.Equal(squeezed(own), squeezed(shape)) {
		shape = own
	}
	stored, err := c.find(name, shape)
	if err != nil {
		return nil, err
	}
	dtype := elementFormats[stored.DType]
	if !slices.Contains(allowed, dtype) {
		return nil, fmt.Errorf("%s: tensor %s is %q, which the quantization_config of %s does not imply",
			stored.file.Name(), name, stored.DType, configFile)
	}
	t := &op.Tensor{Name: name, DType: dtype, Rows: rows, Cols: cols}
	t.Source = stored.rows(t.RowBytes())
	return t, nil
}
