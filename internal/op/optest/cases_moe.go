package optest

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// moeShape is the shape of an MoE layer.
type moeShape struct {
	experts, topK, hidden int
	normalized            bool
	format                op.Format
}

func (r *recorder) moe(in, scores *op.Value, m moeShape) *op.Value {
	return r.moeOp(in, scores, m).Out
}

// routed records a Route, and an Experts that has no experts yet.
func (r *recorder) routed(in, scores *op.Value, topK int, normalized bool) *op.Experts {
	route := op.NewRoute(scores, topK)
	route.Normalized = normalized
	o := &op.Experts{Out: new(*in), In: in, IDs: route.IDs, Weights: route.Weights, Activation: op.SiLU}
	r.record(route)
	r.record(o)
	return o
}

func (r *recorder) moeOp(in, scores *op.Value, m moeShape) *op.Experts {
	o := r.routed(in, scores, m.topK, m.normalized)
	for range m.experts {
		o.MLPs = append(o.MLPs, op.Expert{
			Up:   r.weight(op.BF16, quantization(m.format), false, in.Width, m.hidden, m.hidden),
			Down: r.weight(op.BF16, quantization(m.format), false, m.hidden, in.Width),
		})
	}
	return o
}

// addBiases gives a bias to every part of every expert but the first.
func (r *recorder) addBiases(experts []op.Expert) {
	for _, e := range experts[1:] {
		for _, w := range []*op.Weight{e.Up, e.Down} {
			for i, part := range w.Parts {
				w.Parts[i].Bias = r.bias(op.BF16, part.Matrix.Rows)
			}
		}
	}
}

func (r *recorder) firstColumns(x *op.Value, count int) *op.Value {
	return r.linear(op.Linear{In: x, Weight: weightOf(r.tensor(op.BF16, oneHot(count, x.Width)), unquantized)})
}

// moeCase routes by the first columns of an embedding. No back end rounds those, so all must choose
// the same experts.
type moeCase struct {
	name  string
	width int
	moeShape
	picked, biased, clamped, ungated bool
	// rescore, if set, changes a token's scores.
	rescore func(token int, scores []float32)
	steps   func(*script)
}

func moeCases(options Options) []testCase {
	everyCount, ragged := (*script).everyTokenCount, (*script).raggedRows
	few := moeShape{experts: 8, topK: 2, hidden: 40, normalized: true}
	specs := []moeCase{
		{name: "two_of_eight", width: 72, moeShape: few, steps: everyCount},
		{name: "shares_of_all_scores", width: 136, moeShape: moeShape{experts: 40, topK: 5, hidden: 8}, steps: ragged},
		{name: "one_after_pick", width: 40, moeShape: moeShape{experts: 8, topK: 1, hidden: 136}, picked: true, steps: ragged},
		{name: "two_of_four", width: 72, moeShape: moeShape{experts: 4, topK: 2, hidden: 40, normalized: true}, steps: everyCount},
		{name: "six_of_sixty_one", width: 72, moeShape: moeShape{experts: 61, topK: 6, hidden: 24}, steps: everyCount},
		{name: "squared_relu_without_gate", width: 136, moeShape: moeShape{experts: 8, topK: 3, hidden: 72}, ungated: true, steps: everyCount},
		{name: "biases", width: 136, moeShape: moeShape{experts: 8, topK: 3, hidden: 72}, biased: true, steps: everyCount},
		{name: "clamped_swiglu", width: 72, moeShape: few, biased: true, clamped: true, steps: everyCount},
		{name: "one_of_one", width: 40, moeShape: moeShape{experts: 1, topK: 1, hidden: 24}, steps: ragged},
		{name: "ties_crowd_the_first", width: 40, moeShape: few, steps: everyCount, rescore: func(token int, scores []float32) {
			clear(scores)
			scores[token%len(scores)] = 1
		}},
		{name: "scores_that_overflow_exp", width: 40, moeShape: few, steps: ragged, rescore: func(_ int, scores []float32) {
			for i := range scores {
				scores[i] = op.BF16.Round(scores[i] + 100)
			}
		}},
		{name: "nan_spoils_one_token", width: 40, moeShape: few, steps: ragged, rescore: func(token int, scores []float32) {
			if token%5 == 3 {
				poison(scores)
			}
		}},
	}
	// A back end may route quantized experts in other code.
	for _, c := range specs {
		if slices.Contains(options.Formats, op.FormatInt4) && (c.rescore != nil || !c.normalized) {
			c.name, c.format = "int4_"+c.name, op.FormatInt4
			specs = append(specs, c)
		}
	}
	for _, format := range options.Formats {
		shape := moeShape{8, 3, 72, true, format}
		specs = append(specs, moeCase{name: format.String(), width: 136, moeShape: shape, steps: ragged},
			moeCase{name: format.String() + "_with_biases", width: 136, moeShape: shape, biased: true, steps: ragged},
			moeCase{name: format.String() + "_without_gate", width: 136, moeShape: shape, ungated: true, steps: ragged})
	}
	if options.Large {
		specs = append(specs, moeCase{name: "large_eight_of_128", width: 256, moeShape: moeShape{128, 8, 64, true, op.Unquantized}, steps: everyCount},
			moeCase{name: "large_32_of_1024", width: 1024, moeShape: moeShape{op.MaxExperts, op.MaxTopK, 8, true, op.Unquantized}, steps: ragged})
		for _, format := range options.everyFormat() {
			specs = append(specs, moeCase{name: "large_" + formatName(format), width: 1088, moeShape: moeShape{8, 2, 576, true, format}, steps: ragged},
				moeCase{name: "large_many_tokens_" + formatName(format), width: 328, moeShape: moeShape{5, 3, 200, true, format}, steps: everyCount},
				moeCase{name: "large_wide_experts_" + formatName(format), width: 136, moeShape: moeShape{3, 2, 2120, true, format}, steps: ragged})
		}
	}
	// Top-k equals the number of experts here, so the rounding of a router score cannot change the routing.
	mixed := model{vocab: 101, hidden: 64, layers: []heads{llamaHeads, llamaHeads}, moeShape: moeShape{experts: 8, topK: 8, hidden: 24}}
	cases := []testCase{{"moe/model", mixed.build}, {"moe/deterministic", deterministic(mixed, 90)}}
	for _, c := range specs {
		cases = append(cases, testCase{"moe/" + c.name, c.build})
	}
	return cases
}

func (c moeCase) build(tr *trial) {
	activation := op.SiLU
	if c.clamped {
		activation = op.ClampedSwiGLU
	}
	table := inputsFor(activation, tr.embeddings(c.width, c.width))
	if c.rescore != nil {
		for token, row := range table {
			c.rescore(token, row[:c.experts])
		}
	}
	x := tr.lookUp(table)
	if c.picked {
		x = tr.pick(x)
	}
	o := tr.moeOp(x, tr.firstColumns(x, c.experts), c.moeShape)
	if o.Activation = activation; c.biased {
		tr.addBiases(o.MLPs)
	}
	for _, e := range o.MLPs {
		if c.ungated {
			o.Activation, e.Up.Parts = op.SquaredReLU, e.Up.Parts[:1]
		}
	}
	tr.expose(o.Out)
	tr.slack *= 3
	if c.format == op.FormatFP8 {
		tr.fp8Noise = 0.09
	}
	c.steps(&tr.script)
}
