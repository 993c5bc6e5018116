package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// The twins of these are in kernels/adapter.cuh and kernels/expand.cu.
const (
	adapterThreads = 256
	sliceCols      = 1024
	expandTile     = 256
)

type adaptedParams struct{ groups, loraSlots, low cu.Ptr }

type shrinkParams struct {
	adaptedParams
	in cu.Ptr
}

type expandParams struct {
	adaptedParams
	partials     partialsParams
	matmul, out  cu.Ptr
	tiles, width int32
}

// shrink is the stage before an adapted matmul. It multiplies the input by each row's A.
type shrink struct {
	*op.Linear
	adapters *adapters
	kernel   kernel[shrinkParams]
	params   shrinkParams
}

// expand is the stage after an adapted matmul. It finishes the sums, adds each row's term, and
// applies the activation.
type expand struct {
	*op.Linear
	adapters *adapters
	matmul   *matmul
	kernel   kernel[expandParams]
	params   expandParams
}

// fusedShrink and fusedExpand are the ops on either side of the plain matmul of an adapted Linear. They share
// the low-rank activations through the adapters' own scratch memory.
type (
	fusedShrink struct{ linear *op.Linear }
	fusedExpand struct {
		linear *op.Linear
		matmul *fusedMatmul
	}
)

func (s *fusedShrink) Operands() op.Operands { return op.Operands{Reads: op.Fields(&s.linear.In)} }

func (e *fusedExpand) Operands() op.Operands {
	return op.Operands{Reads: op.Fields(&e.matmul.out, new(e.matmul.scaledInput())), Writes: op.Fields(&e.linear.Out)}
}

func (a *adapters) shapeOf(o *op.Linear) constants {
	starts, rows := "0", 0
	for _, part := range o.Weight.Parts {
		rows += part.Matrix.Rows
		starts += fmt.Sprint(",", rows)
	}
	return constants{"COLS": o.In.Width, "PARTS": len(o.Weight.Parts), "PART_STARTS": starts, "MAX_RANK": a.maxRank}
}

func (p *plan) emitShrink(fused *fusedShrink) {
	a, o := p.adapters, fused.linear
	spec := kernelSpec{file: "shrink.cu", entry: "shrink", twins: twin[rowGroup]("Group") + twin[termHeader]("TermHeader")}
	shared := adaptedParams{a.groups[o.In.Rows], a.reserveSlots(o.Weight), a.low}
	p.stages = append(p.stages, &shrink{o, a, need[shrinkParams](p, spec, a.shapeOf(o)), shrinkParams{shared, p.buffers[o.In].start}})
}

func (p *plan) emitExpand(fused *fusedExpand) {
	a, o, mm := p.adapters, fused.linear, lastStage[*matmul](p)
	rows, tiles := 0, 0
	for _, part := range o.Weight.Parts {
		if rows < o.Out.Width { // a gate's tiles take the other part with them
			tiles += ceilDiv(part.Matrix.Rows, expandTile)
		}
		rows += part.Matrix.Rows
	}
	p.stages = append(p.stages, &expand{
		o, a, mm, need[expandParams](p, kernelSpec{file: "expand.cu", entry: "expand"}, a.shapeOf(o).with(epilogue{o.Activation, o.Gated}.constants())),
		expandParams{
			adaptedParams: lastStage[*shrink](p).params.adaptedParams, matmul: mm.out.start, out: p.buffers[o.Out].start,
			tiles: int32(tiles), width: int32(o.Out.Width),
		},
	})
}

// shrinkBlocks is their number for one group: one for each slice of each part.
func shrinkBlocks(o *op.Linear) int { return len(o.Weight.Parts) * ceilDiv(o.In.Width, sliceCols) }

func (s *shrink) launch(ps *pass) {
	if rows := ps.rows[s.In.Rows]; rows > 0 {
		s.kernel.launch(ps.stream, cu.Grid{X: s.adapters.mostGroups(rows) * shrinkBlocks(s.Linear), Threads: adapterThreads}, s.params)
		ps.account("adapters' shrink", 2*rows*s.In.Width, 0)
	}
}

func (e *expand) launch(ps *pass) {
	rows, params := ps.rows[e.In.Rows], e.params
	if rows == 0 {
		return
	}
	params.partials, ps.partials = e.matmul.partialsParams(ps.partials), partials{}
	e.kernel.launch(ps.stream, cu.Grid{X: e.adapters.mostGroups(rows) * int(params.tiles), Threads: adapterThreads}, params)
	ps.account("adapters' expand", rows*(e.matmul.out.rowBytes+2*e.Out.Width), 0)
}

func checkAdapted(program op.Program, config op.Config) error {
	for _, o := range adaptedMatmuls(program, config) {
		for _, part := range o.Weight.Parts {
			if part.Matrix.Rows%8 != 0 {
				return fmt.Errorf("%s has %d outputs, and adapters on a GPU need multiples of 8", part.Matrix.Name, part.Matrix.Rows)
			}
		}
	}
	return nil
}

func adaptedMatmuls(program op.Program, config op.Config) (matmuls []*op.Linear) {
	for _, o := range program {
		if o, ok := o.(*op.Linear); ok && config.Adapts(o) {
			matmuls = append(matmuls, o)
		}
	}
	return matmuls
}
