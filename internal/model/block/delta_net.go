package block

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// DeltaNet is the gated delta net (arXiv:2412.06464).
type DeltaNet struct {
	Recurrent
	// ByKeyHead says that q, k, v and the gate z are one module, as are b and a, and that the rows of both go from
	// one head of k to the next.
	ByKeyHead bool
}

// ReadDeltaNet reads the keys that start with linear_.
func ReadDeltaNet(c *Config) *DeltaNet {
	d := &DeltaNet{Recurrent: Recurrent{
		Heads: c.Size("linear_num_value_heads", config.MaxHeads), KeyHeads: c.Size("linear_num_key_heads", config.MaxHeads),
		KeyDim: c.Size("linear_key_head_dim", config.MaxHeadDim), ValueDim: c.Size("linear_value_head_dim", config.MaxHeadDim),
		Taps: c.Size("linear_conv_kernel_dim", op.MaxTaps), Epsilon: c.Positive("rms_norm_eps"),
	}}
	d.check(c)
	c.OneOf("hidden_act", "silu", "swish") // which is also the convolution's
	return d
}

// Apply implements Block.
func (d *DeltaNet) Apply(b *Builder, x *op.Value) *op.Value {
	s := d.shard(b, d.keys(), d.keys(), d.values())
	keys, values := s.keys(), s.values()
	in, steps := d.projections(x.Width)
	qkvz := b.matmul(x, in.weight(b, MixerIn, evenly(s.rank))).Out
	// Quantized checkpoints keep b and a in 16 bits, so they cannot be parts of the same weight.
	ba := b.matmul(x, steps.weight(b, MixerSteps, evenly(s.rank)).Decoded(op.F32)).Out

	qkv := s.convolve(b, qkvz.Columns(0, 2*keys+values), false)
	mixed := s.recur(b, &op.Recurrence{
		Q: qkv.Columns(0, keys), K: qkv.Columns(keys, keys), V: qkv.Columns(2*keys, values),
		Beta: ba.Columns(0, s.Heads), Step: ba.Columns(s.Heads, s.Heads), StepBias: s.perHead(b, "dt_bias"), Rate: s.rates(b),
	})
	repeated := make([]int32, values) // all heads have the same gain
	for i := range repeated {
		repeated[i] = int32(i % d.ValueDim)
	}
	gain := view.PickCols(Norm{}.gain(b.At("norm"), d.ValueDim), repeated)
	return s.finish(b, &op.GatedNorm{In: mixed, Gate: qkvz.Columns(2*keys+values, values), Gain: gain, GroupSize: d.ValueDim}, x.Width, false)
}

func (d *DeltaNet) projections(width int) (qkvz, ba linear) {
	parts, heads := []int{d.keys(), d.keys(), d.values(), d.values()}, []int{d.Heads, d.Heads}
	qkvz = linear{inputs: width, layers: []linearLayer{{name: "in_proj_qkv", parts: parts[:3]}, {name: "in_proj_z", parts: parts[3:]}}}
	ba = linear{inputs: width, layers: layersOf([]string{"in_proj_b", "in_proj_a"}, heads...)}
	if d.ByKeyHead {
		qkvz.layers, ba.layers = []linearLayer{{"in_proj_qkvz", parts, d.KeyHeads}}, []linearLayer{{"in_proj_ba", heads, d.KeyHeads}}
	}
	return qkvz, ba
}
