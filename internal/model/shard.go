package model

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// matrix is a layer's weight, and how it is sharded over the ranks of a tensor-parallel group.
type matrix struct {
	*op.Weight
	name  string
	split split
	// headDim is set with byHeads.
	headDim int
}

type split uint8

const (
	// byOutputs is column parallel: a rank gets a contiguous range of each part's rows, which are its
	// outputs.
	byOutputs split = iota
	// byHeads gives a rank q, k and v for the heads of each rank of its context-parallel group in turn.
	byHeads
	// byInputs is row parallel: a rank gets a contiguous range of the columns, which are the inputs, so its
	// matmul yields a partial sum that needs an all-reduce.
	byInputs
	// replicated gives every rank the whole matrix.
	replicated
)

// CheckLayout says why the model cannot be sharded in that layout, if it cannot.
func (c *Config) CheckLayout(l world.Layout) error {
	ways := l.TP * l.CP
	switch {
	case c.heads%ways != 0:
		return fmt.Errorf("%d attention heads do not divide among --tp-size %d x --cp-size %d ranks", c.heads, l.TP, l.CP)
	case c.kvHeads%ways != 0 && ways%c.kvHeads != 0:
		return fmt.Errorf("%d key-value heads can be neither divided nor copied evenly among --tp-size %d x --cp-size %d ranks", c.kvHeads, l.TP, l.CP)
	case c.mlpWidth%l.TP != 0:
		return fmt.Errorf("an MLP of width %d does not divide by --tp-size %d", c.mlpWidth, l.TP)
	case c.moe.width%l.TP != 0:
		return fmt.Errorf("experts of width %d do not divide by --tp-size %d", c.moe.width, l.TP)
	case len(c.layers) < l.PP:
		return fmt.Errorf("%d layers are too few for --pp-size %d", len(c.layers), l.PP)
	}
	return nil
}

// shard returns a rank's shard of the matrix.
func (m matrix) shard(rank world.Rank) *op.Weight {
	w, parts := &op.Weight{Quantization: m.Quantization}, m.adaptableParts()
	switch m.split {
	case byOutputs:
		for _, part := range parts {
			rows := part.Matrix.Rows / rank.TP
			w.Parts = append(w.Parts, slicePart(part, rank.Tensor()*rows, rows))
		}
	case byHeads:
		for context := range rank.CP {
			for _, part := range parts {
				first, count := shardHeads(part.Matrix.Rows/m.headDim, rank, context)
				w.Parts = append(w.Parts, slicePart(part, first*m.headDim, count*m.headDim))
			}
		}
	case byInputs:
		part, cols := parts[0], m.Cols()/rank.TP
		part.Origin.Col = rank.Tensor() * cols
		part.Matrix = view.SliceCols(part.Matrix, rank.Tensor()*cols, cols)
		part.Stored, w.Quantization = quant.SliceInputs(part.Stored, m.Quantization, m.Cols(), rank.Tensor()*cols, cols)
		if rank.Tensor() > 0 {
			part.Bias = nil // the all-reduce must add it only once
		}
		w.Parts = []op.Part{part}
	case replicated:
		w.Parts = slices.Clone(m.Parts)
	}
	return named(w, m.name)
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

// named gives w's tensors the names that they have in an engine, which are the same for all families.
func named(w *op.Weight, name string) *op.Weight {
	for i := range w.Parts {
		part := &w.Parts[i]
		part.Matrix, part.Bias = renamed(part.Matrix, fmt.Sprintf("%s.%d", name, i)), renamed(part.Bias, fmt.Sprintf("%s.%d.bias", name, i))
	}
	return w
}

func renamed(t *op.Tensor, name string) *op.Tensor {
	if t == nil {
		return nil
	}
	other := *t
	other.Name = name
	return &other
}
