package block

import "github.com/aloft/aloft/internal/op"

// MLP is down(activation(gate(x)) * up(x)), or without a gate down(activation(up(x))).
type MLP struct {
	Width      int
	Activation op.Activation
	Gated      bool
	// Up names the gate and up projections, or one module that holds both, or the up projection alone.
	Up   []string
	Down string
	Bias bool
	// Transposed says that the matrices are [inputs, outputs], as in transformers' Conv1D.
	Transposed bool
}

// GatedMLP returns Llama's MLP.
func GatedMLP(c *Config, width int, activation op.Activation) *MLP {
	c.shardWidth("an MLP", width)
	return &MLP{Width: width, Activation: activation, Gated: true, Up: []string{"gate_proj", "up_proj"}, Down: "down_proj"}
}

// PlainMLP returns an MLP with biases and no gate.
func PlainMLP(c *Config, width int, up string, activation op.Activation, down string) *MLP {
	c.shardWidth("an MLP", width)
	c.Quant.UngatedGELU = activation == op.GELU || activation == op.GELUTanh
	return &MLP{Width: width, Activation: activation, Up: []string{up}, Down: down, Bias: true}
}

// Apply implements Block.
func (m *MLP) Apply(b *Builder, x *op.Value) *op.Value {
	parts := []int{m.Width}
	if m.Gated {
		parts = append(parts, m.Width)
	}
	up := linear{layers: layersOf(m.Up, parts...), inputs: x.Width, bias: m.Bias, transposed: m.Transposed}
	down := linear{layers: oneLayer(m.Down, x.Width), inputs: m.Width, bias: m.Bias, transposed: m.Transposed}
	own := spanOf(m.Width, 1, b.options.Rank)
	hidden := b.matmul(x, up.weight(b, Up, own.ofOutputs))
	hidden.Activation, hidden.Gated, hidden.Out.Width = m.Activation, m.Gated, own.count
	return b.rowParallel(hidden.Out, down, Down)
}
