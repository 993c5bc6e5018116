package model

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// expertLayout is the part of a layout that names a layer's experts.
type expertLayout struct {
	router string
	// up and down have %d for the expert's number. If stacked, each is instead the whole name of one
	// tensor of three dimensions, [experts, outputs, inputs].
	up      []string
	down    string
	stacked bool
}

// stackedExperts is the layout in which transformers 5 holds the experts of every family in memory, and
// optionally saves them.
func stackedExperts(block, router string) expertLayout {
	return expertLayout{block + router, []string{block + "experts.gate_up_proj"}, block + "experts.down_proj", true}
}

// moe is the parameters of an op.MoE, and the router that scores its experts.
type moe struct {
	*moeConfig
	router     matrix
	ups, downs []matrix
}

// experts finds the MoE weights under prefix in the checkpoint. Their names in the program start with as.
func (f *finder) experts(prefix, as string) *moe {
	m := &moe{moeConfig: &f.moe}
	names := m.layouts[max(0, slices.IndexFunc(m.layouts, func(l expertLayout) bool { return l.stacked && f.files.Has(prefix+l.down) }))]
	// The router keeps its precision: it is small, and an error in it changes which experts run.
	router := quant.Join(f.part(prefix+names.router, false, f.width, m.experts)).Decoded(op.F32)
	m.router = matrix{Weight: router, name: as + "router", split: replicated}

	find := func(names []string, inputs int, outputs ...int) (weights []*op.Weight) {
		for expert := range m.experts {
			own := make([]string, len(names))
			for i, name := range names {
				own[i] = fmt.Sprintf(name, expert)
			}
			weights = append(weights, f.linear(prefix, own, false, inputs, outputs...))
		}
		return weights
	}
	if names.stacked {
		find = func(names []string, inputs int, outputs ...int) []*op.Weight {
			return f.unstack(prefix+names[0], inputs, outputs[0], len(outputs))
		}
	}
	ups, downs := find(names.up, f.width, m.width, m.width), find([]string{names.down}, m.width, f.width)
	ups, downs = quant.InOneForm(ups), quant.InOneForm(downs)
	for i := range m.experts {
		m.ups = append(m.ups, matrix{Weight: ups[i], name: fmt.Sprintf("%sexperts.%d.up", as, i), split: byOutputs})
		m.downs = append(m.downs, matrix{Weight: downs[i], name: fmt.Sprintf("%sexperts.%d.down", as, i), split: byInputs})
	}
	return m
}

// unstack splits a tensor of stacked experts into one weight per expert, each with parts of equal size.
func (f *finder) unstack(name string, inputs, outputs, parts int) (weights []*op.Weight) {
	stack := f.files.Tensor(name, checkpoint.RandomMatrix, f.moe.experts, parts*outputs, inputs)
	for expert := range f.moe.experts {
		w := &op.Weight{Quantization: f.options.Layers}
		for part := range parts {
			w.Parts = append(w.Parts, op.Part{Matrix: view.SliceRows(stack, (expert*parts+part)*outputs, outputs)})
		}
		weights = append(weights, w)
	}
	return weights
}

// experts records an MoE layer. Every rank of a tensor-parallel group computes the same routing and holds a
// shard of every expert's width, so the ranks' loads are equal however the tokens are routed.
func (b *builder) experts(x *value, m *moe, activation op.Activation) *value {
	scores := b.linear(x, m.router)
	o := &op.MoE{
		Out: b.newValue(x.base.Width), In: b.read(x), Scores: b.read(scores),
		TopK: m.topK, Normalized: m.normalized, Activation: activation,
	}
	for i := range m.experts {
		o.Experts = append(o.Experts, op.Expert{Up: m.ups[i].shard(b.rank), Down: m.downs[i].shard(b.rank)})
	}
	b.record(o)
	return &value{base: b.allReduce(o.Out)}
}
