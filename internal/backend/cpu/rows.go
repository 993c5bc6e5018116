package cpu

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

// The ops in this file work on one row at a time.

type embed struct {
	m                 *machine
	out               *value
	tokens, positions *weight
	scale             float32
	task              task
}

func (m *machine) newEmbed(o *op.Embed) *embed {
	e := &embed{m: m, out: m.values[o.Out], tokens: m.weight(o.Tokens), positions: m.weight(o.Positions), scale: o.Scale}
	e.task = e.rows
	m.workerFloats = max(m.workerFloats, o.Out.Width)
	return e
}

func (*embed) name() string { return "embed" }

// check refuses a pass that would read past the end of a table.
func (e *embed) check() error {
	if e == nil {
		return nil
	}
	for _, at := range e.m.pass.tokens {
		if token := e.m.slots[at.slot].tokens[at.position]; int(token) >= e.tokens.rows() {
			return fmt.Errorf("token %d has no embedding", token)
		}
		if e.positions != nil && int(at.position) >= e.positions.rows() {
			return fmt.Errorf("position %d has no embedding", at.position)
		}
	}
	return nil
}

func (e *embed) run() { e.m.pool.run(e.task, len(e.m.pass.tokens), atLeast(1)) }

func (e *embed) cost() (bytes, flops int) {
	return len(e.m.pass.tokens) * (4*e.out.width + e.tokens.panelBytes/e.tokens.Width), 0
}

func (e *embed) rows(worker, from, to int) {
	for i := from; i < to; i++ {
		at, out := e.m.pass.tokens[i], e.out.row(i)
		e.tokens.readRow(out, int(e.m.slots[at.slot].tokens[at.position]))
		e.m.Affine(out, out, e.scale, 0)
		if e.positions != nil {
			position := e.m.workers[worker].floats[:len(out)]
			e.positions.readRow(position, int(at.position))
			e.m.Add(out, out, position)
		}
	}
}

type norm struct {
	*op.Norm
	m                 *machine
	out, sum, in, add *value
	gain, bias        *vector
	task              task
}

func (m *machine) newNorm(o *op.Norm) *norm {
	n := &norm{
		Norm: o, m: m,
		out: m.values[o.Out], sum: m.values[o.Sum], in: m.values[o.In], add: m.values[o.Add],
		gain: m.vector(o.Gain), bias: m.vector(o.Bias),
	}
	n.task = n.rows
	return n
}

func (*norm) name() string { return "norm" }

func (n *norm) run() {
	n.m.pool.run(n.task, n.m.pass.count(n.In.Rows), atLeast(claimNumbers/n.in.width))
}

func (n *norm) cost() (bytes, flops int) {
	numbers := n.m.pass.count(n.In.Rows) * n.in.width
	return 4 * numbers * (len(n.Reads()) + len(n.Writes())), 4 * numbers
}

func (n *norm) rows(_, from, to int) {
	for i := from; i < to; i++ {
		x, out := n.in.row(i), n.out.row(i)
		if n.add != nil {
			n.m.Add(n.sum.row(i), x, n.add.row(i))
			x = n.sum.row(i)
		}
		if n.Centered {
			n.m.Affine(out, x, 1, -n.m.Sum(x)/float32(len(x)))
			x = out
		}
		n.m.rmsNorm(out, x, n.gain, n.Epsilon)
		if n.bias != nil {
			n.m.Add(out, out, n.bias.numbers)
		}
	}
}

func (m *machine) rmsNorm(out, x []float32, gain *vector, epsilon float32) {
	meanSquare := m.SumSquares(x) / float32(len(x))
	m.Affine(out, x, float32(1/math.Sqrt(float64(meanSquare+epsilon))), 0)
	m.Mul(out, out, gain.numbers)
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
