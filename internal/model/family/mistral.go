package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// Mistral is Llama with a sliding window. Ministral has the window only in the layers that layer_types names.
var mistralFamily = Family{
	Architectures: "MistralForCausalLM MinistralForCausalLM LlamaForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"num_key_value_heads": 8, "sliding_window": 4096}`,
	Read: func(c *block.Config) Model {
		m := readLlama(c)
		m.attention.SetWindows(c, readWindow(c), block.EveryLayer)
		return m
	},
}

// Mixtral is Mistral with an MoE in place of the MLP.
var mixtralFamily = Family{
	Architectures: "MixtralForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 131072, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e6,
		"num_key_value_heads": 8, "num_experts_per_tok": 2}`,
	Read: func(c *block.Config) Model {
		m := readLlama(c)
		m.attention.SetOneWindow(c, readWindow(c))
		readMixtralExperts(c, m, 8).ShardUnit = block.EqualShards
		return m
	},
}

// readMixtralExperts puts experts with Mixtral's tensor names in the place of the MLP.
func readMixtralExperts(c *block.Config, m *llama, usual int) *block.Experts {
	published := block.ExpertLayout{Router: "gate", Up: []string{"experts.%d.w1", "experts.%d.w3"}, Down: "experts.%d.w2"}
	experts := block.ReadExperts(c, usual, c.MLPWidth, c.Activation("hidden_act"), published, block.StackedExperts("gate"))
	m.mlp, m.mlpNames = experts, []string{"block_sparse_moe", "mlp"}
	return experts
}

// readWindow returns 0 for a config without a sliding window.
func readWindow(c *block.Config) int { return c.Count("sliding_window", config.MaxPositions) }
