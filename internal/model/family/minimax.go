package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// MiniMax-M2 is Mixtral with partial RoPE, a QK norm that spans all heads, and sigmoid routing with a selection bias.
var miniMaxM2Family = Family{
	Architectures: "MiniMaxM2ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 196608, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 5e6,
		"num_key_value_heads": 8, "head_dim": 128, "num_experts_per_tok": 8}`,
	Read: func(c *block.Config) Model {
		m, rope := newLlama(c, block.RMSNorm(c)), block.ReadRope(c)
		if dims := c.Count("rotary_dim", config.MaxHeadDim); dims > 0 && !c.Has("partial_rotary_factor") {
			rope.Fraction = float64(dims) / float64(c.HeadDim)
		}
		rope.Partial = true
		m.attention.SetRope(c, rope)
		m.attention.SetJointNorm(c, m.norm)
		// transformers ignores these keys of the published configs, and the models' own code obeys them.
		for key, only := range map[string]string{
			"use_qk_norm": "true", "qk_norm_type": "per_layer", "scoring_func": "sigmoid", "use_routing_bias": "true", "shared_intermediate_size": "0",
		} {
			c.OneOf(key, only)
		}
		experts := readMixtralExperts(c, m, 256)
		experts.Sigmoid, experts.Float32, experts.SelectionBias = true, true, "e_score_correction_bias"
		c.MTPLayers = c.Count("num_mtp_modules", config.MaxLayers)
		return m
	},
}
