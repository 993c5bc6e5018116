// Package checkpoint reads a Hugging Face model folder: its config, its generation defaults and its
// weights, as safetensors or as torch.save writes them. It also reads TensorRT-LLM's checkpoints. What
// the tensors mean is the business of package model.
package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/text/pyjson"
)

const (
	configFile     = "config.json"
	generationFile = "generation_config.json"
)

// Checkpoint is an open model folder, or a config without weights. The zero value is a bare config.
type Checkpoint struct {
	// Dir is the folder, or "" for a bare config.
	Dir string
	// Config is the text of config.json.
	Config     []byte
	Generation Generation
	Mapping    Mapping

	set   tensorSet // nil without weights
	files []*os.File
}

func (c *Checkpoint) tensors() tensorSet {
	if c.set == nil {
		return emptySet{}
	}
	return c.set
}

// Open opens a model folder and checks that its weight files are whole. A path that names a file is
// taken as a bare config.json.
func Open(path string) (*Checkpoint, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{}
	if info.IsDir() {
		err = c.openFolder(path)
	} else if err = c.readConfig(path); err == nil && isTrtllm(c.Config) {
		err = fmt.Errorf("%s describes a TensorRT-LLM checkpoint, and only a Hugging Face config can stand for a model without its weights", path)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// WithoutTensors describes a model whose weights are kept elsewhere. dir may be empty.
func WithoutTensors(config []byte, dir string) (*Checkpoint, error) {
	c := &Checkpoint{Dir: dir, Config: config}
	return c, c.readGeneration()
}

// Random reports whether this is a bare config, whose weights are to be drawn at random.
func (c *Checkpoint) Random() bool { return c.Dir == "" }

// Has reports whether the checkpoint stores a tensor of that name.
func (c *Checkpoint) Has(name string) bool {
	_, ok := c.tensors().lookup(name)
	return ok
}

// HasNumbers reports whether the checkpoint stores a tensor of that name that Tensor can read.
func (c *Checkpoint) HasNumbers(name string) bool {
	t, _ := c.tensors().lookup(name)
	return t.holdsNumbers()
}

// Names lists the stored tensors in order.
func (c *Checkpoint) Names() []string { return c.tensors().names() }

// IsZero reports whether a tensor is a vector of zeros.
func (c *Checkpoint) IsZero(name string) bool {
	const longest = 1 << 24
	found, _ := c.tensors().lookup(name)
	if !found.holdsNumbers() || len(found.shape) != 1 || found.shape[0] > longest {
		return false
	}
	t := found.matrix(name, 1, found.shape[0])
	stored, numbers := make([]byte, t.RowBytes()), make([]float32, t.Cols)
	err := t.Source.ReadRows(stored, 0)
	t.DType.Decode(numbers, stored)
	return err == nil && !slices.ContainsFunc(numbers, func(x float32) bool { return x != 0 })
}

// Tensor returns a stored vector or matrix, which must have the given shape. A stack of matrices is returned
// as one tall matrix. The tensor can be read until the checkpoint is closed.
func (c *Checkpoint) Tensor(name string, shape ...int) (*op.Tensor, error) {
	return findNumbers(c.tensors(), c.Dir, name, shape)
}

func findNumbers(set tensorSet, dir, name string, shape []int) (*op.Tensor, error) {
	t, err := find(set, dir, name, shape)
	if err != nil {
		return nil, err
	}
	if !t.holdsNumbers() {
		return nil, fmt.Errorf("%s: tensor %s is %q, and only F64, F32, F16 and BF16 are supported unless %s has a quantization_config for it",
			t.path, name, t.element, configFile)
	}
	rows, cols := tall(shape)
	return t.matrix(name, rows, cols), nil
}

func find(set tensorSet, dir, name string, shape []int) (tensor, error) {
	t, ok := set.lookup(name)
	if !ok {
		return t, fmt.Errorf("%s: tensor %s is missing", dir, name)
	}
	if !slices.Equal(t.shape, shape) {
		return t, fmt.Errorf("%s: tensor %s has shape %v, but %s implies %v", t.path, name, t.shape, configFile, shape)
	}
	return t, nil
}

// Close closes the weight files.
func (c *Checkpoint) Close() error {
	var err error
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	c.files = nil
	return err
}

func (c *Checkpoint) readConfig(path string) error {
	text, err := pyjson.ReadFile(path, new(struct{}))
	if err != nil {
		return err
	}
	if c.Config, err = withQuantization(path, text); err != nil {
		return err
	}
	return c.readGeneration()
}

func (c *Checkpoint) openFolder(dir string) (err error) {
	c.Dir = dir
	if err := c.readConfig(filepath.Join(dir, configFile)); err != nil {
		return err
	}
	if isTrtllm(c.Config) {
		c.set, err = c.openTrtllm()
	} else {
		c.set, err = c.openHuggingFace()
	}
	return err
}
