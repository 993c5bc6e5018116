package optest

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

func (r *runner) experts(o *op.Experts, in, ids, weights matrix) matrix {
	out := newMatrix(len(in), o.Out.Width)
	parallel(len(in), func(token int) {
		for i, id := range ids[token] {
			expert := o.MLPs[int(id)]
			hidden := r.project(in[token:][:1], expert.Up)[0]
			active := hidden[:expert.Down.Cols()]
			for col, x := range active {
				y := activate(o.Activation, float64(x))
				if o.Gated() {
					y = activateGated(o.Activation, float64(x), float64(hidden[len(active)+col]))
				}
				active[col] = r.precision.Round(float32(y))
			}
			for col, x := range r.project(matrix{active}, expert.Down)[0] {
				out[token][col] += weights[token][i] * r.scaleOf(o.Scales, int(id)) * r.precision.Round(x)
			}
		}
	})
	return out
}

// expertShapesAgree also checks that the op before is the experts' Route.
func expertShapesAgree(o *op.Experts, before op.Op) bool {
	route, ok := before.(*op.Route)
	if !ok || route.IDs != o.IDs || route.Weights != o.Weights || route.Scores.Width != len(o.MLPs) || route.Scores.Rows != o.In.Rows {
		return false
	}
	first := o.MLPs[0]
	width, hidden, parts := o.In.Width, first.Down.Cols(), min(len(first.Up.Parts), 2)
	return *o.Out == *o.In && (o.Scales == nil || isVector(o.Scales, len(o.MLPs))) && !slices.ContainsFunc(o.MLPs, func(e op.Expert) bool {
		return len(e.Up.Parts) != parts || e.Up.Parts[0].Matrix.Rows != hidden || e.Up.Rows() != parts*hidden || e.Up.Cols() != width ||
			e.Down.Rows() != width || e.Down.Cols() != hidden ||
			e.Up.Quantization != first.Up.Quantization || e.Down.Quantization != first.Down.Quantization
	})
}
