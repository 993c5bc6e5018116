package cpu

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

type linear struct {
	*op.Linear
	m       *machine
	product *matmul
	out, in *value
}

func (m *machine) newLinear(o *op.Linear) *linear {
	l := &linear{Linear: o, m: m, out: m.values[o.Out], in: m.values[o.In]}
	l.product = m.newMatmul(m.weight(o.Weight), o.Gated, l.finish)
	return l
}

func (l *linear) name() string { return fmt.Sprintf("linear %dx%d", l.Weight.Cols(), l.Weight.Rows()) }

func (l *linear) run() { l.product.run(*l.out, *l.in, l.m.pass.count(l.In.Rows)) }

func (l *linear) cost() (bytes, flops int) { return l.product.cost(l.m.pass.count(l.In.Rows)) }

func (l *linear) finish(out, sums, up []float32) {
	switch l.Activation {
	case op.Identity:
	case op.SiLU:
		l.m.Swish(sums, 1, 0)
	case op.GELUTanh: // ½(1 + tanh z) is sigmoid 2z.
		const twiceRootOfTwoOverPi = 2 * math.Sqrt2 / math.SqrtPi
		l.m.Swish(sums, twiceRootOfTwoOverPi, twiceRootOfTwoOverPi*0.044715)
	case op.GELU:
		for i, x := range sums {
			sums[i] = x / 2 * float32(1+math.Erf(float64(x)/math.Sqrt2))
		}
	case op.ReLU:
		for i, x := range sums {
			sums[i] = max(x, 0)
		}
	}
	if l.Gated {
		l.m.Mul(out, sums, up)
	} else {
		copy(out, sums)
	}
}
