package cpu

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// moe gives every token a row for each of its top-k experts, sorts the rows by expert, and runs the experts
// that have rows as two grouped GEMMs. A token's rows are summed in order of falling router score, so its
// result does not depend on the other tokens.
type moe struct {
	*op.Experts
	*routing
	scales       *vector // or nil
	m            *machine
	out, in      *value
	ids, weights *value
	up, down     *matmulGroup

	gatherTask, combineTask task
}

// routing is the scratch memory that the layers of one shape share.
type routing struct {
	rows []int // in routed, for each of each token's top-k experts
	// starts has each expert's first row, and then the number of rows.
	starts []int
	// routed holds the experts' inputs, which their outputs later overwrite.
	routed, hidden value
}

type routingShape struct{ experts, topK, width, hidden int }

// expertUse counts runs of MoE layers, and sums the distinct experts that each run read.
type expertUse struct{ layers, experts int64 }

func (m *machine) newMoE(o *op.Experts) *moe {
	e := &moe{Experts: o, m: m, out: m.values[o.Out], in: m.values[o.In], ids: m.values[o.IDs], weights: m.values[o.Weights]}
	e.routing = m.routing(routingShape{len(o.MLPs), o.TopK(), o.In.Width, o.MLPs[0].Down.Cols()})
	e.scales, e.gatherTask, e.combineTask = m.vector(o.Scales), e.gather, e.combine
	var ups, downs []*matmul
	for _, expert := range o.MLPs {
		ups = append(ups, m.newMatmul(m.weight(expert.Up), o.Gated(), m.epilogue(o.Activation, o.Gated())))
		downs = append(downs, m.newMatmul(m.weight(expert.Down), false, copyEpilogue))
	}
	e.up, e.down = m.newMatmulGroup(ups, m.pass.capacity*o.TopK()), m.newMatmulGroup(downs, m.pass.capacity*o.TopK())
	return e
}

func (m *machine) routing(shape routingShape) *routing {
	if m.routings[shape] == nil {
		r, rows := &routing{routed: value{width: shape.width}, hidden: value{width: shape.hidden}}, m.pass.capacity*shape.topK
		reserve(&m.scratchMemory, &r.rows, rows)
		reserve(&m.scratchMemory, &r.starts, shape.experts+1)
		reserve(&m.scratchMemory, &r.routed.numbers, rows*shape.width)
		reserve(&m.scratchMemory, &r.hidden.numbers, rows*shape.hidden)
		m.routings[shape] = r
	}
	return m.routings[shape]
}

func (e *moe) name() string {
	return fmt.Sprintf("experts %d of %d, %dx%d", e.TopK(), len(e.MLPs), e.in.width, e.hidden.width)
}

func (e *moe) run() {
	tokens, pool := e.m.pass.count(e.In.Rows), e.m.pool
	claims := atLeast(claimNumbers / (e.TopK() * e.in.width))
	e.sort(kernel.View[int32](e.ids.numbers)[:tokens*e.TopK()])
	e.countExperts(tokens)
	pool.run(e.gatherTask, tokens, claims)
	e.up.run(&e.hidden, &e.routed, e.starts)
	e.down.run(&e.routed, &e.hidden, e.starts)
	pool.run(e.combineTask, tokens, claims)
}

// cost counts only the experts that the pass routed a token to.
func (e *moe) cost() (bytes, flops int) {
	upBytes, upFLOPs := e.up.cost()
	downBytes, downFLOPs := e.down.cost()
	return upBytes + downBytes, upFLOPs + downFLOPs
}

func (e *moe) rowsOf(token int) []int { return e.rows[token*e.TopK():][:e.TopK()] }

// sort is a counting sort. It gives a row to each pair of a token and an expert, and fills starts.
func (e *moe) sort(ids []int32) {
	clear(e.starts)
	for i, expert := range ids {
		e.rows[i] = e.starts[expert+1]
		e.starts[expert+1]++
	}
	for expert := range e.MLPs {
		e.starts[expert+1] += e.starts[expert]
	}
	for i, expert := range ids {
		e.rows[i] += e.starts[expert]
	}
}

func (e *moe) countExperts(tokens int) {
	if tokens == 0 {
		return
	}
	use := &e.m.expertUse
	use.layers++
	for expert := range e.MLPs {
		if e.starts[expert+1] > e.starts[expert] {
			use.experts++
		}
	}
}

func (e *moe) gather(_, from, to int) {
	for token := from; token < to; token++ {
		for _, row := range e.rowsOf(token) {
			copy(e.routed.row(row), e.in.row(token))
		}
	}
}

func (e *moe) combine(_, from, to int) {
	for token := from; token < to; token++ {
		out := e.out.row(token)
		clear(out)
		for i, index := range e.rowsOf(token) {
			row, weight := e.routed.row(index), e.weights.row(token)[i]
			if e.scales != nil {
				weight *= e.scales.numbers[kernel.View[int32](e.ids.row(token))[i]]
			}
			e.m.Affine(row, row, weight, 0)
			e.m.Add(out, out, row)
		}
	}
}
