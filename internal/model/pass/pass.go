// Package pass turns the ops that a family has recorded into the program of one rank. Families and blocks name
// no collective, pipeline stage or row set: those follow from what the ops say about their operands.
package pass

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Trace is a model as its family recorded it for a rank: all layers, on all tokens, with sharded weights.
type Trace struct {
	op.Model
	// Partial marks the values of which each rank of a tensor-parallel group has computed one term.
	Partial map[*op.Value]bool
	// LayerStarts has the first op of each layer.
	LayerStarts []op.Op
}

// AddLayer adds a layer to the state group of that shape, which it makes if there is none.
func (t *Trace) AddLayer(shape op.StateGroup) op.State {
	group := slices.IndexFunc(t.Groups, func(g op.StateGroup) bool {
		g.Layers = 0
		return g == shape
	})
	if group < 0 {
		group, t.Groups = len(t.Groups), append(t.Groups, shape)
	}
	t.Groups[group].Layers++
	return op.State{Group: group, Layer: t.Groups[group].Layers - 1}
}

// Run applies all passes. It changes the trace's ops.
func Run(t *Trace, rank world.Rank) *op.Model {
	m := t.Model
	if rank.TP > 1 {
		m.Main = allReduce(m.Main, t.Partial, rank.TensorGroup())
	}
	if rank.CP > 1 {
		m.Main = splitTokens(m.Main, rank.ContextGroup())
	}
	for stage := 1; stage < rank.PP; stage++ { // before the rows are picked, since a layer that writes KV needs all tokens
		first, _ := rank.Layers(stage, len(t.LayerStarts))
		rewriteSharedKV(m.Main, slices.Index(m.Main, t.LayerStarts[first]))
	}
	m.Main = pickRows(m.Main, t.LayerStarts, rank.ContextGroup())
	if rank.Size() > 1 {
		cutStage(&m, t.LayerStarts, rank)
	}
	return &m
}

// rewriter copies a program op by op, and inserts ops that convert what those read.
type rewriter struct {
	program   op.Program
	converted map[*op.Value]*op.Value
}

func newRewriter() *rewriter { return &rewriter{converted: map[*op.Value]*op.Value{}} }

// convertReads makes o read convert(v) in place of each value v. convert may return v itself, and is called
// once for a value however many ops read it. A view becomes the same columns of the new value.
func (r *rewriter) convertReads(o op.Op, convert func(*op.Value) *op.Value) {
	for _, field := range o.Operands().Reads {
		v := *field
		if v == nil || v.Input != 0 {
			continue
		}
		if r.converted[v.Whole()] == nil {
			r.converted[v.Whole()] = convert(v.Whole())
		}
		if *field = r.converted[v.Whole()]; v.Of != nil {
			*field = (*field).Columns(v.Col, v.Width)
		}
	}
}

func (r *rewriter) append(o op.Op) { r.program = append(r.program, o) }

// collective appends a collective of in, and returns its result.
func (r *rewriter) collective(kind op.CollectiveKind, in *op.Value, width int, rows op.RowSet, ranks []int) *op.Value {
	out := &op.Value{Width: width, Rows: rows, DType: in.DType}
	r.append(&op.Collective{Kind: kind, Out: out, In: in, Ranks: ranks})
	return out
}

func setRows(o op.Op, rows op.RowSet) {
	for _, v := range op.Writes(o) {
		v.Rows = rows
	}
}
