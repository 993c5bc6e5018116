package model

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// finish cuts this rank's pipeline stage out of the recorded model.
func (b *builder) finish(vocab int) *op.Program {
	rank, ops := b.rank, b.program.Ops
	if rank.Size() == 1 {
		return &b.program
	}
	first, count := rank.Layers(rank.Stage(), len(b.layerStarts))
	start, end := 0, b.usefulOps()
	var before, after []op.Op
	if rank.Stage() > 0 {
		start = b.layerStarts[first]
		for _, v := range crossing(ops, start) {
			before = append(before, &op.Collective{Kind: op.Receive, Out: v, Ranks: []int{rank.InStage(rank.Stage() - 1)}})
		}
	}
	if rank.Stage() < rank.PP-1 {
		end = b.layerStarts[first+count]
		for _, v := range crossing(ops, end) {
			after = append(after, &op.Collective{Kind: op.Send, In: v, Ranks: []int{rank.InStage(rank.Stage() + 1)}})
		}
	}
	stage := &op.Program{
		Ops: slices.Concat(before, ops[start:end], after), Groups: b.program.Groups,
		Placement: op.Placement{Rank: rank.Index, Ranks: rank.Size(), TensorGroup: rank.TensorGroup(), Share: rank.Context(), Shares: rank.CP, Vocab: vocab},
	}
	recountLayers(stage)
	return stage
}

// usefulOps returns how many ops a rank of the last stage runs. Only the sampling rank needs logits, so the
// others stop after the last collective that the sampling rank depends on.
func (b *builder) usefulOps() int {
	for i, o := range slices.Backward(b.program.Ops) {
		c, ok := o.(*op.Collective)
		if ok && b.rank.Index != b.rank.Sampler() && (b.rank.Context() == 0 || c.Kind == op.AllGather) {
			return i + 1
		}
	}
	return len(b.program.Ops)
}

// crossing lists the values that are written before a cut and read after it.
func crossing(ops []op.Op, cut int) (values []*op.Value) {
	read := map[*op.Value]bool{}
	for _, o := range ops[cut:] {
		for _, v := range o.Reads() {
			read[v] = true
		}
	}
	for _, o := range ops[:cut] {
		values = append(values, slices.DeleteFunc(o.Writes(), func(v *op.Value) bool { return !read[v] })...)
	}
	return values
}

// recountLayers leaves in the KV groups only the layers that the program has.
func recountLayers(p *op.Program) {
	for i := range p.Groups {
		p.Groups[i].Layers = 0
	}
	for _, o := range p.Ops {
		if a, ok := o.(*op.Attention); ok {
			a.Layer = p.Groups[a.Group].Layers
			p.Groups[a.Group].Layers++
		}
	}
}
