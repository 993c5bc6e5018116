package block

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// linear describes one or several of a module's nn.Linear layers that read the same input. Their matrices become
// the parts of one weight, and run as one matmul.
type linear struct {
	layers []linearLayer
	inputs int
	bias   bool
	// transposed says that the matrices are [inputs, outputs], as in transformers' Conv1D.
	transposed bool
}

// linearLayer is one nn.Linear, whose outputs may be those of several parts.
type linearLayer struct {
	name  string
	parts []int // the outputs of each
	// groups, unless 0, says that the rows come in so many equal groups, such as heads, each with its own rows of
	// every part.
	groups int
}

// layersOf gives each part a layer of its own or, if there is only one name, puts them all in that layer.
func layersOf(names []string, parts ...int) (layers []linearLayer) {
	if len(names) == 1 {
		return []linearLayer{{name: names[0], parts: parts}}
	}
	for i, name := range names {
		layers = append(layers, linearLayer{name: name, parts: parts[i:][:1]})
	}
	return layers
}

// oneLayer describes a layer that is one part.
func oneLayer(name string, outputs int) []linearLayer { return layersOf([]string{name}, outputs) }

func (l linearLayer) outputs() (rows int) {
	for _, part := range l.parts {
		rows += part
	}
	return rows
}

// find returns the whole weight, before it is sharded.
func (l linear) find(b *Builder) *op.Weight {
	var parts []quant.Part
	for _, layer := range l.layers {
		parts = append(parts, layer.split(l.findMatrix(b, layer.name, layer.outputs()))...)
	}
	return quant.Join(parts...)
}

func (l linear) findMatrix(b *Builder, module string, outputs int) quant.Part {
	part, ok := b.quantized.Find(b.files, b.path(module), outputs, l.inputs)
	switch {
	case ok:
	case l.transposed:
		part.Matrix, part.Quantization = view.Transpose(b.tensor(module+".weight", l.inputs, outputs)), b.options.Layers
	default:
		part.Matrix, part.Quantization = b.tensor(module+".weight", outputs, l.inputs), b.options.Layers
	}
	if l.bias {
		part.Bias = b.tensor(module+".bias", outputs)
	}
	return part
}

// split cuts the layer's matrix into its parts.
func (l linearLayer) split(whole quant.Part) (parts []quant.Part) {
	if len(l.parts) == 1 {
		return []quant.Part{whole}
	}
	first := 0
	for _, rows := range l.parts {
		cut := func(t *op.Tensor) *op.Tensor { return view.SliceRows(t, first, rows) }
		if n := l.groups; n > 0 {
			cut = func(t *op.Tensor) *op.Tensor { return view.StrideRows(t, first/n, rows/n, l.outputs()/n) }
		}
		part := whole
		part.Matrix, part.Stored = cut(whole.Matrix), whole.Stored.Map(cut)
		if whole.Bias != nil {
			part.Bias = view.Transpose(cut(view.Transpose(whole.Bias)))
		}
		parts, first = append(parts, part), first+rows
	}
	return parts
}

// weight returns the rank's shard of a matrix that adapters may target.
func (l linear) weight(b *Builder, role Role, shard sharding) *op.Weight {
	w, name, part := l.find(b), b.engineName(string(role)), 0
	for _, layer := range l.layers {
		m := Module{Name: b.module + layer.name, Layer: b.layer, Role: role, Inputs: l.inputs, Groups: layer.groups}
		for _, rows := range layer.parts {
			w.Parts[part].Origin.Name = partName(name, part)
			m.Parts, part = append(m.Parts, ModulePart{partName(name, part), rows}), part+1
		}
		b.Modules = append(b.Modules, m)
	}
	return named(shard(w), name)
}

// matmul records a Linear, to which the caller may still give an activation.
func (b *Builder) matmul(x *op.Value, w *op.Weight) *op.Linear {
	o := &op.Linear{Out: &op.Value{Width: w.Rows()}, In: x, Weight: w}
	b.record(o)
	return o
}

// rowParallel records a matmul of which each rank has some of the inputs, and so computes a partial sum.
func (b *Builder) rowParallel(x *op.Value, l linear, role Role) *op.Value {
	out := b.matmul(x, l.weight(b, role, spanOf(l.inputs, 1, b.options.Rank).ofInputs)).Out
	b.Partial[out] = true
	return out
}

// Project records a linear layer that every rank computes whole.
func (b *Builder) Project(module string, x *op.Value, outputs int, bias bool) *op.Value {
	l := linear{layers: oneLayer(module, outputs), inputs: x.Width, bias: bias}
	return b.matmul(x, l.weight(b, Role(module), evenly(world.Rank{Layout: world.Single}))).Out
}

// Score records a small linear layer whose outputs decide a choice or a gate, as a router's do. Every rank
// computes all of it, and it is never quantized: an error in it would change which experts run.
func (b *Builder) Score(module string, x *op.Value, outputs int) *op.Value {
	return b.score(linear{layers: oneLayer(module, outputs), inputs: x.Width}, x, module)
}

func (b *Builder) score(l linear, x *op.Value, role string) *op.Value {
	return b.matmul(x, named(l.find(b).Decoded(op.F32), b.engineName(role))).Out
}
