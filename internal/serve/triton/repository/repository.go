// Package repository reads a Triton model repository that was made for TensorRT-LLM.
package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// Model is the definition of one model.
type Model struct {
	trtllm.Model
	Name string
	// Engine is the name under which the server has the weights and the tokenizer that the model uses.
	Engine string
	// Steps names the models that this one runs, if it is an ensemble or BLS.
	Steps []string
	// Decoupled and Parameters are only reported to clients.
	Decoupled  bool
	Parameters map[string]*inference.ModelParameter
	// Notes says what in the model's folder has no effect.
	Notes []string

	// Weights and Options are for engine.Open, in a model of the kind Tokens.
	Weights string
	Options engine.Options

	// saved is when config.pbtxt was last written.
	saved time.Time
}

// ChangedSince reports whether a model that was loaded as old has to be loaded again. As in Triton,
// it is enough to touch config.pbtxt.
func (m Model) ChangedSince(old *Model) bool {
	return !m.saved.Equal(old.saved) || m.Weights != old.Weights || m.Options.Tokenizer != old.Options.Tokenizer
}

// Default returns the five models, over an engine that the server has.
func Default(engine string) (models []Model) {
	for _, kind := range trtllm.Kinds {
		m := Model{Model: trtllm.Model{Kind: kind}, Name: kind.String(), Engine: engine, Decoupled: kind.Generates()}
		if kind == trtllm.Ensemble || kind == trtllm.BLS {
			m.Steps = []string{trtllm.Preprocessing.String(), trtllm.Tokens.String(), trtllm.Postprocessing.String()}
		}
		models = append(models, m)
	}
	return models
}

// Read returns the models in a folder, sorted by name. An engine's options start from base, and its parameters fill
// in those that base leaves unset. weights replaces the weights of the engines that it names.
func Read(dir string, base engine.Options, weights map[string]string) ([]Model, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var models []Model
	for _, entry := range entries {
		folder := filepath.Join(dir, entry.Name())
		file, err := os.Stat(filepath.Join(folder, configFile))
		if err != nil || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		m, err := readModel(folder, base)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(folder, configFile), err)
		}
		m.Weights, m.saved = cmp.Or(weights[m.Name], m.Weights), file.ModTime()
		models = append(models, m)
	}
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		if m := Named(models, name); m == nil || m.Kind != trtllm.Tokens {
			return nil, invalid.Engine.Errorf("names %q, and %s has no model of that name with an engine", name, dir)
		}
	}
	if err := link(models); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return models, nil
}

func readModel(folder string, base engine.Options) (Model, error) {
	config, err := readConfig(filepath.Join(folder, configFile))
	if err != nil {
		return Model{}, err
	}
	m, err := FromConfig(filepath.Base(folder), config, base)
	versions, _ := os.ReadDir(folder) // which has just been read from
	for _, version := range versions {
		script := filepath.Join(version.Name(), "model.py")
		if _, err := os.Stat(filepath.Join(folder, script)); err == nil {
			m.Notes = append(m.Notes, script+" is not run, so any changes in it have no effect")
		}
	}
	return m, err
}

// FromConfig returns the model that a configuration describes, not yet linked to its engine or steps.
func FromConfig(name string, config *inference.ModelConfig, base engine.Options) (Model, error) {
	kind, err := kindOf(config)
	if err != nil {
		return Model{}, fmt.Errorf("the model %s %w", name, err)
	}
	m := Model{
		Model: trtllm.Model{Kind: kind, MaxRows: max(int(config.MaxBatchSize), 0)}, Name: name, Options: base,
		Decoupled: config.GetModelTransactionPolicy().GetDecoupled(), Parameters: config.Parameters,
	}
	for _, step := range config.GetEnsembleScheduling().GetStep() {
		m.Steps = append(m.Steps, step.ModelName)
	}
	if size := config.GetDynamicBatching().GetDefaultQueuePolicy().GetMaxQueueSize(); size > 0 && base.MaxQueueSize == serve.DefaultQueueSize {
		m.Options.MaxQueueSize = int(size)
	}
	if kind == trtllm.Tokens {
		if err := m.checkEngineParameters(); err != nil {
			return Model{}, fmt.Errorf("the model %s %w", name, err)
		}
	}
	m.applyParameters()
	return m, nil
}

// kindOf tells the Python models apart by their inputs, since their folders can have any names.
func kindOf(config *inference.ModelConfig) (trtllm.Kind, error) {
	takes := func(name string) bool {
		return slices.ContainsFunc(config.Input, func(in *inference.ModelInput) bool { return in.Name == name })
	}
	switch backend := cmp.Or(config.Backend, config.Platform); {
	case backend == "tensorrtllm":
		return trtllm.Tokens, nil
	case backend == "ensemble" && takes("text_input"):
		return trtllm.Ensemble, nil
	case backend != "python" && backend != "ensemble" && !isUnfilled(backend):
		return 0, fmt.Errorf("is of the backend %q, and aloft replaces only TensorRT-LLM's", backend)
	case takes("input_ids") && takes("request_output_len"):
		return trtllm.Tokens, nil
	case takes("QUERY"):
		return trtllm.Preprocessing, nil
	case takes("TOKENS_BATCH"):
		return trtllm.Postprocessing, nil
	case takes("text_input") && takes("max_tokens"):
		return trtllm.BLS, nil
	}
	return 0, errors.New("has the inputs of none of TensorRT-LLM's five models, and aloft runs no Python")
}

// Opener returns the way to load the weights of a model of the kind Tokens.
func (m Model) Opener() serve.Opener {
	return func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error) {
		options := m.Options
		watch(&options)
		opened, err := engine.Open(ctx, m.Weights, options)
		if err != nil {
			return nil, fmt.Errorf("%s (which %v %s=MODEL can give other weights): %w", m.Name, invalid.Engine, m.Name, err)
		}
		return opened, nil
	}
}

// Named returns the model of a name, or nil.
func Named(models []Model, name string) *Model {
	if i := slices.IndexFunc(models, func(m Model) bool { return m.Name == name }); i >= 0 {
		return &models[i]
	}
	return nil
}
