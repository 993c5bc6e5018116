package block

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// Experts is a mixture of experts (MoE): a router, and MLPs of which each token goes through the top-k.
type Experts struct {
	Count, TopK, Width int
	Router
	Activation op.Activation
	// Ungated experts have only an up projection before their activation.
	Ungated bool
	// Bias gives biases to the router and to every expert.
	Bias bool
	// Scales, unless empty, names a tensor with a factor for each expert's output.
	Scales string
	// ShardUnit is a number of an expert's hidden channels that tensor parallelism keeps together, so the ranks'
	// shards may differ in width. 0 means a group of the checkpoint's quantized weights, since a GPU has to
	// dequantize experts whose groups are cut.
	ShardUnit int
	// Layouts lists the ways in which the experts may be stored, with that of the published checkpoints first.
	Layouts []ExpertLayout
}

// EqualShards is the ShardUnit of Mixtral, Qwen3-MoE and Granite 3, whose engines store shards of one width.
const EqualShards = 1

// ExpertLayout names the tensors of an MoE.
type ExpertLayout struct {
	Router string
	// Up and Down are as in MLP, with %d for the expert's number. If Stacked, each is instead the whole name of
	// one tensor, [experts, outputs, inputs], whose biases have "_bias" after that name.
	Up      []string
	Down    string
	Stacked bool
	// Transposed says that an unquantized stack is [experts, inputs, outputs], and Interleaved that the rows of
	// gate and up alternate.
	Transposed, Interleaved bool
}

// SeparateExperts is the layout in which each expert is a Llama MLP.
var SeparateExperts = ExpertLayout{Router: "gate", Up: []string{"experts.%d.gate_proj", "experts.%d.up_proj"}, Down: "experts.%d.down_proj"}

// StackedExperts is the layout in which transformers 5 holds the experts of every family, and optionally saves them.
func StackedExperts(router string) ExpertLayout {
	return ExpertLayout{Router: router, Up: []string{"experts.gate_up_proj"}, Down: "experts.down_proj", Stacked: true}
}

// maxExpertsInAll bounds layers × experts.
const maxExpertsInAll = 1 << 16

// ReadExperts reads the number of experts and the top-k. usual is the family's number for a config without one.
func ReadExperts(c *Config, usual, width int, activation op.Activation, layouts ...ExpertLayout) *Experts {
	count := cmp.Or(c.Count("num_local_experts", op.MaxExperts), c.Count("num_experts", op.MaxExperts), c.Count("n_routed_experts", op.MaxExperts), usual)
	return NewExperts(c, count, "num_experts_per_tok", width, activation, layouts...)
}

// NewExperts is ReadExperts for a family with other keys.
func NewExperts(c *Config, count int, topKKey string, width int, activation op.Activation, layouts ...ExpertLayout) *Experts {
	e := &Experts{Count: count, TopK: c.Size(topKKey, op.MaxTopK), Width: width, Activation: activation, Layouts: layouts}
	e.Normalized = true
	if e.TopK > e.Count {
		c.RefuseConflict("%s is %d, and there are only %d experts", topKKey, e.TopK, e.Count)
	}
	if e.Count*c.Layers > maxExpertsInAll {
		c.Refuse("%d layers of %d experts are more than %d experts in all", c.Layers, e.Count, maxExpertsInAll)
	}
	c.Experts, c.TopK, c.ExpertWidth = e.Count, e.TopK, e.Width
	c.shardWidth("experts", width)
	return e
}

// Apply implements Block. Every rank of a tensor-parallel group computes the same routing and holds a shard of
// every expert's width, so the ranks' loads are equal however the tokens are routed.
func (e *Experts) Apply(b *Builder, x *op.Value) *op.Value { return e.ApplyRouted(b, x, x) }

// ApplyRouted is Apply for a router that has an input of its own.
func (e *Experts) ApplyRouted(b *Builder, x, routerInput *op.Value) *op.Value {
	layout := firstOf(e.Layouts, func(l ExpertLayout) bool { return l.Stacked && b.files.Has(b.path(l.Down)) })
	scores := b.score(linear{layers: oneLayer(layout.Router, e.Count), inputs: routerInput.Width, bias: e.Bias}, routerInput, "router")
	route := op.NewRoute(scores, e.TopK)
	e.configure(b, route)
	b.record(route)

	up := linear{layers: layersOf(layout.Up, e.Width, e.Width), inputs: x.Width, bias: e.Bias}
	down := linear{layers: oneLayer(layout.Down, x.Width), inputs: e.Width, bias: e.Bias}
	if e.Ungated {
		up.layers = oneLayer(layout.Up[0], e.Width)
	} else if layout.Interleaved {
		up.layers[0].groups = e.Width
	}
	ups, downs, name := e.find(b, layout, up), e.find(b, layout, down), b.engineName("experts")
	o := &op.Experts{Out: &op.Value{Width: x.Width}, In: x, IDs: route.IDs, Weights: route.Weights, Activation: e.Activation}
	if e.Scales != "" {
		o.Scales = b.scales(e.Scales, e.Count)
	}
	own := spanOf(e.Width, cmp.Or(e.ShardUnit, b.quantized.MinGroupSize, 1), b.options.Rank)
	for i := range e.Count {
		o.MLPs = append(o.MLPs, op.Expert{
			Up:   named(own.ofOutputs(ups[i]), fmt.Sprintf("%s.%d.up", name, i)),
			Down: named(own.ofInputs(downs[i]), fmt.Sprintf("%s.%d.down", name, i)),
		})
	}
	b.record(o)
	b.Partial[o.Out] = true
	return o.Out
}

// find returns one projection of every expert.
func (e *Experts) find(b *Builder, layout ExpertLayout, l linear) (weights []*op.Weight) {
	if layout.Stacked {
		return e.unstack(b, layout, l)
	}
	for expert := range e.Count {
		own := l
		own.layers = slices.Clone(l.layers)
		for i, layer := range l.layers {
			own.layers[i].name = fmt.Sprintf(layer.name, expert)
		}
		weights = append(weights, own.find(b))
	}
	return quant.InOneForm(weights)
}

func (e *Experts) unstack(b *Builder, layout ExpertLayout, l linear) (weights []*op.Weight) {
	name, outputs := l.layers[0].name, l.layers[0].outputs()
	stack, quantized := b.quantized.FindStack(b.files, b.path(name), e.Count, outputs, l.inputs)
	transposed, rows, cols := layout.Transposed && !quantized, outputs, l.inputs
	if transposed {
		rows, cols = cols, rows
	}
	if !quantized {
		stack.Matrix, stack.Quantization = b.tensor(name, e.Count, rows, cols), b.options.Layers
	}
	if l.bias {
		stack.Bias = b.tensor(name+"_bias", e.Count, outputs)
	}
	for expert := range e.Count {
		own, cut := stack, func(t *op.Tensor) *op.Tensor { return view.SliceRows(t, expert*rows, rows) }
		if own.Matrix, own.Stored = cut(stack.Matrix), stack.Stored.Map(cut); transposed {
			own.Matrix = view.Transpose(own.Matrix)
		}
		if l.bias {
			own.Bias = view.SliceRows(stack.Bias, expert, 1)
		}
		weights = append(weights, quant.Join(l.layers[0].split(own)...))
	}
	return weights
}
