package optest

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// route returns each token's top-k experts and their routing weights.
func route(o *op.Route, scores matrix, bias []float32) (ids, weights matrix) {
	ids, weights = newMatrix(len(scores), o.IDs.Width), newMatrix(len(scores), o.IDs.Width)
	for token, logits := range scores {
		keys := slices.Clone(logits)
		for expert, b := range bias {
			keys[expert] = float32(activate(op.Sigmoid, float64(logits[expert]))) + b
		}
		chosen := inTopGroups(o, keys)[:o.IDs.Width]
		for i, weight := range routingWeights(o, logits, chosen) {
			ids[token][i], weights[token][i] = float32(chosen[i]), float32(weight*float64(cmp.Or(o.Scale, 1)))
		}
	}
	return ids, weights
}

// byKey lists the indexes of keys, from the highest key down.
func byKey(keys []float32) []int {
	ranked := make([]int, len(keys))
	for i := range ranked {
		ranked[i] = i
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(keys[b], keys[a]) })
	return ranked
}

// inTopGroups lists the experts that may be chosen, from the highest key down.
func inTopGroups(o *op.Route, keys []float32) []int {
	if o.Groups == 0 {
		return byKey(keys)
	}
	size := len(keys) / o.Groups
	var groupKeys []float32
	for group := range slices.Chunk(keys, size) {
		ranked := byKey(group)
		key := group[ranked[0]]
		if o.Bias != nil {
			key += group[ranked[1]]
		}
		groupKeys = append(groupKeys, key)
	}
	top := byKey(groupKeys)[:o.TopGroups]
	return slices.DeleteFunc(byKey(keys), func(expert int) bool { return !slices.Contains(top, expert/size) })
}

func routingWeights(o *op.Route, logits []float32, chosen []int) (weights []float64) {
	all, highest, total := make([]float64, len(logits)), float64(slices.Max(logits)), 0.0
	for expert, logit := range logits {
		if all[expert] = math.Exp(float64(logit) - highest); o.Sigmoid {
			all[expert] = activate(op.Sigmoid, float64(logit))
		}
		if !o.Normalized || slices.Contains(chosen, expert) {
			total += all[expert]
		}
	}
	if o.Sigmoid {
		if total += op.SigmoidEpsilon; !o.Normalized {
			total = 1
		}
	}
	for _, expert := range chosen {
		weights = append(weights, all[expert]/total)
	}
	return weights
}

func routeShapesAgree(o *op.Route) bool {
	topK, experts := o.IDs.Width, o.Scores.Width
	usual, candidates := op.NewRoute(o.Scores, topK), experts
	if o.Groups != 0 {
		if o.TopGroups > o.Groups || o.Groups > op.MaxExpertGroups || experts%o.Groups != 0 || o.Bias != nil && experts == o.Groups {
			return false
		}
		candidates = experts / o.Groups * o.TopGroups
	}
	return topK >= 1 && topK <= min(candidates, op.MaxTopK) && experts <= op.MaxExperts && *o.IDs == *usual.IDs && *o.Weights == *usual.Weights &&
		o.Scores.Of == nil && (o.Bias == nil || o.Sigmoid && isVector(o.Bias, experts))
}
