package family

import (
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// gptOSS is a pre-norm decoder with an MoE in every layer. Its attention has sinks, and a short sliding window
// in every other layer. All its projections have biases.
type gptOSS struct {
	embeddings *block.Embeddings
	norm       block.Norm
	attention  *block.Attention
	experts    *block.Experts
}

func (m *gptOSS) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.norm.Apply(b.At("input_layernorm"), x)
		x = b.Add(x, m.attention.Apply(b.At("self_attn"), h))
		h = m.norm.Apply(b.At("post_attention_layernorm"), x)
		x = b.Add(x, m.experts.Apply(b.At("mlp"), h))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm"), x))
}

var gptOSSFamily = Family{
	Architectures: "GptOssForCausalLM",
	Roots:         []string{"model.", ""},
	Defaults: `{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 150000, "num_key_value_heads": 8,
		"head_dim": 64, "sliding_window": 128, "attention_bias": true, "num_experts_per_tok": 4}`,
	Read: func(c *block.Config) Model {
		c.ReadShape()
		if !c.Has("dtype") && !c.Has("torch_dtype") { // the published configs do not name their tensors' type
			c.DType = op.BF16
		}
		attention, rope := block.ReadAttention(c), block.ReadRope(c)
		if len(rope.Scaling.Keys()) == 0 { // transformers' default for this family is YaRN
			rope.Scaling.SetDefaults(`{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}`)
		}
		attention.SetRope(c, rope)
		attention.SetWindows(c, c.Size("sliding_window", config.MaxPositions), func(layer int) bool { return layer%2 == 0 })
		attention.SetBias(block.Get[bool](c, "attention_bias"))
		attention.Sinks = true

		layout := block.StackedExperts("router")
		layout.Transposed, layout.Interleaved = true, true
		// The router takes a softmax of its top-k logits, which equals the block's default: a softmax of all, normalized.
		experts := block.ReadExperts(c, 128, c.MLPWidth, op.ClampedSwiGLU, layout)
		experts.Bias, experts.ShardUnit = true, op.FormatMXFP4.MaxGroupSize
		if c.PositiveOr("swiglu_limit", op.SwiGLULimit) != op.SwiGLULimit || c.PositiveOr("swiglu_alpha", op.SwiGLUAlpha) != op.SwiGLUAlpha {
			c.Refuse("only a swiglu_limit of %v and a swiglu_alpha of %v are supported", op.SwiGLULimit, op.SwiGLUAlpha)
		}
		return &gptOSS{block.NewEmbeddings(c, "embed_tokens", "lm_head"), block.RMSNorm(c), attention, experts}
	},
}
