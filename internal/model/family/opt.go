package family

import (
	"cmp"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/weights/config"
)

// opt is GPT-2 under other names, with ReLU, and with two unused rows before its learned positions.
type opt gpt2

func (m *opt) Forward(b *block.Builder) {
	x := b.Add(m.embeddings.Embed(b), block.LearnedPositions(b.At("embed_positions"), 2))
	for b := range b.Layers("layers") {
		x = b.Add(x, m.attention.Apply(b.At("self_attn"), m.norm.Apply(b.At("self_attn_layer_norm"), x)))
		x = b.Add(x, m.mlp.Apply(b, m.norm.Apply(b.At("final_layer_norm"), x)))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("final_layer_norm"), x))
}

var optFamily = Family{
	Architectures: "OPTForCausalLM",
	Roots:         []string{"model.decoder.", "decoder."},
	Defaults: `{"max_position_embeddings": 2048, "activation_function": "relu", "enable_bias": true,
		"do_layer_norm_before": true, "layer_norm_elementwise_affine": true, "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		c.MaxSeqLen, c.Layers = c.Size("max_position_embeddings", config.MaxPositions), c.Size("num_hidden_layers", config.MaxLayers)
		c.Width, c.MLPWidth = c.Size("hidden_size", config.MaxWidth), c.Size("ffn_dim", config.MaxWidth)
		attention := block.NewAttention(c, c.Size("num_attention_heads", config.MaxHeads), 0, 0)
		mlp := block.PlainMLP(c, c.MLPWidth, "fc1", c.Activation("activation_function"), "fc2")
		attention.Out, mlp.Bias = "out_proj", block.Get[bool](c, "enable_bias")
		attention.SetBias(mlp.Bias)

		if cmp.Or(c.Count("word_embed_proj_dim", config.MaxWidth), c.Width) != c.Width {
			c.Refuse("a word_embed_proj_dim other than hidden_size is not supported")
		}
		for _, key := range []string{"do_layer_norm_before", "layer_norm_elementwise_affine"} {
			if !block.Get[bool](c, key) {
				c.Refuse("%s: false is not supported", key)
			}
		}
		c.RefuseUnread([]string{"_remove_final_layer_norm"})
		return &opt{block.NewEmbeddings(c, "embed_tokens", "lm_head"), block.Norm{Epsilon: 1e-5, Centered: true}, attention, mlp}
	},
}
