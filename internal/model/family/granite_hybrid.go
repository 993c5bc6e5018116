package family

import (
	"slices"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// graniteHybrid is Granite 4. A layer has Mamba-2 or attention, and then a shared MLP with or without experts.
type graniteHybrid struct {
	*llama
	mamba      *block.Mamba2  // or nil
	experts    *block.Experts // or nil
	layerTypes []string
}

func (m *graniteHybrid) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.norm.Apply(b.At("input_layernorm"), x)
		if m.layerTypes[b.Layer()] == block.LinearAttention {
			x = b.Add(x, m.mamba.Apply(b.At("mamba"), h))
		} else {
			x = b.Add(x, m.attention.Apply(b.At("self_attn"), h))
		}
		h = m.norm.Apply(b.At("post_attention_layernorm"), x)
		y := m.mlp.Apply(b.At("shared_mlp"), h)
		if m.experts != nil {
			y = b.Add(y, m.experts.Apply(b.At("block_sparse_moe"), h))
		}
		x = b.Add(x, y)
	}
	m.embeddings.Logits(b, m.finalNorm.Apply(b.At("norm"), x))
}

var graniteHybridFamily = Family{
	Architectures: "GraniteMoeHybridForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024, "mamba_n_heads": 128,
		"mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2, "mamba_conv_bias": true}`,
	Read: func(c *block.Config) Model {
		m := &graniteHybrid{llama: withGraniteScales(c, newLlama(c, block.RMSNorm(c)))}
		m.attention.SetBias(block.Get[bool](c, "attention_bias"))
		if rope := block.ReadRope(c); c.OneOf("position_embedding_type", "rope", "nope") == "rope" {
			m.attention.SetRope(c, rope)
		}
		shared := block.GatedMLP(c, c.Size("shared_intermediate_size", config.MaxWidth), c.Activation("hidden_act"))
		m.mlp, shared.Up, shared.Down = shared, []string{"input_linear"}, "output_linear"
		if c.Count("num_local_experts", op.MaxExperts) > 0 {
			m.experts = readGraniteExperts(c)
		}
		m.layerTypes = c.LayerTypes("layer_types", func(int) string { return block.LinearAttention }, block.FullAttention, block.LinearAttention)
		if slices.Contains(m.layerTypes, block.LinearAttention) {
			m.mamba = readGraniteMamba(c)
		}
		return m
	},
}

func readGraniteMamba(c *block.Config) *block.Mamba2 {
	heads := c.Size("mamba_n_heads", config.MaxHeads)
	c.OneOf("hidden_act", "silu", "swish") // which is also the convolution's
	return block.NewMamba2(c, block.Recurrent{
		Heads: heads, ValueDim: expandedHeadDim(c, "mamba_expand", heads), KeyHeads: c.Size("mamba_n_groups", config.MaxHeads),
		KeyDim: c.Size("mamba_d_state", config.MaxHeadDim), Taps: c.Size("mamba_d_conv", op.MaxTaps), Epsilon: c.Positive("rms_norm_eps"),
	}, block.Get[bool](c, "mamba_proj_bias"), block.Get[bool](c, "mamba_conv_bias"))
}
