package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// qwen35 is Qwen3.5, Qwen3.6 and Qwen3-Next. Three layers of four have a gated delta net, and the fourth has
// Qwen3's attention with an output gate and partial RoPE. Norm gains are stored minus one.
type qwen35 struct {
	*llama
	deltaNet   *block.DeltaNet
	layerTypes []string
}

func (m *qwen35) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.norm.Apply(b.At("input_layernorm"), x)
		if m.layerTypes[b.Layer()] == block.LinearAttention {
			x = b.Add(x, m.deltaNet.Apply(b.At("linear_attn"), h))
		} else {
			x = b.Add(x, m.attention.Apply(b.At("self_attn"), h))
		}
		h = m.norm.Apply(b.At("post_attention_layernorm"), x)
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), h))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm"), x))
}

const qwen35Defaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
	"partial_rotary_factor": 0.25, "head_dim": 256, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
	"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32`

const qwen35MoEDefaults = qwen35Defaults + `, "num_key_value_heads": 2, "moe_intermediate_size": 512,
	"shared_expert_intermediate_size": 512, "decoder_sparse_step": 1, "norm_topk_prob": true`

var qwen35Family = Family{
	Architectures: "Qwen3_5ForCausalLM Qwen3_5ForConditionalGeneration",
	Roots:         qwen35Roots,
	Defaults:      `{` + qwen35Defaults + `, "num_key_value_heads": 4}`,
	Read:          func(c *block.Config) Model { return readQwen35(c) },
}

// qwen35Roots starts with that of the published checkpoints, which have a vision tower.
var qwen35Roots = append([]string{"model.language_model."}, llamaRoots...)

var qwen35MoEFamily = Family{
	Architectures: "Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration",
	Roots:         qwen35Roots,
	// No layer has a dense MLP, so its width is absent and never used.
	Defaults: `{` + qwen35MoEDefaults + `, "num_experts_per_tok": 8, "intermediate_size": 512}`,
	Read: func(c *block.Config) Model {
		m := readQwen35(c)
		moe := readQwenMoE(c, nil, 256).withSharedExpert(c)
		m.mlp, moe.sparse, moe.experts.Normalized = moe, block.EveryLayer, true
		return m
	},
}

var qwen3NextFamily = Family{
	Architectures: "Qwen3NextForCausalLM",
	Roots:         llamaRoots,
	Defaults:      `{` + qwen35MoEDefaults + `, "num_experts_per_tok": 10, "intermediate_size": 5632}`,
	Read: func(c *block.Config) Model {
		m := readQwen35(c)
		m.mlp, m.deltaNet.ByKeyHead = readQwenMoE(c, m.mlp, 512).withSharedExpert(c), true
		return m
	},
}

func readQwen35(c *block.Config) *qwen35 {
	norm := block.RMSNorm(c)
	norm.GainOffset = 1
	m, rope := withQwen3Attention(c, newLlama(c, norm)), block.ReadRope(c)
	rope.Partial = true
	rope.Scaling.Disregard("mrope_section", "mrope_interleaved") // for text, M-RoPE's three positions are equal
	m.attention.SetRope(c, rope)
	m.attention.Gated = true
	c.OneOf("attn_output_gate", "true")
	m.mlp = readGatedMLP(c)

	interval := c.Size("full_attention_interval", config.MaxLayers)
	usual := func(layer int) string {
		if (layer+1)%interval == 0 {
			return block.FullAttention
		}
		return block.LinearAttention
	}
	return &qwen35{m, block.ReadDeltaNet(c), c.LayerTypes("layer_types", usual, block.FullAttention, block.LinearAttention)}
}
