package block

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// sharding returns a rank's shard of a weight under tensor parallelism.
type sharding func(*op.Weight) *op.Weight

// span is a range of a dimension that tensor parallelism divides.
type span struct{ first, count int }

// spanOf returns a rank's range of a width. If the width has enough whole units, no unit is cut, and the first
// ranks may get one more than the others.
func spanOf(width, unit int, rank world.Rank) span {
	if width%unit != 0 || width/unit < rank.TP {
		unit = 1
	}
	each, spare := width/unit/rank.TP, width/unit%rank.TP
	start := func(index int) int { return unit * (index*each + min(index, spare)) }
	return span{start(rank.Tensor()), start(rank.Tensor()+1) - start(rank.Tensor())}
}

// ofOutputs is column parallel: a rank gets the span of each part's rows, which are its outputs.
func (s span) ofOutputs(whole *op.Weight) *op.Weight {
	w := &op.Weight{Quantization: whole.Quantization}
	for _, part := range whole.Parts {
		w.Parts = append(w.Parts, slicePart(part, s.first, s.count))
	}
	return w
}

// ofInputs is row parallel: a rank gets the span of the columns, which are the inputs.
func (s span) ofInputs(whole *op.Weight) *op.Weight {
	w, part := &op.Weight{}, whole.Parts[0]
	part.Origin.Col, part.Matrix = s.first, view.SliceCols(part.Matrix, s.first, s.count)
	part.Stored, w.Quantization = quant.SliceInputs(part.Stored, whole.Quantization, whole.Cols(), s.first, s.count)
	if s.first > 0 {
		part.Bias = nil // the all-reduce must add it only once
	}
	w.Parts = []op.Part{part}
	return w
}

// evenly is column parallel for parts of different sizes: a rank gets an equal range of each.
func evenly(rank world.Rank) sharding {
	return func(whole *op.Weight) *op.Weight {
		w := &op.Weight{Quantization: whole.Quantization}
		for _, part := range whole.Parts {
			own := spanOf(part.Matrix.Rows, 1, rank)
			w.Parts = append(w.Parts, slicePart(part, own.first, own.count))
		}
		return w
	}
}

// byHeads is column parallel in whole heads. It gives a rank all parts for the heads of the first rank of its
// context-parallel group, then all parts for those of the second, and so on.
func byHeads(headDim int, rank world.Rank) sharding {
	return func(whole *op.Weight) *op.Weight {
		w := &op.Weight{Quantization: whole.Quantization}
		for context := range rank.CP {
			for _, part := range whole.Parts {
				first, count := shardHeads(part.Matrix.Rows/headDim, rank, context)
				w.Parts = append(w.Parts, slicePart(part, first*headDim, count*headDim))
			}
		}
		return w
	}
}

// shardHeads returns the heads of one of the ranks in rank's context-parallel group. With fewer heads than
// ranks, a head is replicated on neighbouring ranks.
func shardHeads(heads int, rank world.Rank, context int) (first, count int) {
	ways := rank.TP * rank.CP
	return (rank.Tensor()*rank.CP + context) * heads / ways, max(heads/ways, 1)
}

func slicePart(part op.Part, first, rows int) op.Part {
	if rows == part.Matrix.Rows {
		return part
	}
	part.Origin.Row = first
	cut := func(t *op.Tensor) *op.Tensor { return view.SliceRows(t, first, rows) }
	part.Matrix, part.Stored = cut(part.Matrix), part.Stored.Map(cut)
	if part.Bias != nil {
		part.Bias = view.SliceCols(part.Bias, first, rows)
	}
	return part
}
