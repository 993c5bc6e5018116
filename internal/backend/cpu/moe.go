package cpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// moe gives every token a row for each of its top-k experts, sorts the rows by expert, and runs the experts
// that have rows as two grouped GEMMs. A token's rows are summed in order of falling router score, so its
// result does not depend on the other tokens.
type moe struct {
	*op.MoE
	*routing
	m               *machine
	out, in, scores *value
	up, down        *matmulGroup

	topKTask, gatherTask, combineTask task
}

// routing is the scratch memory that the layers of one shape share.
type routing struct {
	routes []route // TopK for each token
	// starts has each expert's first row, and then the number of rows.
	starts []int
	// routed holds the experts' inputs, which their outputs later overwrite.
	routed, hidden value
}

type routingShape struct{ experts, topK, width, hidden int }

// expertUse counts runs of MoE layers, and sums the distinct experts that each run read.
type expertUse struct{ layers, experts int64 }

// route is one of a token's top-k experts, with the token's row in routed and its routing weight.
type route struct {
	expert, row int
	weight      float32
}

func (m *machine) newMoE(o *op.MoE) *moe {
	e := &moe{MoE: o, m: m, out: m.values[o.Out], in: m.values[o.In], scores: m.values[o.Scores]}
	e.routing = m.routing(routingShape{len(o.Experts), o.TopK, o.In.Width, o.Experts[0].Down.Cols()})
	e.topKTask, e.gatherTask, e.combineTask = e.selectTopK, e.gather, e.combine
	gate := func(out, gate, up []float32) { m.activateGated(out, gate, up, o.Activation) }
	var ups, downs []*matmul
	for _, expert := range o.Experts {
		ups = append(ups, m.newMatmul(m.weight(expert.Up), true, gate))
		downs = append(downs, m.newMatmul(m.weight(expert.Down), false, copyEpilogue))
	}
	e.up, e.down = m.newMatmulGroup(ups, m.pass.capacity*o.TopK), m.newMatmulGroup(downs, m.pass.capacity*o.TopK)
	return e
}

func (m *machine) routing(shape routingShape) *routing {
	if m.routings[shape] == nil {
		r, rows := &routing{routed: value{width: shape.width}, hidden: value{width: shape.hidden}}, m.pass.capacity*shape.topK
		reserve(&m.scratchMemory, &r.routes, rows)
		reserve(&m.scratchMemory, &r.starts, shape.experts+1)
		reserve(&m.scratchMemory, &r.routed.numbers, rows*shape.width)
		reserve(&m.scratchMemory, &r.hidden.numbers, rows*shape.hidden)
		m.routings[shape] = r
	}
	return m.routings[shape]
}

func (e *moe) name() string {
	return fmt.Sprintf("experts %d of %d, %dx%d", e.TopK, len(e.Experts), e.in.width, e.hidden.width)
}

func (e *moe) run() {
	tokens, pool := e.m.pass.count(e.In.Rows), e.m.pool
	claims := atLeast(claimNumbers / (e.TopK * e.in.width))
	pool.run(e.topKTask, tokens, claims)
	e.sort(e.routes[:tokens*e.TopK])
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

func (e *moe) routesOf(token int) []route { return e.routes[token*e.TopK:][:e.TopK] }

func (e *moe) selectTopK(_, from, to int) {
	for token := from; token < to; token++ {
		scores, best := e.scores.row(token), e.routesOf(token)[:0]
		for expert, score := range scores {
			rank := len(best)
			for rank > 0 && score > scores[best[rank-1].expert] {
				rank--
			}
			if rank < e.TopK {
				best = slices.Insert(best[:min(len(best), e.TopK-1)], rank, route{expert: expert})
			}
		}
		e.setRoutingWeights(best, scores)
	}
}

func (e *moe) setRoutingWeights(best []route, scores []float32) {
	weight := func(expert int) float64 { return math.Exp(float64(scores[expert] - scores[best[0].expert])) }
	var total float64
	if e.Normalized {
		for _, r := range best {
			total += weight(r.expert)
		}
	} else {
		for expert := range scores {
			total += weight(expert)
		}
	}
	for i, r := range best {
		best[i].weight = float32(weight(r.expert) / total)
	}
}

// sort gives the routes their rows, and fills starts.
func (e *moe) sort(routes []route) {
	clear(e.starts)
	for i, r := range routes {
		routes[i].row = e.starts[r.expert+1]
		e.starts[r.expert+1]++
	}
	for expert := range e.Experts {
		e.starts[expert+1] += e.starts[expert]
	}
	for i, r := range routes {
		routes[i].row += e.starts[r.expert]
	}
}

func (e *moe) countExperts(tokens int) {
	if tokens == 0 {
		return
	}
	use := &e.m.expertUse
	use.layers++
	for expert := range e.Experts {
		if e.starts[expert+1] > e.starts[expert] {
			use.experts++
		}
	}
}

func (e *moe) gather(_, from, to int) {
	for token := from; token < to; token++ {
		for _, r := range e.routesOf(token) {
			copy(e.routed.row(r.row), e.in.row(token))
		}
	}
}

func (e *moe) combine(_, from, to int) {
	for token := from; token < to; token++ {
		out := e.out.row(token)
		clear(out)
		for _, r := range e.routesOf(token) {
			row := e.routed.row(r.row)
			e.m.Affine(row, row, r.weight, 0)
			e.m.Add(out, out, row)
		}
	}
}
