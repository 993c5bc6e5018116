package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Ministral 3 is Mistral whose queries grow with their position, so that attention stays sharp in a long context.
var ministral3Family = Family{
	Architectures: "Ministral3ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 262144, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e4,
		"num_key_value_heads": 8, "head_dim": 128, "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16,
		"original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}`,
	Read: func(c *block.Config) Model {
		m, rope := newLlama(c, block.RMSNorm(c)), block.ReadRope(c)
		if beta := config.Get[float32](rope.Scaling, "llama_4_scaling_beta"); beta != 0 {
			m.attention.QueryGrowth = op.QueryGrowth{Beta: beta, Period: rope.Scaling.Size("original_max_position_embeddings", config.MaxPositions)}
		}
		m.attention.SetRope(c, rope)
		m.attention.SetOneWindow(c, readWindow(c))
		m.mlp = readGatedMLP(c)
		return m
	},
}

// Mistral 3 puts a vision tower before a Mistral or a Ministral 3, as its text_config says.
var mistral3Family = Family{
	Architectures: "Mistral3ForConditionalGeneration",
	Roots:         llamaRoots,
	Defaults:      `{"tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		text := mistralFamily
		if c.Object("text_config").OneOf("model_type", "mistral", "ministral3") == "ministral3" {
			text = ministral3Family
		}
		c.SetDefaults(text.Defaults)
		return text.Read(c)
	},
}
