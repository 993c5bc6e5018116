package model

import (
	"cmp"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Llama's descendants whose MLP is a mixture of experts (MoE).

// moeConfig is zero for a dense model.
type moeConfig struct {
	experts, topK int
	width         int // of an expert
	normalized    bool
	// layouts lists the ways in which the experts may be stored, with that of the published checkpoints
	// first.
	layouts []expertLayout
}

// maxExpertsInAll bounds layers × experts.
const maxExpertsInAll = 1 << 16

// readExperts reads the MoE settings and makes every layer an MoE layer.
func (c *Config) readExperts(s *config.Object, usualExperts, width int, layouts ...expertLayout) {
	experts := cmp.Or(s.Count("num_local_experts", op.MaxExperts), s.Count("num_experts", op.MaxExperts), usualExperts)
	c.moe = moeConfig{experts, s.Size("num_experts_per_tok", op.MaxTopK), width, true, layouts}
	if c.moe.topK > experts {
		s.RefuseConflict("num_experts_per_tok is %d, and there are only %d experts", c.moe.topK, experts)
	}
	if experts*len(c.layers) > maxExpertsInAll {
		s.Refuse("%d layers of %d experts are more than %d experts in all", len(c.layers), experts, maxExpertsInAll)
	}
	for i := range c.layers {
		c.layers[i].sparse = true
	}
}

var mixtral = family{
	architectures: "MixtralForCausalLM",
	defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e6,
		"num_key_value_heads": 8, "num_experts_per_tok": 2}`,
	read: func(c *Config, s *config.Object) {
		c.readLlama(s)
		c.readOneWindow(s, s.Count("sliding_window", config.MaxPositions))
		const expert = "block_sparse_moe.experts.%d."
		published := expertLayout{router: "block_sparse_moe.gate", up: []string{expert + "w1", expert + "w3"}, down: expert + "w2"}
		c.readExperts(s, 8, c.mlpWidth, published, stackedExperts("mlp.", "gate"))
	},
}

var qwen3MoE = family{
	architectures: "Qwen3MoeForCausalLM",
	defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_key_value_heads": 4, "sliding_window": 4096, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
		"decoder_sparse_step": 1}`,
	read: func(c *Config, s *config.Object) {
		qwen3.read(c, s)
		c.readOneWindow(s, optionalWindow(s))
		s.OneOf("use_qk_norm", "true")
		const expert = "mlp.experts.%d."
		published := expertLayout{router: "mlp.gate", up: []string{expert + "gate_proj", expert + "up_proj"}, down: expert + "down_proj"}
		c.readExperts(s, 128, s.Size("moe_intermediate_size", config.MaxWidth), published, stackedExperts("mlp.", "gate"))
		c.moe.normalized = config.Get[bool](s, "norm_topk_prob")
		dense, step := config.Get[[]int](s, "mlp_only_layers"), s.Size("decoder_sparse_step", config.MaxLayers)
		for i := range c.layers {
			c.layers[i].sparse = (i+1)%step == 0 && !slices.Contains(dense, i)
		}
	},
}

var graniteMoE = family{
	architectures: "GraniteMoeForCausalLM",
	defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_experts_per_tok": 2}`,
	read: func(c *Config, s *config.Object) {
		c.readLlama(s)
		c.readAttentionBias(s)
		c.readGraniteScales(s)
		const block = "block_sparse_moe."
		published := expertLayout{
			router: block + "router.layer", up: []string{block + "input_linear.weight"}, down: block + "output_linear.weight", stacked: true,
		}
		c.readExperts(s, 8, c.mlpWidth, published, stackedExperts(block, "router"))
	},
}
