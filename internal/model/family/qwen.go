package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

const qwenDefaults = `"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
	"sliding_window": 4096, "max_window_layers": 28`

// Qwen2 is Llama with biases on q, k and v, and an optional sliding window in its later layers.
var qwen2Family = Family{
	Architectures: "Qwen2ForCausalLM",
	Roots:         llamaRoots,
	Defaults:      `{` + qwenDefaults + `, "num_key_value_heads": 32}`,
	Read: func(c *block.Config) Model {
		m := readQwen(c)
		m.attention.QKVBias = true
		c.Disregard("attention_bias") // transformers' Qwen2 ignores it too, and always has QKV biases
		return m
	},
}

// Qwen3 has QK norm in place of those biases.
var qwen3Family = Family{
	Architectures: "Qwen3ForCausalLM",
	Roots:         llamaRoots,
	Defaults:      `{` + qwenDefaults + `, "num_key_value_heads": 32, "head_dim": 128}`,
	Read:          func(c *block.Config) Model { return withQwen3Attention(c, readQwen(c)) },
}

func readQwen(c *block.Config) *llama {
	m, fullLayers := readLlama(c), c.Count("max_window_layers", config.MaxLayers)
	m.attention.SetWindows(c, readQwenWindow(c), func(layer int) bool { return layer >= fullLayers })
	return m
}

// readQwenWindow returns 0 unless use_sliding_window is set.
func readQwenWindow(c *block.Config) int {
	if window := readWindow(c); block.Get[bool](c, "use_sliding_window") {
		return window
	}
	return 0
}

func withQwen3Attention(c *block.Config, m *llama) *llama {
	m.attention.SetBias(block.Get[bool](c, "attention_bias"))
	m.attention.QKNorm = &m.norm
	return m
}
