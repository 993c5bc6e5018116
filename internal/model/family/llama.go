package family

import "github.com/aloft/aloft/internal/model/block"

// llama is the pre-norm decoder with RMSNorm, GQA, RoPE and a gated MLP, on which most families build.
type llama struct {
	embeddings      *block.Embeddings
	norm, finalNorm block.Norm
	attention       *block.Attention
	mlp             block.Block
	// mlpNames are the names under which the MLP has been saved, the usual one first.
	mlpNames []string
}

func (m *llama) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.norm.Apply(b.At("input_layernorm"), x)
		x = b.Add(x, m.attention.Apply(b.At("self_attn"), h))
		h = m.norm.Apply(b.At("post_attention_layernorm"), x)
		x = b.Add(x, m.mlp.Apply(b.At(m.mlpNames...), h))
	}
	m.embeddings.Logits(b, m.finalNorm.Apply(b.At("norm"), x))
}

var llamaFamily = Family{
	Architectures: "LlamaForCausalLM MistralForCausalLM",
	Roots:         llamaRoots,
	Defaults:      `{"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}`,
	Read:          func(c *block.Config) Model { return readBiasedLlama(c) },
}

var llamaRoots = []string{
	"model.", "",
	// The prefixes under which releases of transformers have saved a vision-language model.
	"language_model.", "language_model.model.", "language_model.model.model.", "model.language_model.", "model.language_model.model.",
}

// newLlama leaves RoPE and the MLP to its caller.
func newLlama(c *block.Config, norm block.Norm) *llama {
	c.ReadShape()
	return &llama{
		embeddings: block.NewEmbeddings(c, "embed_tokens", "lm_head"), norm: norm, finalNorm: norm,
		attention: block.ReadAttention(c), mlpNames: []string{"mlp"},
	}
}

// readLlama reads a Llama without biases.
func readLlama(c *block.Config) *llama {
	m := newLlama(c, block.RMSNorm(c))
	m.attention.SetRope(c, block.ReadRope(c))
	m.mlp = readGatedMLP(c)
	return m
}

func readGatedMLP(c *block.Config) *block.MLP {
	return block.GatedMLP(c, c.MLPWidth, c.Activation("hidden_act"))
}

// readBiasedLlama also reads the keys that give attention and the MLP biases.
func readBiasedLlama(c *block.Config) *llama {
	m, mlp := readLlama(c), readGatedMLP(c)
	m.attention.SetBias(block.Get[bool](c, "attention_bias"))
	m.mlp, mlp.Bias = mlp, block.Get[bool](c, "mlp_bias")
	return m
}
