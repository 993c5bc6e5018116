package model

import (
	"cmp"

	"github.com/aloft/aloft/internal/weights/config"
)

// GPT-2 and its descendants: layer norm, biases and a plain MLP.

var gpt2Layout = layout{
	roots:  []string{"transformer.", ""},
	tokens: "wte", positions: "wpe", finalNorm: "ln_f", output: "lm_head",

	layer:         "h.%d.",
	attentionNorm: "ln_1",
	qkv:           []string{"attn.c_attn"},
	out:           "attn.c_proj",
	mlpNorm:       "ln_2",
	up:            []string{"mlp.c_fc"},
	down:          "mlp.c_proj",
}

var layerBiases = biases{qkv: true, out: true, mlp: true}

func (c *Config) readGPT(s *config.Object, kvHeads int) {
	c.layout, c.centeredNorm, c.bias = gpt2Layout, true, layerBiases
	// transformers accepts the newer names of these keys too, and prefers them.
	size := func(key, newer string, limit int) int {
		if s.Has(newer) {
			key = newer
		}
		return s.Size(key, limit)
	}
	c.MaxSeqLen = size("n_positions", "max_position_embeddings", config.MaxPositions)
	c.width = size("n_embd", "hidden_size", config.MaxWidth)
	c.mlpWidth = cmp.Or(s.Count("n_inner", config.MaxWidth), 4*c.width)
	c.setHeads(s, size("n_layer", "num_hidden_layers", config.MaxLayers), size("n_head", "num_attention_heads", config.MaxHeads), kvHeads, 0)
	c.readActivation(s, "activation_function")
	c.epsilon = s.Positive("layer_norm_epsilon")
	if s.Has("scale_attn_weights") && !config.Get[bool](s, "scale_attn_weights") {
		c.setScoreScale(1)
	}
}

var gpt2 = family{
	architectures: "GPT2LMHeadModel GPT2DoubleHeadsModel",
	defaults: `{"n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
		"tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		c.readGPT(s, 0)
		c.layout.transposed = true
		if config.Get[bool](s, "scale_attn_by_inverse_layer_idx") {
			for i := range c.layers {
				c.layers[i].scoreScale /= float64(i + 1)
			}
		}
	},
}

var gptBigCode = family{
	architectures: "GPTBigCodeForCausalLM GPTBigCodeLMHeadModel",
	defaults: `{"n_positions": 1024, "activation_function": "gelu_pytorch_tanh", "layer_norm_epsilon": 1e-5,
		"multi_query": true, "tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		if config.Get[bool](s, "multi_query") {
			c.readGPT(s, 1)
		} else {
			c.readGPT(s, 0)
			c.layout.qkvByHead = true
		}
	},
}

var gptJ = family{
	architectures: "GPTJForCausalLM",
	defaults:      `{"n_positions": 2048, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "rotary_dim": 64}`,
	read: func(c *Config, s *config.Object) {
		c.readGPT(s, 0)
		c.parallelBranches, c.bias = true, biases{mlp: true, logits: true}
		c.layout.positions, c.layout.mlpNorm = "", c.layout.attentionNorm
		c.layout.qkv, c.layout.out = []string{"attn.q_proj", "attn.k_proj", "attn.v_proj"}, "attn.out_proj"
		c.layout.up, c.layout.down = []string{"mlp.fc_in"}, "mlp.fc_out"

		rope := c.plainRope(s, 1e4, s.Size("rotary_dim", config.MaxHeadDim))
		rope.Interleaved = true
		c.setRope(rope)
	},
}

