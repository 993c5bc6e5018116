package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/hub"
)

// Fetch returns the path of a model, and downloads it first if name is a repository on the hub. A model that
// aloft cannot run is refused before its weights are downloaded.
func Fetch(ctx context.Context, name string, options hub.Options) (path string, err error) {
	options.Check = func(dir string) error {
		bare, err := checkpoint.Open(filepath.Join(dir, "config.json"))
		if err != nil {
			return err
		}
		config, err := model.Parse(bare.Config)
		if err != nil {
			return err
		}
		return config.CheckArchitecture()
	}
	return hub.Resolve(ctx, name, options)
}

// Find is Fetch and then Open.
func Find(ctx context.Context, name string, options hub.Options, rank int) (Source, error) {
	path, err := Fetch(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return Open(path, rank)
}

// FindConfig is Find for a model's config alone: it downloads and opens no weights, so the result needs no
// Close. It refuses engines and TensorRT-LLM checkpoints.
func FindConfig(ctx context.Context, name, revision string) (Source, error) {
	var partial string
	errEnough := errors.New("the weights are not needed")
	path, err := hub.Resolve(ctx, name, hub.Options{Revision: revision, Check: func(dir string) error {
		partial = dir
		return errEnough
	}})
	if errors.Is(err, errEnough) {
		path = partial
	} else if err != nil {
		return nil, err
	}
	if config, err := engineConfigIn(path); err != nil {
		return nil, err
	} else if config != nil {
		return nil, fmt.Errorf("%s is an engine, whose precision and layout are fixed: name the model that it was built from", name)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return openCheckpoint(path, filepath.Join(path, "config.json"))
	}
	return openCheckpoint(path, path)
}
