package cpu

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// activate writes the activations of x to out, which must not be x.
func (m *machine) activate(out, x []float32, activation op.Activation) {
	switch activation {
	case op.Identity:
		copy(out, x)
	case op.SiLU:
		m.Sigmoid(out, x, 1, 0)
		m.Mul(out, out, x)
	case op.Sigmoid:
		m.Sigmoid(out, x, 1, 0)
	case op.GELUTanh: // ½(1 + tanh z) is sigmoid 2z.
		const twiceRootOfTwoOverPi = 2 * math.Sqrt2 / math.SqrtPi
		m.Sigmoid(out, x, twiceRootOfTwoOverPi, twiceRootOfTwoOverPi*0.044715)
		m.Mul(out, out, x)
	case op.GELU:
		for i, value := range x {
			out[i] = value / 2 * float32(1+math.Erf(float64(value)/math.Sqrt2))
		}
	case op.SquaredReLU:
		m.Clamp(out, x, 0, float32(math.Inf(1)))
		m.Mul(out, out, out)
	case op.ReLU:
		for i, value := range x {
			out[i] = max(value, 0)
		}
	}
}

// epilogue returns the epilogue of a matmul that has this activation.
func (m *machine) epilogue(activation op.Activation, gated bool) func(out, sums, up []float32) {
	if gated {
		return func(out, gate, up []float32) { m.activateGated(out, gate, up, activation) }
	}
	return func(out, sums, _ []float32) { m.activate(out, sums, activation) }
}

// activateGated writes the outputs of a gated matmul to out, which must be neither gate nor up. It may
// overwrite those.
func (m *machine) activateGated(out, gate, up []float32, activation op.Activation) {
	if activation == op.ClampedSwiGLU {
		m.Clamp(gate, gate, -math.MaxFloat32, op.SwiGLULimit)
		up = up[:len(gate)]
		m.Clamp(up, up, -op.SwiGLULimit, op.SwiGLULimit)
		m.Affine(up, up, 1, 1)
		m.Sigmoid(out, gate, op.SwiGLUAlpha, 0)
		m.Mul(out, out, gate)
	} else {
		m.activate(out, gate, activation)
	}
	m.Mul(out, out, up)
}

// softCap turns x into limit·tanh(x/limit), unless limit is 0.
func (m *machine) softCap(x []float32, limit float32) {
	if limit != 0 {
		m.Sigmoid(x, x, 2/limit, 0)
		m.Affine(x, x, 2*limit, -limit)
	}
}
