package family

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// gemma4 has Gemma 3's layers, each scaled by a learned number, and larger heads in the layers with full attention.
// One size adds experts beside the MLP. The smallest add per-layer embeddings, and their last layers share the KV of
// earlier ones.
type gemma4 struct {
	embeddings *block.Embeddings
	norm       block.Norm
	attention  []*block.Attention        // by layer
	mlp        []*block.MLP              // by layer
	experts    *block.Experts            // or nil
	perLayer   *block.PerLayerEmbeddings // or nil
}

func (m *gemma4) Forward(b *block.Builder) {
	x := m.embeddings.Embed(b)
	var perLayer *op.Value
	if m.perLayer != nil {
		perLayer = m.perLayer.Embed(b, x)
	}
	for b := range b.Layers("layers") {
		h := m.attention[b.Layer()].Apply(b.At("self_attn"), m.norm.Apply(b.At("input_layernorm"), x))
		x = b.Add(x, m.norm.Apply(b.At("post_attention_layernorm"), h))
		h = m.mlp[b.Layer()].Apply(b.At("mlp"), m.norm.Apply(b.At("pre_feedforward_layernorm"), x))
		if m.experts != nil {
			h = b.Add(m.norm.Apply(b.At("post_feedforward_layernorm_1"), h), m.routed(b, x))
		}
		h = m.norm.Apply(b.At("post_feedforward_layernorm"), h)
		if m.perLayer != nil {
			x = b.Add(x, h)
			h = m.perLayer.Branch(b, x, perLayer)
		}
		x = b.AddAndScale(x, h, "layer_scalar")
	}
	m.embeddings.Logits(b, m.norm.Apply(b.At("norm"), x))
}

// routed is the experts' branch, whose router has a norm of its own.
func (m *gemma4) routed(b *block.Builder, x *op.Value) *op.Value {
	routerNorm := m.norm
	routerNorm.GainName, routerNorm.Scale = "scale", float32(1/math.Sqrt(float64(x.Width)))
	h := m.experts.ApplyRouted(b, m.norm.Apply(b.At("pre_feedforward_layernorm_2"), x), routerNorm.Apply(b.At("router"), x))
	return m.norm.Apply(b.At("post_feedforward_layernorm_2"), h)
}

const gemma4Defaults = `"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
	"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
	"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "rope_parameters": {
		"sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
		"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}`

var gemma4Family = Family{
	Architectures: "Gemma4ForCausalLM Gemma4ForConditionalGeneration",
	Roots:         llamaRoots,
	Defaults: `{` + gemma4Defaults + `, "max_position_embeddings": 131072, "sliding_window": 512,
		"vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256}`,
	Read: func(c *block.Config) Model {
		m := readGemma4(c)
		activation := m.mlp[0].Activation
		m.perLayer = block.ReadPerLayerEmbeddings(c, m.norm, activation)
		if c.Disregard("num_experts"); block.Get[bool](c, "enable_moe_block") {
			separate := block.SeparateExperts
			separate.Router = "router.proj"
			m.experts = block.NewExperts(c, c.Size("num_experts", op.MaxExperts), "top_k_experts",
				c.Size("moe_intermediate_size", config.MaxWidth), activation, separate, block.StackedExperts(separate.Router))
			m.experts.Scales = "router.per_expert_scale"
		}
		return m
	},
}

// The unified models differ in how they take images and audio. Their text model has no experts and no per-layer
// embeddings.
var gemma4UnifiedFamily = Family{
	Architectures: "Gemma4UnifiedForCausalLM Gemma4UnifiedForConditionalGeneration",
	Roots:         llamaRoots,
	Defaults:      `{` + gemma4Defaults + `, "max_position_embeddings": 262144, "sliding_window": 1024}`,
	Read:          func(c *block.Config) Model { return readGemma4(c) },
}

