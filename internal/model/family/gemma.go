package family

import (
	"cmp"
	"math"
	"reflect"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Gemma is Llama with a scaled embedding, and with norm gains that are stored minus one.
var gemmaFamily = Family{
	Architectures: "GemmaForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{"max_position_embeddings": 8192, "hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
		"rope_theta": 1e4, "num_key_value_heads": 16, "head_dim": 256, "tie_word_embeddings": true}`,
	Read: func(c *block.Config) Model {
		activation := c.Activation("hidden_act")
		if block.Get[string](c, "hidden_act") == "gelu" { // the first releases say this, but were trained with the tanh form
			activation = op.GELUTanh
		}
		m := readGemma(c, activation)
		m.attention.SetRope(c, block.ReadRope(c))
		return m
	},
}

func readGemma(c *block.Config, activation op.Activation) *llama {
	norm := block.RMSNorm(c)
	norm.GainOffset = 1
	m := newLlama(c, norm)
	m.embeddings.Scale = math.Sqrt(float64(c.Width))
	m.attention.SetBias(block.Get[bool](c, "attention_bias"))
	m.mlp = block.GatedMLP(c, c.MLPWidth, activation)
	return m
}

// gemma2 adds a norm after each branch, soft caps, and a sliding window in most layers.
type gemma2 struct{ *llama }

func (m gemma2) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	for b := range b.Layers("layers") {
		h := m.attention.Apply(b.At("self_attn"), m.norm.Apply(b.At("input_layernorm"), x))
		x = b.Add(x, m.norm.Apply(b.At("post_attention_layernorm"), h))
		h = m.mlp.Apply(b.At("mlp"), m.norm.Apply(b.At("pre_feedforward_layernorm"), x))
		x = b.Add(x, m.norm.Apply(b.At("post_feedforward_layernorm"), h))
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm"), x))
}

const gemma2Defaults = `"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
	"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
	"rms_norm_eps": 1e-6, "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true`

var gemma2Family = Family{
	Architectures: "Gemma2ForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + gemma2Defaults + `, "vocab_size": 256000, "max_position_embeddings": 8192, "rope_theta": 1e4,
		"attn_logit_softcapping": 50, "final_logit_softcapping": 30}`,
	Read: func(c *block.Config) Model {
		m := readGemma2(c, 2)
		m.attention.SetRope(c, block.ReadRope(c))
		m.attention.SoftCap = c.PositiveOr("attn_logit_softcapping", 0)
		return m
	},
}

// readGemma2 reads a model in which the last of every period layers attends to all positions.
func readGemma2(c *block.Config, period int) gemma2 {
	m := readGemma(c, c.Activation("hidden_activation"))
	m.attention.SetWindows(c, c.Size("sliding_window", config.MaxPositions), func(layer int) bool { return (layer+1)%period != 0 })
	m.attention.SetScale(1 / math.Sqrt(c.Positive("query_pre_attn_scalar")))
	m.embeddings.SoftCap = c.PositiveOr("final_logit_softcapping", 0)
	if c.DType == op.F16 { // AWQ and GPTQ exports say float16, but the residual stream overflows it
		c.DType = op.BF16
	}
	return gemma2{m}
}

// Gemma 3 has QK norm in place of the soft cap on scores, and a RoPE of its own in the sliding layers.
var gemma3Family = Family{
	Architectures: "Gemma3ForCausalLM Gemma3ForConditionalGeneration",
	Roots:         llamaRoots,
	Defaults: `{` + gemma2Defaults + `, "vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6,
		"rope_local_base_freq": 1e4}`,
	Read: func(c *block.Config) Model {
		m := readGemma2(c, cmp.Or(c.Count("sliding_window_pattern", config.MaxLayers), 6))
		a := m.attention
		a.QKNorm = &m.norm

		byLayerType := c.Object("rope_parameters")
		full := block.Rope{Scaling: byLayerType.Object(block.FullAttention), Base: c.Positive("rope_theta"), Fraction: 1}
		sliding := block.Rope{Scaling: byLayerType.Object(block.SlidingAttention), Base: c.Positive("rope_local_base_freq"), Fraction: 1}
		full.Scaling.Merge(c.Object("rope_scaling"))
		byLayerType.RefuseUnread(byLayerType.Keys())
		a.SetRope(c, full)
		local := sliding.Build(c, a.HeadDim)
		for i, layer := range a.Layers {
			if layer.Window > 0 && !reflect.DeepEqual(local, layer.Rope) { // equal RoPEs share one table of angles
				a.Layers[i].Rope = local
			}
		}
		return m
	},
}
