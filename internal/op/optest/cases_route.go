package optest

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
)

// routeCase has logits that every back end computes exactly, so that all must choose the same experts.
type routeCase struct {
	name          string
	experts, topK int
	op.Routing
	// biasMean, unless 0, is that of a selection bias. Near 8, bfloat16 would lose most of its differences.
	biasMean float64
	float32  bool
	// rescore, if set, changes a token's logits, and gain, unless 0, then multiplies them.
	gain    float32
	rescore func(token int, logits []float32)
	many    bool
}

func routeCases(options Options) (cases []testCase) {
	grouped := op.Routing{Sigmoid: true, Normalized: true, Scale: 2.5, Groups: 4, TopGroups: 2}
	fill := func(x float32) func(int, []float32) {
		return func(_ int, logits []float32) {
			for i := range logits {
				logits[i] = x
			}
		}
	}
	specs := []routeCase{
		{name: "sigmoid", experts: 13, topK: 3, Routing: op.Routing{Sigmoid: true}},
		{name: "scaled_softmax", experts: 13, topK: 3, Routing: op.Routing{Scale: 16}, float32: true},
		{name: "selection_bias", experts: 45, topK: 4, Routing: op.Routing{Sigmoid: true, Normalized: true}, biasMean: 8},
		{name: "groups_by_their_best", experts: 35, topK: 6, Routing: op.Routing{Groups: 7, TopGroups: 3}, float32: true},
		{name: "groups_by_their_best_two", experts: 44, topK: 5, Routing: grouped, biasMean: -2, float32: true, many: true},
		{name: "all_of_the_top_groups", experts: 8, topK: 4, Routing: grouped, biasMean: 1},
		{name: "tied_groups", experts: 12, topK: 4, Routing: op.Routing{Groups: 4, TopGroups: 2}, rescore: func(token int, logits []float32) {
			clear(logits)
			logits[token%len(logits)] = 1
		}},
		{name: "float32_logits", experts: 13, topK: 2, Routing: op.Routing{Normalized: true}, float32: true, rescore: fill(3), many: true},
		{name: "sigmoids_that_underflow", experts: 12, topK: 3, Routing: grouped, biasMean: 1, gain: 32, rescore: func(token int, logits []float32) {
			if token%3 == 0 {
				fill(-4)(token, logits)
			}
		}},
		{name: "nan_spoils_one_token", experts: 12, topK: 3, Routing: grouped, biasMean: 1, float32: true, rescore: func(token int, logits []float32) {
			if token%5 == 3 {
				poison(logits)
			}
		}},
	}
	if options.Large {
		wide := op.Routing{Sigmoid: true, Normalized: true, Scale: 2.5, Groups: 8, TopGroups: 4}
		specs = append(specs, routeCase{name: "large_eight_of_256", experts: 256, topK: 8, Routing: wide, biasMean: 1, float32: true, many: true})
	}
	for _, c := range specs {
		cases = append(cases, testCase{"route/" + c.name, c.build})
	}
	return cases
}

func (c routeCase) build(tr *trial) {
	width := (2*c.experts + 7) / 8 * 8
	table := tr.embeddings(width, width)
	if c.rescore != nil {
		for token, row := range table {
			c.rescore(token, row[:c.experts])
		}
	}
	x, router := tr.lookUp(table), oneHot(c.experts, width).clone()
	for expert, row := range router {
		if row[expert] = cmp.Or(c.gain, 1); c.float32 {
			row[c.experts+expert] = 0x1p-12 // a term that a 16-bit logit would lose
		}
	}
	logits := tr.linear(op.Linear{In: x, Weight: weightOf(tr.tensor(op.BF16, router), unquantized)})
	o := tr.moeOp(x, logits, moeShape{experts: c.experts, topK: c.topK, hidden: 24})
	route := tr.model.Main[len(tr.model.Main)-2].(*op.Route)
	if route.Routing = c.Routing; c.float32 {
		logits.DType = op.F32
	}
	if c.biasMean != 0 {
		route.Bias = tr.tensor(op.F32, tr.normal(1, c.experts, c.biasMean, 0.125))
	}
	tr.expose(tr.add(o.Out, tr.scaled(x, 0x1p-4))) // so that a token whose weights are all 0 has logits
	tr.slack *= 3
	if c.many {
		tr.everyTokenCount()
	} else {
		tr.raggedRows()
	}
}

func (r *recorder) scaled(x *op.Value, factor float32) *op.Value {
	diagonal := newMatrix(x.Width, x.Width)
	for i, row := range diagonal {
		row[i] = factor
	}
	return r.linear(op.Linear{In: x, Weight: weightOf(r.tensor(op.BF16, diagonal), unquantized)})
}
