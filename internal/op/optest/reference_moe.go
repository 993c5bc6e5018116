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
			gate, up := hidden[:len(hidden)/2], hidden[len(hidden)/2:]
			for col, x := range gate {
				gate[col] = r.precision.Round(float32(activateGated(o.Activation, float64(x), float64(up[col]))))
			}
			for col, x := range r.project(matrix{gate}, expert.Down)[0] {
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
	width, hidden := o.In.Width, first.Down.Cols()
	return *o.Out == *o.In && (o.Scales == nil || isVector(o.Scales, len(o.MLPs))) && !slices.ContainsFunc(o.MLPs, func(e op.Expert) bool {
		return len(e.Up.Parts) != 2 || e.Up.Parts[0].Matrix.Rows != hidden || e.Up.Rows() != 2*hidden || e.Up.Cols() != width ||
			e.Down.Rows() != width || e.Down.Cols() != hidden ||
			e.Up.Quantization != first.Up.Quantization || e.Down.Quantization != first.Down.Quantization
	})
}
