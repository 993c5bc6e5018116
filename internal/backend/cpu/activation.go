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
	case op.GELUTanh: // ½(1 + tanh z) is sigmoid 2z.
		const twiceRootOfTwoOverPi = 2 * math.Sqrt2 / math.SqrtPi
		m.Sigmoid(out, x, twiceRootOfTwoOverPi, twiceRootOfTwoOverPi*0.044715)
		m.Mul(out, out, x)
	case op.GELU:
		for i, value := range x {
			out[i] = value / 2 * float32(1+math.Erf(float64(value)/math.Sqrt2))
		}
	case op.ReLU:
		for i, value := range x {
			out[i] = max(value, 0)
		}
	}
}

// softCap turns x into limit·tanh(x/limit), unless limit is 0.
func (m *machine) softCap(x []float32, limit float32) {
	if limit != 0 {
		m.Sigmoid(x, x, 2/limit, 0)
		m.Affine(x, x, 2*limit, -limit)
	}
}