var gptNeoX = family{
	architectures: "GPTNeoXForCausalLM",
	defaults: `{"max_position_embeddings": 2048, "hidden_act": "gelu", "layer_norm_eps": 1e-5, "rotary_emb_base": 1e4,
		"rotary_pct": 0.25, "use_parallel_residual": true, "attention_bias": true}`,
	read: func(c *Config, s *config.Object) {
		c.layout = layout{
			roots:  []string{"gpt_neox.", ""},
			tokens: "embed_in", finalNorm: "final_layer_norm", output: "embed_out",

			layer:         "layers.%d.",
			attentionNorm: "input_layernorm",
			qkv:           []string{"attention.query_key_value"},
			out:           "attention.dense",
			mlpNorm:       "post_attention_layernorm",
			up:            []string{"mlp.dense_h_to_4h"},
			down:          "mlp.dense_4h_to_h",
			qkvByHead:     true,
		}
		c.centeredNorm, c.partialRope, c.bias.mlp = true, true, true
		c.readShape(s)
		c.readActivation(s, "hidden_act")
		c.readAttentionBias(s)
		c.setRope(c.newRope(s, ropeSettings(s), s.Positive("rotary_emb_base"), s.Positive("rotary_pct")))
		c.epsilon = s.Positive("layer_norm_eps")
		c.parallelBranches = config.Get[bool](s, "use_parallel_residual")
		if c.kvHeads != c.heads {
			s.Refuse("num_key_value_heads is not supported for this model_type")
		}
	},
}

var phi = family{
	architectures: "PhiForCausalLM",
	defaults: `{"max_position_embeddings": 2048, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "rope_theta": 1e4,
		"partial_rotary_factor": 0.5}`,
	read: func(c *Config, s *config.Object) {
		c.layout = llamaLayout
		c.layout.finalNorm, c.layout.mlpNorm = "final_layernorm", c.layout.attentionNorm
		c.layout.out, c.layout.up, c.layout.down = "self_attn.dense", []string{"mlp.fc1"}, "mlp.fc2"
		c.centeredNorm, c.partialRope, c.parallelBranches = true, true, true
		c.bias = biases{qkv: true, out: true, mlp: true, logits: true}
		c.readShape(s)
		c.readActivation(s, "hidden_act")
		c.readRope(s)
		c.epsilon = s.Positive("layer_norm_eps")
	},
}

var opt = family{
	architectures: "OPTForCausalLM",
	defaults: `{"max_position_embeddings": 2048, "activation_function": "relu", "enable_bias": true,
		"do_layer_norm_before": true, "layer_norm_elementwise_affine": true, "tie_word_embeddings": true}`,
	read: func(c *Config, s *config.Object) {
		c.layout = layout{
			roots:  []string{"model.decoder.", "decoder."},
			tokens: "embed_tokens", positions: "embed_positions", finalNorm: "final_layer_norm", output: "lm_head",

			layer:          "layers.%d.",
			attentionNorm:  "self_attn_layer_norm",
			qkv:            []string{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
			out:            "self_attn.out_proj",
			mlpNorm:        "final_layer_norm",
			up:             []string{"fc1"},
			down:           "fc2",
			positionOffset: 2,
		}
		c.centeredNorm, c.epsilon = true, 1e-5
		c.MaxSeqLen = s.Size("max_position_embeddings", config.MaxPositions)
		c.width, c.mlpWidth = s.Size("hidden_size", config.MaxWidth), s.Size("ffn_dim", config.MaxWidth)
		c.setHeads(s, s.Size("num_hidden_layers", config.MaxLayers), s.Size("num_attention_heads", config.MaxHeads), 0, 0)
		c.readActivation(s, "activation_function")
		if config.Get[bool](s, "enable_bias") {
			c.bias = layerBiases
		}

		if cmp.Or(s.Count("word_embed_proj_dim", config.MaxWidth), c.width) != c.width {
			s.Refuse("a word_embed_proj_dim other than hidden_size is not supported")
		}
		for _, key := range []string{"do_layer_norm_before", "layer_norm_elementwise_affine"} {
			if !config.Get[bool](s, key) {
				s.Refuse("%s: false is not supported", key)
			}
		}
		s.RefuseUnread([]string{"_remove_final_layer_norm"})
	},
}
