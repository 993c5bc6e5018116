package block

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// Mamba is the mixer of the first Mamba (arXiv:2312.00752). Its selective scan is an op.Recurrence in which each
// channel is a head. All channels share B and C, so every rank of a tensor-parallel group computes the whole layer.
type Mamba struct {
	Recurrent
	// StepRank is the width of the bottleneck that Δ passes through.
	StepRank int
	// Bias is for the input and output projections.
	Bias, ConvBias bool
}

// The matrices that only Mamba has.
const (
	Selection Role = "selection" // x_proj
	StepUp    Role = "step_up"   // dt_proj
)

// ReadMamba reads the keys of transformers' MambaConfig.
func ReadMamba(c *Config, channels int) *Mamba {
	m := &Mamba{
		Recurrent: Recurrent{Heads: channels, ValueDim: 1, KeyHeads: 1, KeyDim: c.Size("state_size", config.MaxHeadDim), Taps: c.Size("conv_kernel", op.MaxTaps)},
		StepRank:  (c.Width + 15) / 16, Bias: Get[bool](c, "use_bias"), ConvBias: Get[bool](c, "use_conv_bias"),
	}
	if Get[any](c, "time_step_rank") != "auto" {
		m.StepRank = c.Size("time_step_rank", config.MaxWidth)
	}
	m.check(c)
	return m
}

// Apply implements Block.
func (m *Mamba) Apply(b *Builder, in *op.Value) *op.Value {
	channels := m.Heads
	s := m.shard(b, channels)
	projection := linear{layers: layersOf([]string{"in_proj"}, channels, channels), inputs: in.Width, bias: m.Bias}
	projected := b.matmul(in, projection.weight(b, MixerIn, evenly(s.rank))).Out
	x := s.convolve(b, projected.Columns(0, channels), m.ConvBias)

	// A matmul reads a whole value, so Δ's part of x_proj runs apart from B's and C's. An error in Δ lasts as long as
	// the state does, so neither matrix is quantized.
	selection := linear{layers: layersOf([]string{"x_proj"}, m.StepRank, 2*m.KeyDim), inputs: channels}.weight(b, Selection, evenly(s.rank)).Decoded(op.F32)
	step := b.matmul(x, &op.Weight{Parts: selection.Parts[:1]}).Out
	bc := b.matmul(x, &op.Weight{Parts: selection.Parts[1:]}).Out
	step = b.matmul(step, linear{layers: oneLayer("dt_proj", channels), inputs: m.StepRank}.weight(b, StepUp, evenly(s.rank)).Decoded(op.F32)).Out

	scanned := s.recur(b, &op.Recurrence{
		V: x, K: bc.Columns(0, m.KeyDim), Q: bc.Columns(m.KeyDim, m.KeyDim), Step: step, StepBias: s.perHead(b, "dt_proj.bias"), Skip: s.perHead(b, "D"),
		Rate: renamed(view.Flatten(view.Transpose(view.Exp(b.tensor("A_log", channels, m.KeyDim)))), b.engineName("rate")),
	})
	return s.project(b, b.Gate(scanned, op.SiLU, projected.Columns(channels, channels)), in.Width, m.Bias)
}
