package cuda

import (
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// gather is an op of this back end alone. It puts a matmul's inputs in the order of the stored columns.
type gather struct {
	out, in *op.Value
	order   op.Order
}

func (g *gather) Operands() op.Operands {
	return op.Operands{Reads: op.Fields(&g.in), Writes: op.Fields(&g.out)}
}

// withGathers returns a program whose matmuls need no op.Order. It leaves those of experts, which
// would each need a gather of their own, and those whose adapters read the same inputs.
func withGathers(program op.Program, config op.Config) (gathered op.Program) {
	inOrder := func(in *op.Value, w *op.Weight) (*op.Value, *op.Weight) {
		g := &gather{&op.Value{Width: len(w.Order()), Rows: in.Rows}, in, w.Order()}
		gathered = append(gathered, g)
		return g.out, asStored(w)
	}
	for _, o := range program {
		if linear, ok := o.(*op.Linear); ok && linear.Weight.Order() != nil && !config.Adapts(linear) {
			own := *linear
			own.In, own.Weight = inOrder(own.In, own.Weight)
			o = &own
		} else if output, ok := o.(*op.Output); ok && output.Weight.Order() != nil {
			own := *output
			own.In, own.Weight = inOrder(own.In, own.Weight)
			o = &own
		}
		gathered = append(gathered, o)
	}
	return gathered
}

// asStored returns the matrix whose inputs are w's stored columns.
func asStored(w *op.Weight) *op.Weight {
	parts := slices.Clone(w.Parts)
	for i, part := range parts {
		matrix, stored := *part.Matrix, *part.Stored
		matrix.Cols, stored.Order = len(stored.Order), nil
		parts[i].Matrix, parts[i].Stored = &matrix, &stored
	}
	return &op.Weight{Parts: parts, Quantization: w.Quantization}
}

type gatherParams struct {
	order, in, out  cu.Ptr
	inWidth, octets int32
}

func (p *plan) emitGather(g *gather) {
	// The order is loaded like any vector: float32 holds every index exactly.
	order := &op.Tensor{Name: "order", DType: op.F32, Rows: 1, Cols: len(g.order)}
	order.Source = op.SourceFunc(func(dst []byte, _ int) error {
		for col, input := range g.order {
			op.F32.Encode(dst[4*col:], []float32{float32(input)})
		}
		return nil
	})
	out := p.buffers[g.out]
	params := gatherParams{p.vector(order), p.buffers[g.in].start, out.start, int32(g.in.Width), int32(g.out.Width / 8)}
	addTokenStage(p, "gather", params, g.in.Rows, out.rowBytes)
}
