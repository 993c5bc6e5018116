package optest

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

func (r *runner) moe(o *op.MoE, in, scores matrix) matrix {
	out := newMatrix(len(in), o.Out.Width)
	parallel(len(in), func(token int) {
		for _, route := range routes(o, scores[token]) {
			expert := o.Experts[route.expert]
			hidden := r.project(in[token:][:1], expert.Up)[0]
			gate, up := hidden[:len(hidden)/2], hidden[len(hidden)/2:]
			for i, x := range gate {
				gate[i] = r.precision.Round(float32(activateGated(o.Activation, float64(x), float64(up[i]))))
			}
			for col, x := range r.project(matrix{gate}, expert.Down)[0] {
				out[token][col] += float32(route.weight * float64(r.precision.Round(x)))
			}
		}
	})
	return out
}

type route struct {
	expert int
	weight float64
}

// routes returns a token's top-k experts and their routing weights.
func routes(o *op.MoE, scores []float32) []route {
	ranked, highest := make([]route, len(scores)), float64(slices.Max(scores))
	for expert, score := range scores {
		ranked[expert] = route{expert, math.Exp(float64(score) - highest)}
	}
	slices.SortStableFunc(ranked, func(a, b route) int { return cmp.Compare(scores[b.expert], scores[a.expert]) })
	if o.Normalized {
		ranked = ranked[:o.TopK]
	}
	var total float64
	for _, r := range ranked {
		total += r.weight
	}
	for i := range ranked {
		ranked[i].weight /= total
	}
	return ranked[:o.TopK]
}

func moeShapesAgree(o *op.MoE) bool {
	if o.TopK < 1 || o.TopK > min(len(o.Experts), op.MaxTopK) || len(o.Experts) > op.MaxExperts {
		return false
	}
	first := o.Experts[0]
	width, hidden := o.In.Width, first.Down.Cols()
	return *o.Out == *o.In && *o.Scores == op.Value{Width: len(o.Experts), Rows: o.In.Rows} &&
		!slices.ContainsFunc(o.Experts, func(e op.Expert) bool {
			return len(e.Up.Parts) != 2 || e.Up.Parts[0].Matrix.Rows != hidden || e.Up.Rows() != 2*hidden || e.Up.Cols() != width ||
				e.Down.Rows() != width || e.Down.Cols() != hidden ||
				e.Up.Quantization != first.Up.Quantization || e.Down.Quantization != first.Down.Quantization
		})
}
