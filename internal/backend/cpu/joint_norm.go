package cpu

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// rowNode runs a function for each row of an op's result.
type rowNode struct {
	m       *machine
	label   string
	rows    op.RowSet
	numbers int // that it reads and writes for a row
	task    task
}

func (m *machine) newRowNode(label string, out, in *op.Value, each func(row int)) *rowNode {
	return &rowNode{m, label, out.Rows, out.Width + in.Width, func(_, from, to int) {
		for row := from; row < to; row++ {
			each(row)
		}
	}}
}

func (n *rowNode) name() string { return n.label }

func (n *rowNode) run() {
	n.m.pool.run(n.task, n.m.pass.count(n.rows), atLeast(claimNumbers/n.numbers))
}

func (n *rowNode) cost() (bytes, flops int) {
	numbers := n.m.pass.count(n.rows) * n.numbers
	return 4 * numbers, 2 * numbers
}

func (m *machine) newShardRMS(o *op.ShardRMS) node {
	out, in := m.values[o.Out], m.view(o.In)
	return m.newRowNode("shard rms", o.Out, o.In, func(row int) {
		clear(out.row(row))
		for part, x := range [...][]float32{in.row(row)[:o.QWidth], in.row(row)[o.QWidth:]} {
			out.row(row)[2*o.Shard+part] = float32(math.Sqrt(float64(m.SumSquares(x)) / float64(len(x))))
		}
	})
}

func (m *machine) newJointNorm(o *op.JointNorm) node {
	out, in, shards, gains := m.values[o.Out], m.view(o.In), m.values[o.Shards], [...]*vector{m.vector(o.QGain), m.vector(o.KGain)}
	return m.newRowNode("joint norm", o.Out, o.In, func(row int) {
		for part, gain := range gains {
			first, width := part*o.QGain.Cols, len(gain.numbers)
			x, y := in.row(row)[first:][:width], out.row(row)[first:][:width]
			if shards == nil {
				m.rmsNorm(y, x, gain.numbers, o.Epsilon)
				continue
			}
			var squares float64
			for shard := range o.ShardCount {
				squares += math.Pow(float64(shards.row(row)[2*shard+part]), 2)
			}
			m.Affine(y, x, float32(1/math.Sqrt(squares/float64(o.ShardCount)+float64(o.Epsilon))), 0)
			m.Mul(y, y, gain.numbers)
		}
	})
}
