package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// mamba has a Mamba or Mamba-2 mixer in every layer, and neither attention nor an MLP.
type mamba struct {
	embeddings *block.Embeddings
	norm       block.Norm
	mixer      block.Block
}

func (m *mamba) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		x = b.Add(x, m.mixer.Apply(b.At("mixer"), m.norm.Apply(b.At("norm"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm_f"), x))
}

// readMamba reads all but the mixer.
func readMamba(c *block.Config) *mamba {
	c.MaxSeqLen, c.Layers = c.Size("max_position_embeddings", config.MaxPositions), c.Size("num_hidden_layers", config.MaxLayers)
	c.Width = c.Size("hidden_size", config.MaxWidth)
	c.OneOf("hidden_act", "silu", "swish")
	return &mamba{embeddings: block.NewEmbeddings(c, "embeddings", "lm_head"), norm: block.Norm{Epsilon: c.Positive("layer_norm_epsilon")}}
}

var mambaRoots = []string{"backbone.", "model.", ""}

// A recurrence has no longest context, but a slot's tokens need a bound.
const mambaDefaults = `"max_position_embeddings": 131072, "hidden_act": "silu", "layer_norm_epsilon": 1e-5, "conv_kernel": 4,
	"expand": 2, "use_conv_bias": true`

var mambaFamily = Family{
	Architectures: "MambaForCausalLM",
	Roots:         mambaRoots,
	Defaults:      `{` + mambaDefaults + `, "state_size": 16, "time_step_rank": "auto", "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		m := readMamba(c)
		channels := c.Count("intermediate_size", config.MaxWidth) // which transformers prefers to expand
		if channels == 0 {
			channels = expandedHeadDim(c, "expand", 1)
		}
		m.mixer = block.ReadMamba(c, channels)
		return m
	},
}

var mamba2Family = Family{
	Architectures: "Mamba2ForCausalLM",
	Roots:         mambaRoots,
	Defaults:      `{` + mambaDefaults + `, "state_size": 128, "num_heads": 128, "n_groups": 8}`,
	Read: func(c *block.Config) Model {
		m, heads := readMamba(c), c.Size("num_heads", config.MaxHeads)
		m.mixer = block.NewMamba2(c, block.Recurrent{
			Heads: heads, ValueDim: expandedHeadDim(c, "expand", heads), KeyHeads: c.Size("n_groups", config.MaxHeads),
			KeyDim: c.Size("state_size", config.MaxHeadDim), Taps: c.Size("conv_kernel", op.MaxTaps), Epsilon: m.norm.Epsilon,
		}, block.Get[bool](c, "use_bias"), block.Get[bool](c, "use_conv_bias"))
		return m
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
