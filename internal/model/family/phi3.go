package family

import "github.com/aloft/aloft/internal/model/block"

// Phi-3 and Phi-4 are Mistral with fused projections, and with RoPE that may be partial or LongRoPE.
var phi3Family = Family{
	Architectures: "Phi3ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 4096, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e4,
		"original_max_position_embeddings": 4096}`,
	Read: func(c *block.Config) Model {
		m, rope := newLlama(c, block.RMSNorm(c)), block.ReadRope(c)
		rope.Partial, rope.Aliases = true, map[string]string{"su": "longrope", "yarn": "longrope"}
		m.attention.SetRope(c, rope)
		m.attention.SetOneWindow(c, readWindow(c))
		m.attention.QKV = []string{"qkv_proj"}
		mlp := readGatedMLP(c)
		m.mlp, mlp.Up = mlp, []string{"gate_up_proj"}
		return m
	},
}
