package family

import "github.com/aloft/aloft/internal/model/block"

// Granite is Llama with constant factors on the embedding, the attention scores, each branch and the logits.
var graniteFamily = Family{
	Architectures: "GraniteForCausalLM",
	Roots:         llamaRoots,
	Defaults:      llamaFamily.Defaults,
	Read:          func(c *block.Config) Model { return withGraniteScales(c, readBiasedLlama(c)) },
}

var graniteMoEFamily = Family{
	Architectures: "GraniteMoeForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_experts_per_tok": 2}`,
	Read: func(c *block.Config) Model {
		m := readLlama(c)
		m.attention.SetBias(block.Get[bool](c, "attention_bias"))
		experts := readGraniteExperts(c)
		m.mlp, m.mlpNames, experts.ShardUnit = experts, []string{"block_sparse_moe"}, block.EqualShards
		return withGraniteScales(c, m)
	},
}

func readGraniteExperts(c *block.Config) *block.Experts {
	published := block.ExpertLayout{Router: "router.layer", Up: []string{"input_linear.weight"}, Down: "output_linear.weight", Stacked: true}
	return block.ReadExperts(c, 8, c.MLPWidth, c.Activation("hidden_act"), published, block.StackedExperts("router"))
}

func withGraniteScales(c *block.Config, m *llama) *llama {
	m.attention.SetScale(c.PositiveOr("attention_multiplier", 1))
	// Granite multiplies every branch by r. Dividing the residual stream by r instead gives each norm the same
	// result, once epsilon is divided by r².
	r := c.PositiveOr("residual_multiplier", 1)
	m.embeddings.Scale = c.PositiveOr("embedding_multiplier", 1) / r
	m.norm.Epsilon /= r * r
	m.finalNorm = m.norm
	m.finalNorm.Scale = float32(1 / c.PositiveOr("logits_scaling", 1))
	return m
}
