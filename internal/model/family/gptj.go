package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// gptJ is GPT-2 with partial RoPE in place of learned positions, and with attention and the MLP side by side.
type gptJ struct{ *gpt2 }

func (m gptJ) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("h") {
		h := m.norm.Apply(b.At("ln_1"), x)
		x = b.Add(x, m.attention.Apply(b.At("attn"), h))
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), h))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("ln_f"), x))
}

var gptJFamily = Family{
	Architectures: "GPTJForCausalLM",
	Roots:         gpt2Roots,
	Defaults:      `{"n_positions": 2048, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "rotary_dim": 64}`,
	Read: func(c *block.Config) Model {
		m := readGPT2(c, 0)
		m.attention.QKV, m.attention.Out = []string{"q_proj", "k_proj", "v_proj"}, "out_proj"
		m.attention.SetBias(false)
		m.attention.SetRope(c, block.Rope{Base: 1e4, Dims: c.Size("rotary_dim", config.MaxHeadDim), Interleaved: true})
		m.mlp.Up, m.mlp.Down = []string{"fc_in"}, "fc_out"
		m.embeddings.OutputBias = true
		return gptJ{m}
	},
}
