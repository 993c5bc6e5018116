package cpu

import (
	"math"
	"slices"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// route selects each token's top-k experts by insertion, and computes their routing weights.
type route struct {
	*op.Route
	m                    *machine
	ids, weights, scores *value
	task                 task
}

func (m *machine) newRoute(o *op.Route) *route {
	r := &route{Route: o, m: m, ids: m.values[o.IDs], weights: m.values[o.Weights], scores: m.values[o.Scores]}
	r.task = r.rows
	return r
}

func (*route) name() string { return "route" }

func (r *route) run() {
	r.m.pool.run(r.task, r.m.pass.count(r.Scores.Rows), atLeast(claimNumbers/(r.ids.width*r.scores.width)))
}

func (r *route) cost() (bytes, flops int) {
	return 4 * r.m.pass.count(r.Scores.Rows) * (r.scores.width + 2*r.ids.width), 0
}

func (r *route) rows(_, from, to int) {
	topK := r.ids.width
	for token := from; token < to; token++ {
		scores, best := r.scores.row(token), kernel.View[int32](r.ids.row(token))[:0]
		for expert, score := range scores {
			rank := len(best)
			for rank > 0 && score > scores[best[rank-1]] {
				rank--
			}
			if rank < topK {
				best = slices.Insert(best[:min(len(best), topK-1)], rank, int32(expert))
			}
		}
		r.softmax(r.weights.row(token), best, scores)
	}
}

func (r *route) softmax(weights []float32, best []int32, scores []float32) {
	weight := func(expert int32) float64 { return math.Exp(float64(scores[expert] - scores[best[0]])) }
	var total float64
	if r.Normalized {
		for _, expert := range best {
			total += weight(expert)
		}
	} else {
		for expert := range int32(len(scores)) {
			total += weight(expert)
		}
	}
	for i, expert := range best {
		weights[i] = float32(weight(expert) / total)
	}
}
