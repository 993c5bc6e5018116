package family

import (
	"slices"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// qwenMoE stands in the place of Qwen's MLP. Most layers have experts, and the others keep the MLP.
type qwenMoE struct {
	sparse  func(layer int) bool
	dense   block.Block
	experts *block.Experts
	// shared, unless nil, is an expert that every token goes through, behind a gate of its own.
	shared *block.MLP
}

func (m *qwenMoE) Apply(b *block.Builder, x *op.Value) *op.Value {
	switch {
	case !m.sparse(b.Layer()):
		return m.dense.Apply(b, x)
	case m.shared == nil:
		return m.experts.Apply(b, x)
	}
	shared := b.Gate(m.shared.Apply(b.At("shared_expert"), x), op.Sigmoid, b.Score("shared_expert_gate", x, 1))
	return b.Add(shared, m.experts.Apply(b, x))
}

var qwen2MoEFamily = Family{
	Architectures: "Qwen2MoeForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + qwenDefaults + `, "num_key_value_heads": 16, "qkv_bias": true, "num_experts_per_tok": 4,
		"moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632, "decoder_sparse_step": 1}`,
	Read: func(c *block.Config) Model {
		m, windowLayers := readLlama(c), c.Count("max_window_layers", config.MaxLayers)
		m.attention.SetWindows(c, readQwenWindow(c), func(layer int) bool { return layer%2 == 0 && layer < windowLayers })
		m.attention.QKVBias = block.Get[bool](c, "qkv_bias")
		m.mlp = readQwenMoE(c, m.mlp, 60).withSharedExpert(c)
		return m
	},
}

var qwen3MoEFamily = Family{
	Architectures: "Qwen3MoeForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + qwenDefaults + `, "num_key_value_heads": 4, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
		"decoder_sparse_step": 1}`,
	Read: func(c *block.Config) Model {
		m := withQwen3Attention(c, readLlama(c))
		m.attention.SetOneWindow(c, readQwenWindow(c))
		c.OneOf("use_qk_norm", "true")
		moe := readQwenMoE(c, m.mlp, 128)
		m.mlp, moe.experts.ShardUnit = moe, block.EqualShards
		return m
	},
}

func readQwenMoE(c *block.Config, dense block.Block, usualExperts int) *qwenMoE {
	width := c.Size("moe_intermediate_size", config.MaxWidth)
	experts := block.ReadExperts(c, usualExperts, width, c.Activation("hidden_act"), block.SeparateExperts, block.StackedExperts("gate"))
	experts.Normalized = block.Get[bool](c, "norm_topk_prob")
	denseLayers, step := block.Get[[]int](c, "mlp_only_layers"), c.Size("decoder_sparse_step", config.MaxLayers)
	sparse := func(layer int) bool { return (layer+1)%step == 0 && !slices.Contains(denseLayers, layer) }
	return &qwenMoE{sparse: sparse, dense: dense, experts: experts}
}

func (m *qwenMoE) withSharedExpert(c *block.Config) *qwenMoE {
	m.shared = block.GatedMLP(c, c.Size("shared_expert_intermediate_size", config.MaxWidth), m.experts.Activation)
	return m
}
