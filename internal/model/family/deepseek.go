package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// deepSeek is Llama with multi-head latent attention, and with an MoE in all but its first layers.
type deepSeek struct {
	embeddings *block.Embeddings
	norm       block.Norm
	attention  *block.LatentAttention
	mlp        *deepSeekMoE
}

func (m *deepSeek) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers", "blocks") { // transformers saves Kimi K2.5 under the second
		x = b.Add(x, m.attention.Apply(b.At("self_attn"), m.norm.Apply(b.At("input_layernorm"), x)))
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), m.norm.Apply(b.At("post_attention_layernorm"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm"), x))
}

// deepSeekMoE is routed experts beside shared ones, which are stored as one wide MLP.
type deepSeekMoE struct {
	sparse  func(layer int) bool
	dense   *block.MLP
	experts *block.Experts
	shared  *block.MLP // or nil
}

func (m *deepSeekMoE) Apply(b *block.Builder, x *op.Value) *op.Value {
	switch {
	case !m.sparse(b.Layer()):
		return m.dense.Apply(b, x)
	case m.shared == nil:
		return m.experts.Apply(b, x)
	}
	return b.Add(m.shared.Apply(b.At("shared_experts"), x), m.experts.Apply(b, x))
}

const latentDefaults = `"hidden_act": "silu", "rope_theta": 1e4, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "rope_interleave": true`

const deepSeekDefaults = latentDefaults + `, "rms_norm_eps": 1e-6, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128`

// DeepSeek-V2 routes by softmax, in the large model among a few groups of experts.
var deepSeekV2Family = Family{
	Architectures: "DeepseekV2ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + deepSeekDefaults + `, "max_position_embeddings": 2048, "n_shared_experts": 2, "routed_scaling_factor": 1,
		"moe_intermediate_size": 1407}`,
	Read: func(c *block.Config) Model {
		m := readDeepSeek(c, 64)
		c.OneOf("rope_interleave", "true")
		c.OneOf("scoring_func", "softmax")
		c.OneOf("norm_topk_prob", "false") // transformers ignores it, and the models' own code does not
		e := m.mlp.experts
		e.Normalized, e.Float32, e.Scale = false, true, float32(c.Positive("routed_scaling_factor"))
		if c.OneOf("topk_method", "greedy", "group_limited_greedy") == "group_limited_greedy" {
			e.ReadGroups(c)
		}
		return m
	},
}

// DeepSeek-V3 routes by sigmoid, and ends with a layer that drafts tokens. Kimi K2 is the same model in other sizes.
var deepSeekV3Family = Family{
	Architectures: "DeepseekV3ForCausalLM KimiK25ForConditionalGeneration Kimi_K25ForConditionalGeneration",
	Roots:         llamaRoots,
	Defaults: `{` + deepSeekDefaults + `, "max_position_embeddings": 4096, "n_shared_experts": 1, "routed_scaling_factor": 2.5,
		"moe_intermediate_size": 2048, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
		"norm_topk_prob": true, "num_nextn_predict_layers": 1}`,
	Read: func(c *block.Config) Model {
		m := readDeepSeek(c, 256)
		m.mlp.readV3(c)
		return m
	},
}

func readDeepSeek(c *block.Config, usualExperts int) *deepSeek {
	c.ReadShape()
	rope := block.ReadRope(c)
	rope.Interleaved = block.Get[bool](c, "rope_interleave")
	return &deepSeek{
		embeddings: block.NewEmbeddings(c, "embed_tokens", "lm_head"), norm: block.RMSNorm(c),
		attention: block.ReadLatentAttention(c, rope), mlp: readDeepSeekMoE(c, usualExperts),
	}
}

func readDeepSeekMoE(c *block.Config, usualExperts int) *deepSeekMoE {
	width, dense, denseLayers := c.Size("moe_intermediate_size", config.MaxWidth), readGatedMLP(c), c.Count("first_k_dense_replace", config.MaxLayers)
	c.OneOf("moe_layer_freq", "1")
	m := &deepSeekMoE{
		sparse: func(layer int) bool { return layer >= denseLayers }, dense: dense,
		experts: block.ReadExperts(c, usualExperts, width, dense.Activation, block.SeparateExperts, block.StackedExperts("gate")),
	}
	if shared := c.Count("n_shared_experts", config.MaxWidth/width); shared > 0 {
		m.shared = block.GatedMLP(c, shared*width, dense.Activation)
	}
	return m
}

// readV3 reads what DeepSeek-V3 changed.
func (m *deepSeekMoE) readV3(c *block.Config) {
	c.OneOf("scoring_func", "sigmoid")
	c.OneOf("topk_method", "noaux_tc")
	m.experts.ReadSigmoidRouter(c)
	c.MTPLayers = c.Count("num_nextn_predict_layers", config.MaxLayers)
}
