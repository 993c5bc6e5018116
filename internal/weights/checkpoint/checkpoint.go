// Package checkpoint reads a Hugging Face model folder: its config, its generation defaults and its
// weights, as safetensors or as torch.save writes them. It also reads TensorRT-LLM's checkpoints. What
// the tensors mean is the business of package model.
package checkpoint

import (
	"errors"
	"fmt"
	"maps"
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

// Checkpoint is an open model folder, or a config without weights.
type Checkpoint struct {
	// Dir is the folder, or "" for a bare config.
	Dir string
	// Config is the text of config.json.
	Config     []byte
	Generation Generation
	Mapping    Mapping

	joined  map[string]*op.Tensor // merged from a TensorRT-LLM checkpoint's shards; nil for an unknown tensor
	tensors map[string]storedTensor
	files   []*os.File
}

// Open opens a model folder and checks that its weight files are whole. A path that names a file is
// taken as a bare config.json.
func Open(path string) (*Checkpoint, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{tensors: map[string]storedTensor{}}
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
	_, ok := c.tensors[name]
	return ok || c.joined[name] != nil
}

// Names lists the stored tensors in order.
func (c *Checkpoint) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.tensors)), maps.Keys(c.joined))
	slices.Sort(names)
	return names
}

// IsZero reports whether a tensor is a vector of zeros.
func (c *Checkpoint) IsZero(name string) bool {
	const longest = 1 << 24
	shape := c.tensors[name].Shape
	if len(shape) != 1 || shape[0] > longest {
		return false
	}
	t, err := c.Tensor(name, shape...)
	if err != nil {
		return false
	}
	stored, numbers := make([]byte, t.RowBytes()), make([]float32, t.Cols)
	err = t.Source.ReadRows(stored, 0)
	t.DType.Decode(numbers, stored)
	return err == nil && !slices.ContainsFunc(numbers, func(x float32) bool { return x != 0 })
}

// Tensor returns a stored vector or matrix, which must have the given shape. A stack of matrices is returned
// as one tall matrix. The tensor can be read until the checkpoint is closed.
func (c *Checkpoint) Tensor(name string, shape ...int) (*op.Tensor, error) {
	if t := c.joined[name]; t != nil {
		if t.Cols != shape[len(shape)-1] || len(shape) > 1 && t.Rows != shape[0] {
			return nil, fmt.Errorf("%s: the shards of %s make %d x %d, but %s implies %v", c.Dir, name, t.Rows, t.Cols, configFile, shape)
		}
		return t, nil
	}
	stored, err := c.find(name, shape)
	if err != nil {
		return nil, err
	}
	dtype := elementFormats[stored.DType]
	if !slices.Contains(numberFormats, dtype) {
		return nil, fmt.Errorf("%s: tensor %s is %q, and only F64, F32, F16 and BF16 are supported unless %s has a quantization_config for it",
			stored.file.Name(), name, stored.DType, configFile)
	}
	t := &op.Tensor{Name: name, DType: dtype, Rows: 1, Cols: shape[len(shape)-1]}
	for _, size := range shape[:len(shape)-1] {
		t.Rows *= size
	}
	t.Source = stored.rows(t.RowBytes())
	return t, nil
}

func (c *Checkpoint) find(name string, shape []int) (storedTensor, error) {
	stored, ok := c.tensors[name]
	if !ok {
		return stored, fmt.Errorf("%s: tensor %s is missing", c.Dir, name)
	}
	if !slices.Equal(stored.Shape, shape) {
		return stored, fmt.Errorf("%s: tensor %s has shape %v, but %s implies %v",
			stored.file.Name(), name, stored.Shape, configFile, shape)
	}
	return stored, nil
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

func (c *Checkpoint) openFolder(dir string) error {
	c.Dir = dir
	if err := c.readConfig(filepath.Join(dir, configFile)); err != nil {
		return err
	}
	if isTrtllm(c.Config) {
		return c.openTrtllm()
	}
	shards, err := listShards(dir, c.Config)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		if err := c.openShard(filepath.Join(dir, shard)); err != nil {
			return err
		}
	}
	return nil
}
