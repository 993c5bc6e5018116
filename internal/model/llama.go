package model

import (
	"github.com/aloft/aloft/internal/weights/config"
)

// Llama and its descendants: RoPE, GQA and, except in StarCoder2, RMS norm and a gated MLP.

var llamaLayout = layout{
	roots: []string{
		"model.", "",
		// The prefixes under which releases of transformers have saved a vision-language model.
		"language_model.", "language_model.model.", "language_model.model.model.", "model.language_model.", "model.language_model.model.",
	},
	tokens: "embed_tokens", finalNorm: "norm", output: "lm_head",

	layer:         "layers.%d.",
	attentionNorm: "input_layernorm",
	qkv:           []string{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
	out:           "self_attn.o_proj",
	mlpNorm:       "post_attention_layernorm",
	up:            []string{"mlp.gate_proj", "mlp.up_proj"},
	down:          "mlp.down_proj",
}

// readShape reads the keys that most configs since Llama's have in common.
func (c *Config) readShape(s *config.Object) {
	c.MaxSeqLen = s.Size("max_position_embeddings", config.MaxPositions)
	c.width, c.mlpWidth = s.Size("hidden_size", config.MaxWidth), s.Size("intermediate_size", config.MaxWidth)
	c.setHeads(s, s.Size("num_hidden_layers", config.MaxLayers), s.Size("num_attention_heads", config.MaxHeads),
		s.Count("num_key_value_heads", config.MaxHeads), s.Count("head_dim", config.MaxHeadDim))
}

func (c *Config) readLlama(s *config.Object) {
	c.layout, c.gated = llamaLayout, true
	c.readShape(s)
	c.readActivation(s, "hidden_act")
	c.readRope(s)
	c.epsilon = s.Positive("rms_norm_eps")
}

func (c *Config) readAttentionBias(s *config.Object) {
	c.bias.qkv = config.Get[bool](s, "attention_bias")
	c.bias.out = c.bias.qkv
}

var llama = family{
	architectures: "LlamaForCausalLM MistralForCausalLM",
	defaults:      `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}`,
	read: func(c *Config, s *config.Object) {
		c.readLlama(s)
		c.readAttentionBias(s)
		c.bias.mlp = config.Get[bool](s, "mlp_bias")
	},
}

var granite = family{
	architectures: "GraniteForCausalLM",
	defaults:      llama.defaults,
	read: func(c *Config, s *config.Object) {
		llama.read(c, s)
		c.readGraniteScales(s)
	},
}

func (c *Config) readGraniteScales(s *config.Object) {
	c.setScoreScale(s.PositiveOr("attention_multiplier", 1))
	c.logitScale = 1 / s.PositiveOr("logits_scaling", 1)
	// Granite multiplies every branch by r. Dividing the residual stream by r instead gives each
	// norm the same result, once epsilon is divided by r².
	r := s.PositiveOr("residual_multiplier", 1)
	c.embeddingScale = s.PositiveOr("embedding_multiplier", 1) / r
	c.epsilon /= r * r
}

var mistral = family{
	architectures: "MistralForCausalLM MinistralForCausalLM LlamaForCausalLM",
	defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_key_value_heads": 8, "sliding_window": 4096}`,
	read: func(c *Config, s *config.Object) {
		c.readLlama(s)
		c.readWindows(s, s.Count("sliding_window", config.MaxPositions), everyLayer)
	},
}

var phi3 = family{
	architectures: "Phi3ForCausalLM",
	defaults: `{"max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e4,
		"original_max_position_embeddings": 4096}`,
	read: func(c *Config, s *config.Object) {
		c.partialRope = true
		c.readLlama(s)
		c.readOneWindow(s, s.Count("sliding_window", config.MaxPositions))
		c.layout.qkv, c.layout.up = []string{"self_attn.qkv_proj"}, []string{"mlp.gate_up_proj"}
	},
}

// optionalWindow returns a Qwen config's sliding window, or 0 unless use_sliding_window is set.
func optionalWindow(s *config.Object) int {
	if window := s.Count("sliding_window", config.MaxPositions); config.Get[bool](s, "use_sliding_window") {
		return window
	}
	return 0
}

func (c *Config) readQwen(s *config.Object) {
	c.readLlama(s)
	fullLayers := s.Count("max_window_layers", config.MaxLayers)
	c.readWindows(s, optionalWindow(s), func(layer int) bool { return layer >= fullLayers })
}

const qwenDefaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
	"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28`

var qwen2 = family{
	architectures: "Qwen2ForCausalLM",
	defaults:      `{` + qwenDefaults + `}`,
	read: func(c *Config, s *config.Object) {
		c.readQwen(s)
		c.bias.qkv = true
		s.Disregard("attention_bias") // transformers' Qwen2 ignores it too, and always has QKV biases
	},
}

var qwen3 = family{
	architectures: "Qwen3ForCausalLM",
	defaults:      `{` + qwenDefaults + `, "head_dim": 128}`,
	read: func(c *Config, s *config.Object) {
		c.readQwen(s)
		c.readAttentionBias(s)
		c.layout.qNorm, c.layout.kNorm = "self_attn.q_norm", "self_attn.k_norm"
	},
}

var smolLM3 = family{
	architectures: "SmolLM3ForCausalLM",
	defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 2e6,
		"num_key_value_heads": 4, "no_rope_layer_interval": 4, "tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		llama.read(c, s)
		// Despite its name, no_rope_layers holds 1 for the layers that rotate.
		rotates, interval := config.Get[[]int](s, "no_rope_layers"), s.Size("no_rope_layer_interval", config.MaxLayers)
		if rotates != nil && len(rotates) < len(c.layers) {
			s.RefuseConflict("no_rope_layers has %d entries for %d layers", len(rotates), len(c.layers))
			return
		}
		for i := range c.layers {
			if rotates == nil && (i+1)%interval == 0 || rotates != nil && rotates[i] == 0 {
				c.layers[i].rope = nil
			}
		}
		// Unlike in Qwen, use_sliding_window does not overrule layer_types.
		slides := config.Get[bool](s, "use_sliding_window")
		c.readWindows(s, s.Count("sliding_window", config.MaxPositions), func(layer int) bool { return slides && c.layers[layer].rope == nil })
	},
}

var starCoder2 = family{
	architectures: "Starcoder2ForCausalLM",
	defaults: `{"max_position_embeddings": 4096, "hidden_act": "gelu_pytorch_tanh", "norm_epsilon": 1e-5,
		"rope_theta": 1e4, "num_key_value_heads": 2, "use_bias": true, "tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		c.layout, c.centeredNorm = llamaLayout, true
		c.layout.up, c.layout.down = []string{"mlp.c_fc"}, "mlp.c_proj"
		c.readShape(s)
		c.readActivation(s, "hidden_act")
		c.readRope(s)
		c.readOneWindow(s, s.Count("sliding_window", config.MaxPositions))
		c.epsilon = s.Positive("norm_epsilon")
		biased := config.Get[bool](s, "use_bias")
		c.bias = biases{qkv: biased, out: biased, mlp: biased}
	},
}
