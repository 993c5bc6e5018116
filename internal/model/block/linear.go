package block

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// linear describes one or several of a module's nn.Linear layers that read the same input. They become the
// parts of one weight, and run as one matmul.
type linear struct {
	// modules names a layer for each of outputs, or one that holds them all.
	modules []string
	inputs  int
	outputs []int
	bias    bool
	// transposed says that the matrices are [inputs, outputs], as in transformers' Conv1D.
	transposed bool
	// interleave, unless 0, is how many rows of one part come before as many of the next, in a layer that holds all.
	interleave int
}

// find returns the whole weight, before it is sharded.
func (l linear) find(b *Builder) *op.Weight {
	var parts []quant.Part
	if len(l.modules) == len(l.outputs) {
		for i, module := range l.modules {
			parts = append(parts, l.findMatrix(b, module, l.outputs[i]))
		}
		return quant.Join(parts...)
	}
	total := 0
	for _, rows := range l.outputs {
		total += rows
	}
	return l.split(l.findMatrix(b, l.modules[0], total))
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

// split cuts a matrix that holds all the parts.
func (l linear) split(fused quant.Part) *op.Weight {
	var parts []quant.Part
	first := 0
	for i, rows := range l.outputs {
		cut := func(t *op.Tensor) *op.Tensor { return view.SliceRows(t, first, rows) }
		if l.interleave > 0 {
			cut = func(t *op.Tensor) *op.Tensor {
				return view.StrideRows(t, i*l.interleave, l.interleave, len(l.outputs)*l.interleave)
			}
		}
		part := fused
		part.Matrix, part.Stored = cut(fused.Matrix), fused.Stored.Map(cut)
		if l.bias {
			part.Bias = view.Transpose(cut(view.Transpose(fused.Bias)))
		}
		parts, first = append(parts, part), first+rows
	}
	return quant.Join(parts...)
}

// weight returns the rank's shard of a matrix that adapters may target.
func (l linear) weight(b *Builder, role Role, shard sharding) *op.Weight {
	w, name := l.find(b), b.engineName(string(role))
	each := len(l.outputs) / len(l.modules)
	for i, module := range l.modules {
		m := Module{Name: b.module + module, Layer: b.layer, Role: role, Inputs: l.inputs, HeadRows: l.interleave}
		for part := i * each; part < (i+1)*each; part++ {
			w.Parts[part].Origin.Name = partName(name, part)
			m.Parts = append(m.Parts, ModulePart{partName(name, part), l.outputs[part]})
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

// Score records a small linear layer whose outputs decide a choice or a gate, as a router's do. Every rank
// computes all of it, and it is never quantized: an error in it would change which experts run.
func (b *Builder) Score(module string, x *op.Value, outputs int) *op.Value {
	return b.score(linear{modules: []string{module}, inputs: x.Width, outputs: []int{outputs}}, x, module)
}

func (b *Builder) score(l linear, x *op.Value, role string) *op.Value {
	return b.matmul(x, named(l.find(b).Decoded(op.F32), b.engineName(role))).Out
}
