package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// mamba2 has a Mamba-2 mixer in every layer, and neither attention nor an MLP.
type mamba2 struct {
	embeddings *block.Embeddings
	norm       block.Norm
	mixer      block.Block
}

func (m *mamba2) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		x = b.Add(x, m.mixer.Apply(b.At("mixer"), m.norm.Apply(b.At("norm"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm_f"), x))
}

var mamba2Family = Family{
	Architectures: "Mamba2ForCausalLM",
	Roots:         []string{"backbone.", "model.", ""},
	// A recurrence has no longest context, but a slot's tokens need a bound.
	Defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "layer_norm_epsilon": 1e-5, "num_heads": 128,
		"n_groups": 8, "state_size": 128, "conv_kernel": 4, "expand": 2, "use_conv_bias": true}`,
	Read: func(c *block.Config) Model {
		c.MaxSeqLen, c.Layers = c.Size("max_position_embeddings", config.MaxPositions), c.Size("num_hidden_layers", config.MaxLayers)
		c.Width = c.Size("hidden_size", config.MaxWidth)
		c.OneOf("hidden_act", "silu", "swish")
		heads, epsilon := c.Size("num_heads", config.MaxHeads), c.Positive("layer_norm_epsilon")
		mixer := block.NewMamba2(c, block.Recurrent{
			Heads: heads, ValueDim: expandedHeadDim(c, "expand", heads), KeyHeads: c.Size("n_groups", config.MaxHeads),
			KeyDim: c.Size("state_size", config.MaxHeadDim), Taps: c.Size("conv_kernel", op.MaxTaps), Epsilon: epsilon,
		}, block.Get[bool](c, "use_bias"), block.Get[bool](c, "use_conv_bias"))
		return &mamba2{block.NewEmbeddings(c, "embeddings", "lm_head"), block.Norm{Epsilon: epsilon}, mixer}
	},
}

// expandedHeadDim returns the size of a head of a mixer whose width is a key's multiple of the model's.
func expandedHeadDim(c *block.Config, key string, heads int) int {
	const largest = 64
	width := c.Size(key, largest) * c.Width
	if width%heads != 0 {
		c.RefuseConflict("a mixer of width %d does not divide into %d heads", width, heads)
	}
	return max(width/heads, 1)
}
