package cpu

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

type linear struct {
	*op.Linear
	m        *machine
	matmul   *matmul
	out, in  *value
	epilogue func(out, sums, up []float32)
}

func (m *machine) newLinear(o *op.Linear) *linear {
	l := &linear{Linear: o, m: m, out: m.values[o.Out], in: m.values[o.In], epilogue: m.epilogue(o.Activation, o.Gated)}
	l.matmul = m.newMatmul(m.weight(o.Weight), o.Gated, l.epilogue)
	return l
}

func (l *linear) name() string { return fmt.Sprintf("linear %dx%d", l.Weight.Cols(), l.Weight.Rows()) }

func (l *linear) run() { l.matmul.run(*l.out, *l.in, l.m.pass.count(l.In.Rows)) }

func (l *linear) cost() (bytes, flops int) { return l.matmul.cost(l.m.pass.count(l.In.Rows)) }
