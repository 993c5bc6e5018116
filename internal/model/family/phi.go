package family

import "github.com/aloft/aloft/internal/model/block"

// phi is Phi-1 and Phi-2: LayerNorm, biases, partial RoPE, and attention side by side with an MLP without a gate.
type phi struct{ *llama }

func (m phi) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.norm.Apply(b.At("input_layernorm"), x)
		x = b.Add(x, m.attention.Apply(b.At("self_attn"), h))
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), h))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("final_layernorm"), x))
}

var phiFamily = Family{
	Architectures: "PhiForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 2048, "hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "rope_theta": 1e4,
		"partial_rotary_factor": 0.5}`,
	Read: func(c *block.Config) Model {
		m, rope := newLlama(c, block.LayerNorm(c, "layer_norm_eps")), block.ReadRope(c)
		rope.Partial = true
		m.attention.SetRope(c, rope)
		m.attention.SetBias(true)
		m.attention.Out = "dense"
		m.mlp = block.PlainMLP(c, c.MLPWidth, "fc1", c.Activation("hidden_act"), "fc2")
		m.embeddings.OutputBias = true
		return phi{m}
	},
}
