package model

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
func (c *Config) readShape(s *settings) {
	c.MaxSeqLen = s.size("max_position_embeddings", maxPositions)
	c.width, c.mlpWidth = s.size("hidden_size", maxWidth), s.size("intermediate_size", maxWidth)
	c.setHeads(s, s.size("num_hidden_layers", maxLayers), s.size("num_attention_heads", maxHeads),
		s.count("num_key_value_heads", maxHeads), s.count("head_dim", maxHeadDim))
}

func (c *Config) readLlama(s *settings) {
	c.layout, c.gated = llamaLayout, true
	c.readShape(s)
	c.readActivation(s, "hidden_act")
	c.readRope(s)
	c.epsilon = s.positive("rms_norm_eps")
}

func (c *Config) readAttentionBias(s *settings) {
	c.bias.qkv = get[bool](s, "attention_bias")
	c.bias.out = c.bias.qkv
}

var llama = family{
	architectures: "LlamaForCausalLM MistralForCausalLM",
	defaults:      `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}`,
	read: func(c *Config, s *settings) {
		c.readLlama(s)
		c.readAttentionBias(s)
		c.bias.mlp = get[bool](s, "mlp_bias")
	},
}

var granite = family{
	architectures: "GraniteForCausalLM",
	defaults:      llama.defaults,
	read: func(c *Config, s *settings) {
		llama.read(c, s)
		c.readGraniteScales(s)
	},
}

func (c *Config) readGraniteScales(s *settings) {
	c.setScoreScale(s.positiveOr("attention_multiplier", 1))
	c.logitScale = 1 / s.positiveOr("logits_scaling", 1)
	// Granite multiplies every branch by r. Dividing the residual stream by r instead gives each
	// norm the same result, once epsilon is divided by r².
	r := s.positiveOr("residual_multiplier", 1)
	c.embeddingScale = s.positiveOr("embedding_multiplier", 1) / r
	c.epsilon /= r * r
}

var mistral = family{
	architectures: "MistralForCausalLM MinistralForCausalLM LlamaForCausalLM",
	defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_key_value_heads": 8, "sliding_window": 4096}`,
	read: func(c *Config, s *settings) {
		c.readLlama(s)
		c.readWindows(s, s.count("sliding_window", maxPositions), everyLayer)
	},
}

var phi3 = family{
	architectures: "Phi3ForCausalLM",
	defaults: `{"max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e4,
		"original_max_position_embeddings": 4096}`,
	read: func(c *Config, s *settings) {
		c.partialRope = true
		c.readLlama(s)
		c.readOneWindow(s, s.count("sliding_window", maxPositions))
		c.layout.qkv, c.layout.up = []string{"self_attn.qkv_proj"}, []string{"mlp.gate_up_proj"}
	},
}

// optionalWindow returns a Qwen config's sliding window, or 0 unless use_sliding_window is set.
func optionalWindow(s *settings) int {
	if window := s.count("sliding_window", maxPositions); get[bool](s, "use_sliding_window") {
		return window
	}
	return 0
}

func (c *Config) readQwen(s *settings) {
	c.readLlama(s)
	fullLayers := s.count("max_window_layers", maxLayers)
	c.readWindows(s, optionalWindow(s), func(layer int) bool { return layer >= fullLayers })
}

const qwenDefaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
	"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28`

var qwen2 = family{
	architectures: "Qwen2ForCausalLM",
	defaults:      `{` + qwenDefaults + `}`,
	read: func(c *Config, s *settings) {
		c.readQwen(s)
		c.bias.qkv = true
		s.disregard("attention_bias") // transformers' Qwen2 ignores it too, and always has QKV biases
	},
}

var qwen3 = family{
	architectures: "Qwen3ForCausalLM",
	defaults:      `{` + qwenDefaults + `, "head_dim": 128}`,
	read: func(c *Config, s *settings) {
		c.readQwen(s)
		c.readAttentionBias(s)
		c.layout.qNorm, c.layout.kNorm = "self_attn.q_norm", "self_attn.k_norm"
	},
}

var smolLM3 = family{
	architectures: "SmolLM3ForCausalLM",
	defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 2e6,
		"num_key_value_heads": 4, "no_rope_layer_interval": 4, "tie_word_embeddings": true}`,
	read: func(c *Config, s *settings) {
		llama.read(c, s)
		// Despite its name, no_rope_layers holds 1 for the layers that rotate.
		rotates, interval := get[[]int](s, "no_rope_layers"), s.size("no_rope_layer_interval", maxLayers)
		if rotates != nil && len(rotates) < len(c.layers) {
			s.refuseConflict("no_rope_layers has %d entries for %d layers", len(rotates), len(c.layers))
			return
		}
		for i := range c.layers {
			if rotates == nil && (i+1)%interval == 0 || rotates != nil && rotates[i] == 0 {
				c.layers[i].rope = nil
			}
		}
		// Unlike in Qwen, use_sliding_window does not overrule layer_types.
		slides := get[bool](s, "use_sliding_window")
		c.readWindows(s, s.count("sliding_window", maxPositions), func(layer int) bool { return slides && c.layers[layer].rope == nil })
	},
}

var starCoder2 = family{
	architectures: "Starcoder2ForCausalLM",
	defaults: `{"max_position_embeddings": 4096, "hidden_act": "gelu_pytorch_tanh", "norm_epsilon": 1e-5,
		"rope_theta": 1e4, "num_key_value_heads": 2, "use_bias": true, "tie_word_embeddings": true}`,
	read: func(c *Config, s *settings) {
		c.layout, c.centeredNorm = llamaLayout, true
		c.layout.up, c.layout.down = []string{"mlp.c_fc"}, "mlp.c_proj"
		c.readShape(s)
		c.readActivation(s, "hidden_act")
		c.readRope(s)
		c.readOneWindow(s, s.count("sliding_window", maxPositions))
		c.epsilon = s.positive("norm_epsilon")
		biased := get[bool](s, "use_bias")
		c.bias = biases{qkv: biased, out: biased, mlp: biased}
	},
}
