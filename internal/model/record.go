package model

import (
	"cmp"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/model/pass"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// Options says which rank's shard of the model to record, and how the back end is to store its weights. A zero
// Rank stands for the whole model.
type Options = block.Options

// Record checks the checkpoint's tensors against the config and returns the model as ops. They read from the
// checkpoint, which must stay open until they have been compiled.
func Record(c *Config, files *checkpoint.Checkpoint, options Options) (*op.Model, error) {
	options.Rank = cmp.Or(options.Rank, wholeModel)
	if err := c.CheckLayout(options.Rank.Layout); err != nil {
		return nil, err
	}
	recording, reader := c.forward(files, options)
	if err := c.checkWhole(reader); err != nil {
		return nil, err
	}
	return pass.Run(&recording.Trace, options.Rank), nil
}

var wholeModel = world.Rank{Layout: world.Single}

func (c *Config) forward(files *checkpoint.Checkpoint, options Options) (*block.Recording, *checkpoint.Reader) {
	reader := checkpoint.NewReader(files, c.DType)
	b := block.NewBuilder(&c.Spec, reader, c.Quantized, c.Roots(), options)
	c.blocks.Forward(b)
	return b.Recording, reader
}

// RecordShape is Record without a checkpoint: the model's tensors have names and shapes but no data yet.
// tied is the result of Tied for the checkpoint.
func RecordShape(c *Config, tied bool, options Options) (*op.Model, error) {
	settled := *c
	settled.Tied, settled.architectures = tied, nil // both were settled when the checkpoint was read
	return Record(&settled, &checkpoint.Checkpoint{}, options)
}

// Tied reports whether the checkpoint's output matrix is its token embedding.
func Tied(c *Config, files *checkpoint.Checkpoint) (bool, error) {
	m, err := Record(c, files, Options{})
	if err != nil {
		return false, err
	}
	tokens, output := embeddingsOf(m)
	return tokens == output, nil
}

// embeddingsOf returns the token embedding and the output matrix. Either is nil on a rank that lacks it.
func embeddingsOf(m *op.Model) (tokens, output *op.Weight) {
	for _, o := range m.Main {
		if embed, ok := o.(*op.Embed); ok && embed.In.Input == op.TokenIDs && tokens == nil {
			tokens = embed.Table
		} else if last, ok := o.(*op.Output); ok {
			output = last.Weight
		}
	}
	return tokens, output
}
