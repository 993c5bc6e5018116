package cpu

import (
	"cmp"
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
	bias                 *vector
	task                 task
}

func (m *machine) newRoute(o *op.Route) *route {
	r := &route{Route: o, m: m, ids: m.values[o.IDs], weights: m.values[o.Weights], scores: m.values[o.Scores]}
	r.bias, r.task = m.vector(o.Bias), r.rows
	m.workerFloats = max(m.workerFloats, o.Scores.Width)
	return r
}

func (*route) name() string { return "route" }

func (r *route) run() {
	r.m.pool.run(r.task, r.m.pass.count(r.Scores.Rows), atLeast(claimNumbers/(r.ids.width*r.scores.width)))
}

func (r *route) cost() (bytes, flops int) {
	return 4 * r.m.pass.count(r.Scores.Rows) * (r.scores.width + 2*r.ids.width), 0
}

func (r *route) rows(worker, from, to int) {
	var groupKeys [op.MaxExpertGroups]float32
	var groups [op.MaxExpertGroups]int32
	for token := from; token < to; token++ {
		logits, best := r.scores.row(token), kernel.View[int32](r.ids.row(token))
		keys := r.keys(r.m.workers[worker].floats, logits)
		if r.Groups == 0 {
			insertBest(best[:0], len(best), keys, 0, len(keys))
		} else {
			size := len(keys) / r.Groups
			for group := range r.Groups {
				groupKeys[group] = r.groupKey(keys[group*size:][:size])
			}
			topGroups, chosen := insertBest(groups[:0], r.TopGroups, groupKeys[:], 0, r.Groups), best[:0]
			slices.Sort(topGroups) // so that the first expert wins a tie
			for _, group := range topGroups {
				chosen = insertBest(chosen, len(best), keys, int(group)*size, size)
			}
		}
		r.weigh(r.weights.row(token), best, logits)
	}
}

// insertBest adds count indexes from first on to best, which keeps the limit with the highest keys, in order.
func insertBest(best []int32, limit int, keys []float32, first, count int) []int32 {
	for index := first; index < first+count; index++ {
		rank := len(best)
		for rank > 0 && keys[index] > keys[best[rank-1]] {
			rank--
		}
		if rank < limit {
			best = slices.Insert(best[:min(len(best), limit-1)], rank, int32(index))
		}
	}
	return best
}

func (r *route) keys(scratch, logits []float32) []float32 {
	if r.Bias == nil {
		return logits
	}
	for expert, logit := range logits {
		scratch[expert] = float32(sigmoid(logit)) + r.bias.numbers[expert]
	}
	return scratch[:len(logits)]
}

func (r *route) groupKey(keys []float32) float32 {
	if r.Bias == nil {
		return slices.Max(keys)
	}
	var two [2]int32
	insertBest(two[:0], len(two), keys, 0, len(keys))
	return keys[two[0]] + keys[two[1]]
}

func sigmoid(x float32) float64 { return 1 / (1 + math.Exp(-float64(x))) }

func (r *route) weigh(weights []float32, best []int32, logits []float32) {
	highest := logits[best[0]]
	weight := func(expert int32) float64 {
		if r.Sigmoid {
			return sigmoid(logits[expert])
		}
		return math.Exp(float64(logits[expert] - highest))
	}
	var total float64
	switch {
	case r.Normalized:
		for _, expert := range best {
			total += weight(expert)
		}
		if r.Sigmoid {
			total += op.SigmoidEpsilon
		}
	case r.Sigmoid:
		total = 1
	default:
		for expert := range int32(len(logits)) {
			total += weight(expert)
		}
	}
	for i, expert := range best {
		weights[i] = float32(weight(expert)/total) * cmp.Or(r.Scale, 1)
	}
}
