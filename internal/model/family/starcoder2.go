package family

import "github.com/aloft/aloft/internal/model/block"

// StarCoder2 is Mistral with LayerNorm, biases and an MLP without a gate.
var starCoder2Family = Family{
	Architectures: "Starcoder2ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 4096, "hidden_act": "gelu_pytorch_tanh", "norm_epsilon": 1e-5,
		"rope_theta": 1e4, "num_key_value_heads": 2, "use_bias": true, "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		m := newLlama(c, block.LayerNorm(c, "norm_epsilon"))
		m.attention.SetRope(c, block.ReadRope(c))
		m.attention.SetOneWindow(c, readWindow(c))
		mlp := block.PlainMLP(c, c.MLPWidth, "c_fc", c.Activation("hidden_act"), "c_proj")
		m.mlp, mlp.Bias = mlp, block.Get[bool](c, "use_bias")
		m.attention.SetBias(mlp.Bias)
		return m
	},
}
