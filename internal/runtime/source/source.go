// Package source finds a model's files and puts every kind of them behind one interface: a Hugging Face folder,
// a TensorRT-LLM checkpoint, a bare config.json, and an engine on disk or in memory.
package source

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/pyjson"
	"github.com/aloft/aloft/internal/text/tokenizer"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/enginefile"
)

// Source is a model's open files. Its methods may be called from any goroutine.
type Source interface {
	// About describes the files. The caller must not change the result.
	About() *About
	// Record returns a rank's program, which reads its weights from the source until it has been compiled.
	Record(*model.Config, model.Options) (*op.Model, error)
	// Tied reports whether the output matrix is the token embedding.
	Tied(*model.Config) (bool, error)
	// Fingerprint is equal in the processes that have opened the same weights.
	Fingerprint() (uint32, error)
	Close() error
}

// About is all that is known of a model without reading a weight.
type About struct {
	// Name is what messages call the files.
	Name string
	// Config is the text of a Hugging Face config.json.
	Config     []byte
	Generation checkpoint.Generation
	// TextDir is the folder with the tokenizer and the chat template, or is empty.
	TextDir string
	// Shards is the layout in which the weights are stored. It is zero for weights that are stored whole.
	Shards world.Layout
	Fixed  Fixed

	// Random says that there are no weights, and that random ones take their place.
	Random bool
	// HasAdapter says that the folder also holds a LoRA adapter.
	HasAdapter bool
	// Borrowed says that the weights lie in the caller's memory, which may be freed once the model has loaded.
	Borrowed bool
}

// Fixed is the choices that were made when the files were written. A zero field leaves the choice open, so the
// whole is zero for a checkpoint.
type Fixed struct {
	Layout       world.Layout
	GPUsPerNode  int
	DType        string
	Quantization string

	MaxBatchSize, MaxNumTokens, MaxSeqLen, MaxBeamWidth int
	TokensPerBlock                                      int
	// NoReuse lists the reasons why prefix caching must be off. Each continues "the engine was built".
	NoReuse []string
}

// IsEngine reports whether the files were written by aloft build.
func (a *About) IsEngine() bool { return a.Fixed.Layout != world.Layout{} }

// Tokenizer loads the tokenizer in the folder other or, if that is empty, the model's own. It returns nil if the
// model has none.
func (a *About) Tokenizer(other string) (*tokenizer.Tokenizer, tokenizer.Model, error) {
	var none tokenizer.Model
	dir := cmp.Or(other, a.TextDir)
	if dir == "" {
		return nil, none, nil
	}
	madeFor, err := tokenizer.ModelIn(dir, a.Config)
	if err != nil {
		return nil, none, err
	}
	loaded, err := tokenizer.Load(dir, madeFor)
	if errors.Is(err, tokenizer.ErrNone) && other == "" {
		return nil, none, nil
	}
	return loaded, madeFor, err
}

// Open opens the files at a path. rank is the first that this process runs: under an MPI launcher, a process
// needs only its own rank's file of an engine.
func Open(path string, rank int) (Source, error) {
	config, err := engineConfigIn(path)
	if err != nil {
		return nil, err
	}
	if config != nil {
		return openEngineFolder(path, config, rank)
	}
	return openCheckpoint(path, path)
}

// engineConfigIn returns nil unless path is an engine's folder.
func engineConfigIn(path string) (*enginefile.Config, error) {
	file := filepath.Join(path, enginefile.ConfigFile)
	text, err := pyjson.ReadFile(file, new(struct{}))
	if err != nil {
		return nil, nil //nolint:nilerr // a bare config, or a fault that checkpoint.Open explains
	}
	config, err := enginefile.ParseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return config, nil
}
