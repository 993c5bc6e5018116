package pass

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// cutStage leaves in a model only its rank's pipeline stage, between the receives and the sends of the values
// that cross the stage's ends.
func cutStage(m *op.Model, layerStarts []op.Op, rank world.Rank) {
	whole := m.Main
	first, count := rank.Layers(rank.Stage(), len(layerStarts))
	start, end := 0, usefulOps(whole, rank)
	var receives, sends op.Program
	if rank.Stage() > 0 {
		start = slices.Index(whole, layerStarts[first])
		for _, v := range crossing(whole, start) {
			receives = append(receives, &op.Collective{Kind: op.Receive, Out: v, Ranks: []int{rank.InStage(rank.Stage() - 1)}})
		}
	}
	if rank.Stage() < rank.PP-1 {
		end = slices.Index(whole, layerStarts[first+count])
		for _, v := range crossing(whole, end) {
			sends = append(sends, &op.Collective{Kind: op.Send, In: v, Ranks: []int{rank.InStage(rank.Stage() + 1)}})
		}
	}
	m.Placement = op.Placement{
		Rank: rank.Index, Ranks: rank.Size(), TensorGroup: rank.TensorGroup(), Share: rank.Context(), Shares: rank.CP, Vocab: m.Vocab(),
	}
	m.Main = slices.Concat(receives, whole[start:end], sends)
	recountLayers(m)
}

// rewriteSharedKV is for attention that reads KV which was written before a cut, and so lies on another rank. The
// first such op after the cut takes over the writer's k and v, which then cross the cut, and fills a cache of its own.
func rewriteSharedKV(program op.Program, cut int) {
	writers := map[op.State]*op.Attention{} // before the cut
	for i, o := range program {
		a, ok := o.(*op.Attention)
		switch {
		case !ok:
		case i < cut && a.WritesKV():
			writers[a.State] = a
		case i >= cut && writers[a.State] != nil:
			writer := writers[a.State]
			if a.K, a.V = writer.K, writer.V; a.HeadNorm != nil {
				a.HeadNorm.KGain, a.HeadNorm.Values = writer.HeadNorm.KGain, writer.HeadNorm.Values
			}
			delete(writers, a.State)
		}
	}
}

// usefulOps returns how many ops a rank of the last stage runs. Only the sampling rank needs logits, so the
// others stop after the last collective that the sampling rank depends on.
func usefulOps(program op.Program, rank world.Rank) int {
	for i, o := range slices.Backward(program) {
		c, ok := o.(*op.Collective)
		if ok && rank.Index != rank.Sampler() && (rank.Context() == 0 || c.Kind == op.AllGather) {
			return i + 1
		}
	}
	return len(program)
}

// crossing lists the values that are written before a cut and read after it.
func crossing(program op.Program, cut int) (values []*op.Value) {
	read := map[*op.Value]bool{}
	for _, o := range program[cut:] {
		for _, v := range op.Reads(o) {
			read[v] = true
		}
	}
	for _, o := range program[:cut] {
		values = append(values, slices.DeleteFunc(op.Writes(o), func(v *op.Value) bool { return !read[v] })...)
	}
	return values
}

// recountLayers leaves in the state groups only the layers that the stage has.
func recountLayers(m *op.Model) {
	for i := range m.Groups {
		m.Groups[i].Layers = 0
	}
	renumbered := map[op.State]int{} // several ops may share a layer
	for _, o := range m.Main {
		if state := o.Operands().State; state != nil {
			if _, ok := renumbered[*state]; !ok {
				renumbered[*state] = m.Groups[state.Group].Layers
				m.Groups[state.Group].Layers++
			}
			state.Layer = renumbered[*state]
		}
	}
}
