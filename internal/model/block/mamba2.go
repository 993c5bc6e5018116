package block

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// Mamba2 is the Mamba-2 mixer (arXiv:2405.21060). Its x, B and C are the v, k and q of op.Recurrence.
type Mamba2 struct {
	Recurrent
	// Bias is for both projections.
	Bias, ConvBias bool
}

// NewMamba2 takes the sizes from its caller, since every family has its own keys for them.
func NewMamba2(c *Config, shape Recurrent, bias, convBias bool) *Mamba2 {
	shape.check(c)
	// transformers clamps Δ to these limits in prefill but not in decode, so it defines no result for others.
	for _, key := range []string{"time_step_limit", "mamba_dt_limit"} {
		if limits := Get[[]any](c, key); limits != nil && (len(limits) != 2 || limits[0] != 0.0 || !isInfinite(limits[1])) {
			c.Refuse("%s is %s, and only 0 to Infinity is supported", key, c.Show(key))
		}
	}
	return &Mamba2{shape, bias, convBias}
}

// isInfinite reports whether a limit lies above every float32. Python writes that as Infinity, transformers 5 as
// {"__float__": "Infinity"}, and Nemotron 3 Ultra's config as 1e308.
func isInfinite(limit any) bool {
	if tagged, ok := limit.(map[string]any); ok {
		limit = tagged["__float__"]
	}
	number, _ := limit.(float64)
	return limit == "Infinity" || number >= math.MaxFloat32
}

// Apply implements Block.
func (m *Mamba2) Apply(b *Builder, x *op.Value) *op.Value {
	s := m.shard(b, m.values(), m.keys(), m.keys())
	keys, values := s.keys(), s.values()
	in := linear{layers: layersOf([]string{"in_proj"}, m.values(), m.values(), m.keys(), m.keys(), m.Heads), inputs: x.Width, bias: m.Bias}
	projected := b.matmul(x, in.weight(b, MixerIn, evenly(s.rank))).Out
	gate, xBC, dt := projected.Columns(0, values), projected.Columns(values, values+2*keys), projected.Columns(2*values+2*keys, s.Heads)

	xBC = s.convolve(b, xBC, m.ConvBias)
	mixed := s.recur(b, &op.Recurrence{
		V: xBC.Columns(0, values), K: xBC.Columns(values, keys), Q: xBC.Columns(values+keys, keys), Step: dt,
		StepBias: s.perHead(b, "dt_bias"), Rate: s.rates(b), Skip: s.perHead(b, "D"),
	})
	gain := s.own(Norm{}.gain(b.At("norm"), m.values()), m.values())
	return s.finish(b, &op.GatedNorm{In: mixed, Gate: gate, Gain: gain, GroupSize: values / s.KeyHeads, GateFirst: true}, x.Width, m.Bias)
}
