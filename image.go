package aloft

import (
	"context"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// An Image is an engine from `aloft build` that is held in memory.
type Image struct {
	// Config is the text of its config.json, whose limits the caller may change.
	Config []byte
	// Ranks has the contents of rank0.engine, rank1.engine and so on. A process under an MPI launcher
	// needs only its own, and may leave the others nil.
	Ranks [][]byte
	// Dir is a folder with the tokenizer, the chat template and generation_config.json. Without one,
	// the model takes and gives only token ids.
	Dir string
}

// OpenImage is [Open] for an engine in memory, which may be freed once it returns.
func OpenImage(ctx context.Context, image Image, options Options) (*Model, error) {
	e, err := engine.OpenImage(ctx, engine.Image(image), options.internal())
	if err != nil {
		return nil, err
	}
	return &Model{e}, nil
}
