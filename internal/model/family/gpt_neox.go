package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
)

// gptNeoX, which is also Pythia, has LayerNorm, partial RoPE and an MLP without a gate.
type gptNeoX struct {
	embeddings *block.Embeddings
	norm       block.Norm
	attention  *block.Attention
	mlp        *block.MLP
	// parallel gives the MLP the layer's input, and not the sum after attention.
	parallel bool
}

func (m *gptNeoX) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		forAttention := m.norm.Apply(b.At("input_layernorm"), x)
		var forMLP *op.Value
		if m.parallel {
			forMLP = m.norm.Apply(b.At("post_attention_layernorm"), x)
		}
		x = b.Add(x, m.attention.Apply(b.At("attention"), forAttention))
		if !m.parallel {
			forMLP = m.norm.Apply(b.At("post_attention_layernorm"), x)
		}
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), forMLP))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("final_layer_norm"), x))
}

var gptNeoXFamily = Family{
	Architectures: "GPTNeoXForCausalLM",
	Roots:         []string{"gpt_neox.", ""},
	Defaults: `{"max_position_embeddings": 2048, "hidden_act": "gelu", "layer_norm_eps": 1e-5, "rotary_emb_base": 1e4,
		"rotary_pct": 0.25, "use_parallel_residual": true, "attention_bias": true}`,
	Read: func(c *block.Config) Model {
		c.ReadShape()
		attention := block.ReadAttention(c)
		attention.QKV, attention.ByHead, attention.Out = []string{"query_key_value"}, true, "dense"
		attention.SetBias(block.Get[bool](c, "attention_bias"))
		attention.SetRope(c, block.Rope{Scaling: block.RopeScaling(c), Base: c.Positive("rotary_emb_base"), Fraction: c.Positive("rotary_pct"), Partial: true})
		if attention.KVHeads != attention.Heads {
			c.Refuse("num_key_value_heads is not supported for this model_type")
		}
		return &gptNeoX{
			block.NewEmbeddings(c, "embed_in", "embed_out"), block.LayerNorm(c, "layer_norm_eps"), attention,
			block.PlainMLP(c, c.MLPWidth, "dense_h_to_4h", c.Activation("hidden_act"), "dense_4h_to_h"), block.Get[bool](c, "use_parallel_residual"),
		}
	},
}
