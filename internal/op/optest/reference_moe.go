package optest

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// route returns each token's top-k experts and their routing weights.
func route(o *op.Route, scores matrix) (ids, weights matrix) {
	ids, weights = newMatrix(len(scores), o.IDs.Width), newMatrix(len(scores), o.IDs.Width)
	for token, scores := range scores {
		ranked := make([]int, len(scores))
		for expert := range ranked {
			ranked[expert] = expert
		}
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		if o.Normalized {
			ranked = ranked[:o.IDs.Width]
		}
		highest, total := float64(slices.Max(scores)), 0.0
		for _, expert := range ranked {
			total += math.Exp(float64(scores[expert]) - highest)
		}
		for i, expert := range ranked[:o.IDs.Width] {
			ids[token][i], weights[token][i] = float32(expert), float32(math.Exp(float64(scores[expert])-highest)/total)
		}
	}
	return ids, weights
}

func (r *runner) experts(o *op.Experts, in, ids, weights matrix) matrix {
	out := newMatrix(len(in), o.Out.Width)
	parallel(len(in), func(token int) {
		for i, id := range ids[token] {
			expert := o.MLPs[int(id)]
			hidden := r.project(in[token:][:1], expert.Up)[0]
			gate, up := hidden[:len(hidden)/2], hidden[len(hidden)/2:]
			for col, x := range gate {
				gate[col] = r.precision.Round(float32(activateGated(o.Activation, float64(x), float64(up[col]))))
			}
			for col, x := range r.project(matrix{gate}, expert.Down)[0] {
				out[token][col] += weights[token][i] * r.precision.Round(x)
			}
		}
	})
	return out
}

func routeShapesAgree(o *op.Route) bool {
	topK, experts := o.IDs.Width, o.Scores.Width
	usual := op.NewRoute(o.Scores, topK)
	return topK >= 1 && topK <= min(experts, op.MaxTopK) && experts <= op.MaxExperts && *o.IDs == *usual.IDs && *o.Weights == *usual.Weights
}

// expertShapesAgree also checks that the op before is the experts' Route.
func expertShapesAgree(o *op.Experts, before op.Op) bool {
	route, ok := before.(*op.Route)
	if !ok || route.IDs != o.IDs || route.Weights != o.Weights || *route.Scores != (op.Value{Width: len(o.MLPs), Rows: o.In.Rows}) {
		return false
	}
	first := o.MLPs[0]
	width, hidden := o.In.Width, first.Down.Cols()
	return *o.Out == *o.In && !slices.ContainsFunc(o.MLPs, func(e op.Expert) bool {
		return len(e.Up.Parts) != 2 || e.Up.Parts[0].Matrix.Rows != hidden || e.Up.Rows() != 2*hidden || e.Up.Cols() != width ||
			e.Down.Rows() != width || e.Down.Cols() != hidden ||
			e.Up.Quantization != first.Up.Quantization || e.Down.Quantization != first.Down.Quantization
	})
}
