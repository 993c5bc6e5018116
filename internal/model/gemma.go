package model

import (
	"cmp"
	"math"
	"reflect"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Gemma is Llama with a scaled embedding and norm gains that are stored as gain - 1. Gemma 2 adds norms after
// each branch, soft caps and sliding windows; Gemma 3 adds QK norm and a second RoPE.

func (c *Config) readGemma(s *config.Object, activationKey string) {
	c.layout, c.gated = llamaLayout, true
	c.layout.gainOffset = 1
	c.readShape(s)
	c.readActivation(s, activationKey)
	c.readAttentionBias(s)
	c.epsilon = s.Positive("rms_norm_eps")
	c.embeddingScale = math.Sqrt(float64(c.width))
}

// readGemma2 reads a model in which the last of every period layers attends to all positions.
func (c *Config) readGemma2(s *config.Object, period int) {
	c.readGemma(s, "hidden_activation")
	c.layout.postAttentionNorm = "post_attention_layernorm"
	c.layout.mlpNorm, c.layout.postMLPNorm = "pre_feedforward_layernorm", "post_feedforward_layernorm"
	c.readWindows(s, s.Size("sliding_window", config.MaxPositions), func(layer int) bool { return (layer+1)%period != 0 })
	c.logitCap = s.PositiveOr("final_logit_softcapping", 0)
	c.setScoreScale(1 / math.Sqrt(s.Positive("query_pre_attn_scalar")))
	if c.DType == op.F16 { // AWQ and GPTQ exports say float16, but the residual stream overflows it
		c.DType = op.BF16
	}
}

var gemma = family{
	architectures: "GemmaForCausalLM",
	defaults: `{"max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
		"rope_theta": 1e4, "num_key_value_heads": 16, "head_dim": 256, "tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		c.readGemma(s, "hidden_act")
		c.readRope(s)
		if config.Get[string](s, "hidden_act") == "gelu" { // the first releases say this, but were trained with the tanh form
			c.activation = op.GELUTanh
		}
	},
}

const gemma2Defaults = `"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
	"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
	"rms_norm_eps": 1e-6, "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true`

var gemma2 = family{
	architectures: "Gemma2ForCausalLM",
	defaults: `{` + gemma2Defaults + `, "vocab_size": 256000, "max_position_embeddings": 8192, "rope_theta": 1e4,
		"attn_logit_softcapping": 50, "final_logit_softcapping": 30}`,
	read: func(c *Config, s *config.Object) {
		c.readGemma2(s, 2)
		c.readRope(s)
		c.scoreCap = s.PositiveOr("attn_logit_softcapping", 0)
	},
}

var gemma3 = family{
	architectures: "Gemma3ForCausalLM Gemma3ForConditionalGeneration",
	defaults: `{` + gemma2Defaults + `, "vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6,
		"rope_local_base_freq": 1e4}`,
	read: func(c *Config, s *config.Object) {
		c.readGemma2(s, cmp.Or(s.Count("sliding_window_pattern", config.MaxLayers), 6))
		c.layout.qNorm, c.layout.kNorm = "self_attn.q_norm", "self_attn.k_norm"

		byLayerType := s.Object("rope_parameters")
		scaling := byLayerType.Object(fullAttention)
		scaling.Merge(s.Object("rope_scaling"))
		global := c.newRope(s, scaling, s.Positive("rope_theta"), 1)
		local := c.newRope(s, byLayerType.Object(slidingAttention), s.Positive("rope_local_base_freq"), 1)
		byLayerType.RefuseUnread(byLayerType.Keys())
		c.setRope(global)
		for i, layer := range c.layers {
			if layer.window > 0 && !reflect.DeepEqual(local, global) {
				c.layers[i].rope = local
			}
		}
	},
}
