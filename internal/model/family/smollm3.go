package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// SmolLM3 is Llama with no RoPE in every fourth layer.
var smolLM3Family = Family{
	Architectures: "SmolLM3ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 32768, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 2e6,
		"num_key_value_heads": 4, "no_rope_layer_interval": 4, "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		m := readBiasedLlama(c)
		layers := m.attention.Layers
		// Despite its name, no_rope_layers holds 1 for the layers that rotate.
		rotates, interval := block.Get[[]int](c, "no_rope_layers"), c.Size("no_rope_layer_interval", config.MaxLayers)
		if rotates != nil && len(rotates) < len(layers) {
			c.RefuseConflict("no_rope_layers has %d entries for %d layers", len(rotates), len(layers))
			return m
		}
		for i := range layers {
			if rotates == nil && (i+1)%interval == 0 || rotates != nil && rotates[i] == 0 {
				layers[i].Rope = nil
			}
		}
		// Unlike in Qwen, use_sliding_window does not overrule layer_types.
		slides := block.Get[bool](c, "use_sliding_window")
		m.attention.SetWindows(c, readWindow(c), func(layer int) bool { return slides && layers[layer].Rope == nil })
		return m
	},
}
