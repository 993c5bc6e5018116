package block

import (
	"math"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// PerLayerEmbeddings (PLE) give each layer a short vector of its own for each token, which the layer gates and adds to
// the residual stream. The matrices are small, so every rank has all of them and needs no collective.
type PerLayerEmbeddings struct {
	width, vocab int
	norm         Norm
	activation   op.Activation
}

// ReadPerLayerEmbeddings returns nil if the config has none.
func ReadPerLayerEmbeddings(c *Config, norm Norm, activation op.Activation) *PerLayerEmbeddings {
	width := c.Count("hidden_size_per_layer_input", config.MaxWidth/c.Layers)
	if width == 0 {
		return nil
	}
	p := &PerLayerEmbeddings{width, c.Size("vocab_size_per_layer_input", config.MaxVocab), norm, activation}
	if p.vocab < c.Vocab {
		c.RefuseConflict("vocab_size_per_layer_input is %d, which leaves some of the %d tokens without per-layer embeddings", p.vocab, c.Vocab)
	}
	return p
}

// Embed returns the vectors of all layers side by side, for the token embeddings x:
//
//	(√width · table[token] + norm(projection(x) / √x.Width)) / √2
//
// The constant factors are folded into the lookup, and into the norm's gain and epsilon.
func (p *PerLayerEmbeddings) Embed(b *Builder, x *op.Value) *op.Value {
	all := b.spec.Layers * p.width
	table := view.SliceRows(b.tensor("embed_tokens_per_layer.weight", p.vocab, all), 0, b.spec.Vocab)
	looked := b.lookUp(op.TokenIDs, b.table(table, "per_layer_tokens"), math.Sqrt(float64(p.width)/2))

	gain := view.Affine(p.norm.gain(b.At("per_layer_projection_norm"), p.width), 1/math.Sqrt2, 0)
	norm := &op.Norm{
		Out: &op.Value{Width: all}, In: b.replicated(x, "per_layer_model_projection", PerLayerIn, all).Out,
		Gain: renamed(gain, b.engineName("per_layer_norm")), Epsilon: float32(p.norm.Epsilon * float64(x.Width)),
	}
	b.record(norm)
	return b.Add(looked, norm.Out)
}

// Branch returns what b's layer adds to the residual stream x. embeddings is the result of Embed.
func (p *PerLayerEmbeddings) Branch(b *Builder, x, embeddings *op.Value) *op.Value {
	gate := b.replicated(x, "per_layer_input_gate", PerLayerGate, p.width)
	gate.Activation = p.activation
	h := b.Gate(gate.Out, op.Identity, embeddings.Columns(b.layer*p.width, p.width))
	return p.norm.Apply(b.At("post_per_layer_input_norm"), b.replicated(h, "per_layer_projection", PerLayerOut, x.Width).Out)
}

// replicated records a linear layer that tensor parallelism does not shard.
func (b *Builder) replicated(x *op.Value, module string, role Role, outputs int) *op.Linear {
	l := linear{layers: oneLayer(module, outputs), inputs: x.Width}
	return b.matmul(x, l.weight(b, role, span{0, outputs}.ofOutputs))
}
