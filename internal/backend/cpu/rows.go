package cpu

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

// The ops in this file work on one row at a time.

type embed struct {
	*op.Embed
	m     *machine
	out   *value
	table *weight
	task  task
}

func (m *machine) newEmbed(o *op.Embed) *embed {
	e := &embed{Embed: o, m: m, out: m.values[o.Out], table: m.weight(o.Table)}
	e.task, m.embeds = e.rows, append(m.embeds, e)
	return e
}

func (*embed) name() string { return "embed" }

// index returns the row of the table for a token.
func (e *embed) index(at tokenRef) int {
	if e.In.Input == op.Positions {
		return int(at.position)
	}
	return int(e.m.slots[at.slot].tokens[at.position])
}

// check refuses a pass that would read past the end of the table.
func (e *embed) check() error {
	for _, at := range e.m.pass.tokens {
		if index := e.index(at); index >= e.table.rows() {
			return fmt.Errorf("%v %d has no embedding", e.In.Input, index)
		}
	}
	return nil
}

func (e *embed) run() { e.m.pool.run(e.task, len(e.m.pass.tokens), atLeast(1)) }

func (e *embed) cost() (bytes, flops int) {
	return len(e.m.pass.tokens) * (4*e.out.width + e.table.panelBytes/e.table.Width), 0
}

func (e *embed) rows(_, from, to int) {
	for i := from; i < to; i++ {
		out := e.out.row(i)
		e.table.readRow(out, e.index(e.m.pass.tokens[i]))
		e.m.Affine(out, out, e.Scale, 0)
	}
}

// rowPass runs an addNorm.
type rowPass struct {
	*addNorm
	m                 *machine
	rowSet            op.RowSet
	a, b, x, out      *value // x is the sum, or the norm's input
	scale, gain, bias *vector
	task              task
}

func (m *machine) newRowPass(o *addNorm) *rowPass {
	r := &rowPass{addNorm: o, m: m, rowSet: op.Writes(o)[0].Rows}
	if add := o.add; add != nil {
		r.a, r.b, r.x, r.scale = m.values[add.A], m.values[add.B], m.values[add.Out], m.vector(add.Scale)
	}
	if norm := o.norm; norm != nil {
		r.x, r.out, r.gain, r.bias = m.values[norm.In], m.values[norm.Out], m.vector(norm.Gain), m.vector(norm.Bias)
	}
	r.task = r.rows
	return r
}

func (r *rowPass) name() string {
	if r.norm == nil {
		return "add"
	}
	return "norm"
}

func (r *rowPass) run() {
	r.m.pool.run(r.task, r.m.pass.count(r.rowSet), atLeast(claimNumbers/r.x.width))
}

func (r *rowPass) cost() (bytes, flops int) {
	numbers := r.m.pass.count(r.rowSet) * r.x.width
	return 4 * numbers * (len(op.Reads(r.addNorm)) + len(op.Writes(r.addNorm))), 4 * numbers
}

func (r *rowPass) rows(_, from, to int) {
	for i := from; i < to; i++ {
		if r.add != nil {
			r.m.Add(r.x.row(i), r.a.row(i), r.b.row(i))
		}
		if r.scale != nil {
			r.m.Affine(r.x.row(i), r.x.row(i), r.scale.numbers[0], 0)
		}
		if r.norm == nil {
			continue
		}
		for col, size := 0, r.norm.Gain.Cols; col < r.x.width; col += size {
			r.normalize(r.out.row(i)[col:][:size], r.x.row(i)[col:][:size])
		}
	}
}

func (r *rowPass) normalize(out, x []float32) {
	if r.norm.Centered {
		r.m.Affine(out, x, 1, -r.m.Sum(x)/float32(len(x)))
		x = out
	}
	r.m.rmsNorm(out, x, r.gain.numbers, r.norm.Epsilon)
	if r.bias != nil {
		r.m.Add(out, out, r.bias.numbers)
	}
}

func (m *machine) rmsNorm(out, x, gain []float32, epsilon float32) {
	m.normalize(out, x, epsilon)
	m.Mul(out, out, gain)
}

// normalize is an RMSNorm without a gain.
func (m *machine) normalize(out, x []float32, epsilon float32) {
	meanSquare := m.SumSquares(x) / float32(len(x))
	m.Affine(out, x, float32(1/math.Sqrt(float64(meanSquare+epsilon))), 0)
}

type mul struct {
	*op.Mul
	m       *machine
	out, in *value
	gate    view
	task    task
}

func (m *machine) newMul(o *op.Mul) *mul {
	n := &mul{Mul: o, m: m, out: m.values[o.Out], in: m.values[o.In], gate: m.view(o.Gate)}
	n.task = n.rows
	return n
}

func (*mul) name() string { return "mul" }

func (n *mul) run() {
	n.m.pool.run(n.task, n.m.pass.count(n.In.Rows), atLeast(claimNumbers/n.in.width))
}

func (n *mul) cost() (bytes, flops int) {
	rows := n.m.pass.count(n.In.Rows)
	return 4 * rows * (2*n.in.width + n.gate.width), rows * n.in.width
}

func (n *mul) rows(_, from, to int) {
	for i := from; i < to; i++ {
		out := n.out.row(i)
		n.m.activate(out[:n.gate.width], n.gate.row(i), n.Activation)
		if n.gate.width == 1 {
			n.m.Affine(out, n.in.row(i), out[0], 0)
		} else {
			n.m.Mul(out, out, n.in.row(i))
		}
	}
}

type pick struct {
	m       *machine
	out, in *value
}

func (*pick) name() string { return "pick" }

func (p *pick) run() {
	for i, token := range p.m.pass.scored {
		copy(p.out.row(i), p.in.row(token))
	}
}

func (p *pick) cost() (bytes, flops int) { return 8 * len(p.m.pass.scored) * p.in.width, 0 }