func readGemma4(c *block.Config) *gemma4 {
	c.ReadShape()
	c.OneOf("use_bidirectional_attention", "vision") // which leaves text causal
	if c.DType == op.F16 {                           // as in Gemma 2 and 3
		c.DType = op.BF16
	}
	m := &gemma4{embeddings: block.NewEmbeddings(c, "embed_tokens", "lm_head"), norm: block.RMSNorm(c)}
	m.embeddings.Scale, m.embeddings.SoftCap = math.Sqrt(float64(c.Width)), c.PositiveOr("final_logit_softcapping", 0)

	firstShared := c.Layers - c.Count("num_kv_shared_layers", c.Layers)
	m.readAttention(c, firstShared)
	mlp := block.GatedMLP(c, c.MLPWidth, c.Activation("hidden_activation"))
	m.mlp = slices.Repeat([]*block.MLP{mlp}, firstShared)
	if block.Get[bool](c, "use_double_wide_mlp") {
		mlp = block.GatedMLP(c, 2*c.MLPWidth, mlp.Activation)
	}
	m.mlp = append(m.mlp, slices.Repeat([]*block.MLP{mlp}, c.Layers-firstShared)...)
	return m
}

// readAttention makes a block for each layer type.
func (m *gemma4) readAttention(c *block.Config, firstShared int) {
	types := c.LayerTypes("layer_types", func(layer int) string {
		if (layer+1)%6 == 0 {
			return block.FullAttention
		}
		return block.SlidingAttention
	}, block.FullAttention, block.SlidingAttention)
	types[c.Layers-1] = block.FullAttention // transformers overrules the config here

	keysAsValues, ropes := block.Get[bool](c, "attention_k_eq_v"), c.Object("rope_parameters")
	window, heads := c.Size("sliding_window", config.MaxPositions), readGemma4Heads(c, types, keysAsValues)
	for i, kind := range types {
		first := slices.Index(types, kind)
		if first < i {
			m.attention = append(m.attention, m.attention[first])
		} else {
			a := block.NewAttention(c, c.Size("num_attention_heads", config.MaxHeads), heads[i].kvHeads, heads[i].dim)
			a.QKNorm, a.NormValues, a.KeysAsValues = &m.norm, true, keysAsValues && kind == block.FullAttention
			a.SetScale(1)
			a.SetBias(block.Get[bool](c, "attention_bias"))
			scaling := ropes.Object(kind)
			a.SetRope(c, block.Rope{Scaling: scaling, Base: scaling.Positive("rope_theta"), Fraction: 1})
			m.attention = append(m.attention, a)
		}
		switch {
		case heads[i] != heads[first]:
			c.RefuseConflict("per_layer_config gives different heads to layers of the type %s", kind)
		case first >= firstShared:
			c.RefuseConflict("num_kv_shared_layers leaves no layer of the type %s with KV of its own", kind)
		}
		layer := &m.attention[i].Layers[i]
		if layer.SharesKV = i >= firstShared; kind == block.SlidingAttention {
			layer.Window = window
		}
	}
	ropes.Disregard(block.FullAttention, block.SlidingAttention)
	ropes.RefuseUnread(ropes.Keys())
}

type gemma4Heads struct{ kvHeads, dim int }

// readGemma4Heads returns each layer's heads. The published configs have keys for the layers with full attention,
// which transformers saves as a per_layer_config.
func readGemma4Heads(c *block.Config, types []string, keysAsValues bool) []gemma4Heads {
	usual := gemma4Heads{c.Size("num_key_value_heads", config.MaxHeads), c.Size("head_dim", config.MaxHeadDim)}
	heads, byLayer := slices.Repeat([]gemma4Heads{usual}, len(types)), c.Object("per_layer_config")
	for i, kind := range types {
		if kind == block.FullAttention && c.Raw("per_layer_config") == nil {
			if heads[i].dim = c.Size("global_head_dim", config.MaxHeadDim); keysAsValues {
				heads[i].kvHeads = cmp.Or(c.Count("num_global_key_value_heads", config.MaxHeads), usual.kvHeads)
			}
		}
	}
	for _, key := range byLayer.Keys() {
		i, err := strconv.Atoi(key)
		if err != nil || i < 0 || i >= len(heads) {
			c.RefuseConflict("per_layer_config has the key %.40q, which is no layer's number", key)
			continue
		}
		own := byLayer.Object(key)
		heads[i].kvHeads = cmp.Or(own.Count("num_key_value_heads", config.MaxHeads), usual.kvHeads)
		heads[i].dim = cmp.Or(own.Count("head_dim", config.MaxHeadDim), usual.dim)
		own.RefuseOthers()
	}
	return heads
}
