package model

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// Options says which rank's shard of the model to record, and how the back end is to store its weights.
type Options struct {
	// Rank is zero for the whole model.
	Rank world.Rank
	// Layers applies to the matrices of attention and the MLP. It and Output must be zero for a
	// checkpoint that is quantized already.
	Layers op.Quantization
	// Output applies to the output matrix, and so to the token embedding of a tied model.
	Output op.Quantization
}

// Record checks the checkpoint's tensors against the config and returns the model as a program. The
// program reads from the checkpoint, which must stay open until it has been compiled.
func Record(c *Config, files *checkpoint.Checkpoint, options Options) (*op.Program, error) {
	rank := cmp.Or(options.Rank, world.Rank{Layout: world.Single})
	if err := c.CheckLayout(rank.Layout); err != nil {
		return nil, err
	}
	w, err := findWeights(c, files, options)
	if err != nil {
		return nil, err
	}
	b := newBuilder(rank, len(w.layers))
	decoder(b, c, w)
	return b.finish(c.Vocab), nil
}

// RecordShape is Record without a checkpoint: the program's tensors have names and shapes but no data yet.
// tied is the result of Tied for the checkpoint.
func RecordShape(c *Config, tied bool, options Options) (*op.Program, error) {
	settled := *c
	settled.tied, settled.architectures = tied, nil // both were settled when the checkpoint was read
	return Record(&settled, &checkpoint.Checkpoint{}, options)
}

// Tied reports whether the checkpoint's output matrix is its token embedding.
func Tied(c *Config, files *checkpoint.Checkpoint) (bool, error) {
	w, err := findWeights(c, files, Options{})
	return w.output == w.tokens, err
}

// decoder is the pre-norm transformer that every family shares. A norm that a family lacks is nil,
// and does nothing.
func decoder(b *builder, c *Config, w *weights) {
	x := b.embed(w.tokens, c.embeddingScale, w.positions)
	for _, l := range w.layers {
		b.startLayer()
		qkv := b.linear(b.norm(x, l.attentionNorm), l.qkv)
		attended := b.norm(b.linear(b.attention(qkv, l.attention), l.out), l.postAttentionNorm)
		mlp := func(x *value) *value {
			if l.moe != nil {
				return b.experts(b.norm(x, l.mlpNorm), l.moe, c.activation)
			}
			hidden := b.activated(b.norm(x, l.mlpNorm), l.up, c.activation, c.gated)
			return b.norm(b.linear(hidden, l.down), l.postMLPNorm)
		}
		if c.parallelBranches {
			x = b.add(b.add(x, attended), mlp(x))
		} else {
			x = b.add(x, attended)
			x = b.add(x, mlp(x))
		}
	}
	b.output(b.norm(x, w.finalNorm), w.output, c.logitCap)
}
