package family

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// nemotronH is Nemotron-H and Nemotron 3. A layer has one mixer: Mamba-2, attention without positions, an MLP or an
// MoE. The last two have a squared ReLU and no gate.
type nemotronH struct {
	embeddings *block.Embeddings
	norm       block.Norm
	mixers     []block.Block // by layer
}

func (m *nemotronH) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		x = b.Add(x, m.mixers[b.Layer()].Apply(b.At("mixer"), m.norm.Apply(b.At("norm"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm_f"), x))
}

// nemotronMoE has a shared expert beside the routed ones, which may work on a narrower projection of their input.
type nemotronMoE struct {
	experts     *block.Experts
	shared      *block.MLP
	latentWidth int // or 0
}

func (m *nemotronMoE) Apply(b *block.Builder, x *op.Value) *op.Value {
	shared := m.shared.Apply(b.At("shared_experts"), x)
	if m.latentWidth == 0 {
		return b.Add(shared, m.experts.Apply(b, x))
	}
	routed := m.experts.ApplyRouted(b, b.Project("fc1_latent_proj", x, m.latentWidth, m.shared.Bias), x)
	return b.Add(shared, b.Project("fc2_latent_proj", routed, x.Width, m.shared.Bias))
}

var nemotronHFamily = Family{
	Architectures: "NemotronHForCausalLM",
	Roots:         []string{"backbone.", "model.", ""},
	Defaults: `{"max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "num_key_value_heads": 8, "head_dim": 128,
		"intermediate_size": 21504, "mlp_hidden_act": "relu2", "ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64,
		"n_groups": 8, "conv_kernel": 4, "use_conv_bias": true, "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
		"moe_shared_expert_intermediate_size": 7688, "routed_scaling_factor": 1, "norm_topk_prob": true}`,
	Read: func(c *block.Config) Model {
		types := readNemotronLayers(c)
		c.MaxSeqLen = c.Size("max_position_embeddings", config.MaxPositions)
		c.Width, c.MLPWidth = c.Size("hidden_size", config.MaxWidth), c.Size("intermediate_size", config.MaxWidth)
		m := &nemotronH{embeddings: block.NewEmbeddings(c, "embeddings", "lm_head"), norm: block.Norm{Epsilon: c.Positive("layer_norm_epsilon")}}
		mixers := map[string]block.Block{}
		for _, kind := range types {
			if mixers[kind] == nil {
				mixers[kind] = readNemotronMixer(c, kind)
			}
			m.mixers = append(m.mixers, mixers[kind])
		}
		c.Disregard("attention_bias", "mlp_bias") // transformers ignores the first, and a model may have no MLP
		return m
	},
}

// readNemotronLayers reads the layers' types, and so their number, from a list or from a letter for each.
func readNemotronLayers(c *block.Config) []string {
	letters := map[byte]string{'M': block.LinearAttention, '*': block.FullAttention, '-': "mlp", 'E': "moe"}
	pattern := block.Get[string](c, "hybrid_override_pattern")
	if c.Layers = cmp.Or(len(block.Get[[]string](c, "layers_block_type")), len(pattern)); c.Layers < 1 || c.Layers > config.MaxLayers {
		c.Refuse("layers_block_type or hybrid_override_pattern must give from 1 to %d layers", config.MaxLayers)
		c.Layers = 0
	}
	usual := func(layer int) string { return cmp.Or(letters[pattern[layer]], pattern[layer:][:1]) }
	return c.LayerTypes("layers_block_type", usual, slices.Collect(maps.Values(letters))...)
}

func readNemotronMixer(c *block.Config, kind string) block.Block {
	mlp := func(width int) *block.MLP {
		mlp := block.PlainMLP(c, width, "up_proj", c.Activation("mlp_hidden_act"), "down_proj")
		mlp.Bias = block.Get[bool](c, "mlp_bias")
		return mlp
	}
	switch kind {
	case block.LinearAttention:
		c.OneOf("mamba_hidden_act", "silu", "swish")
		return block.NewMamba2(c, block.Recurrent{
			Heads: c.Size("mamba_num_heads", config.MaxHeads), ValueDim: c.Size("mamba_head_dim", config.MaxHeadDim),
			KeyHeads: c.Size(c.FirstKey("mamba_n_groups", "n_groups"), config.MaxHeads), KeyDim: c.Size("ssm_state_size", config.MaxHeadDim),
			Taps: c.Size(c.FirstKey("mamba_d_conv", "conv_kernel"), op.MaxTaps), Epsilon: c.Positive("layer_norm_epsilon"),
		}, block.Get[bool](c, "use_bias"), block.Get[bool](c, c.FirstKey("mamba_conv_bias", "use_conv_bias")))
	case block.FullAttention:
		return block.ReadAttention(c)
	case "moe":
		published := block.ExpertLayout{Router: "gate", Up: []string{"experts.%d.up_proj"}, Down: "experts.%d.down_proj"}
		stacked := block.ExpertLayout{Router: "gate", Up: []string{"experts.up_proj"}, Down: "experts.down_proj", Stacked: true}
		experts := block.ReadExperts(c, 8, c.Size("moe_intermediate_size", config.MaxWidth), c.Activation("mlp_hidden_act"), published, stacked)
		experts.Ungated = true
		experts.ReadSigmoidRouter(c)
		return &nemotronMoE{experts, mlp(c.Size("moe_shared_expert_intermediate_size", config.MaxWidth)), c.Count("moe_latent_size", config.MaxWidth)}
	}
	return mlp(c.MLPWidth)
}
