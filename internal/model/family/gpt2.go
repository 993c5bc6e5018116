package family

import (
	"cmp"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// gpt2 is the pre-norm decoder with learned positions, LayerNorm, biases and an MLP without a gate.
type gpt2 struct {
	embeddings *block.Embeddings
	norm       block.Norm
	attention  *block.Attention
	mlp        *block.MLP
}

func (m *gpt2) Forward(b *block.Builder) {
	x := b.Add(m.embeddings.Embed(b), block.LearnedPositions(b.At("wpe"), 0))
	for b := range b.Layers("h") {
		x = b.Add(x, m.attention.Apply(b.At("attn"), m.norm.Apply(b.At("ln_1"), x)))
		x = b.Add(x, m.mlp.Apply(b.At("mlp"), m.norm.Apply(b.At("ln_2"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("ln_f"), x))
}

var gpt2Roots = []string{"transformer.", ""}

var gpt2Family = Family{
	Architectures: "GPT2LMHeadModel GPT2DoubleHeadsModel",
	Roots:         gpt2Roots,
	Defaults: `{"n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
		"tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		m := readGPT2(c, 0)
		m.attention.Transposed, m.mlp.Transposed = true, true
		if block.Get[bool](c, "scale_attn_by_inverse_layer_idx") {
			for i := range m.attention.Layers {
				m.attention.Layers[i].Scale /= float64(i + 1)
			}
		}
		return m
	},
}

// GPT-BigCode, which is StarCoder, is GPT-2 with multi-query attention.
var gptBigCodeFamily = Family{
	Architectures: "GPTBigCodeForCausalLM GPTBigCodeLMHeadModel",
	Roots:         gpt2Roots,
	Defaults: `{"n_positions": 1024, "activation_function": "gelu_pytorch_tanh", "layer_norm_epsilon": 1e-5,
		"multi_query": true, "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		if block.Get[bool](c, "multi_query") {
			return readGPT2(c, 1)
		}
		m := readGPT2(c, 0)
		m.attention.ByHead = true
		return m
	},
}

// readGPT2 takes the number of KV heads, or 0 for as many as there are heads.
func readGPT2(c *block.Config, kvHeads int) *gpt2 {
	// transformers accepts the newer names of these keys too, and prefers them.
	size := func(key, newer string, limit int) int { return c.Size(c.FirstKey(newer, key), limit) }
	c.MaxSeqLen, c.Layers = size("n_positions", "max_position_embeddings", config.MaxPositions), size("n_layer", "num_hidden_layers", config.MaxLayers)
	c.Width = size("n_embd", "hidden_size", config.MaxWidth)
	c.MLPWidth = cmp.Or(c.Count("n_inner", config.MaxWidth), 4*c.Width)

	attention := block.NewAttention(c, size("n_head", "num_attention_heads", config.MaxHeads), kvHeads, 0)
	attention.QKV, attention.Out = []string{"c_attn"}, "c_proj"
	attention.SetBias(true)
	if c.Has("scale_attn_weights") && !block.Get[bool](c, "scale_attn_weights") {
		attention.SetScale(1)
	}
	return &gpt2{
		block.NewEmbeddings(c, "wte", "lm_head"), block.LayerNorm(c, "layer_norm_epsilon"), attention,
		block.PlainMLP(c, c.MLPWidth, "c_fc", c.Activation("activation_function"), "c_proj"),
	}
}
