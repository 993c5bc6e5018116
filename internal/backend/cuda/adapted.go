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

// lowerAdapted puts a plain matmul between a shrink and an expand. They keep it from fusing with
// the norms on either side, so the terms see its input in 16 bits whatever the weight's format.
func (p *plan) lowerAdapted(o *op.Linear) {
	a := p.adapters
	starts, rows, tiles := "0", 0, 0
	for _, part := range o.Weight.Parts {
		if rows < o.Out.Width { // a gate's tiles take the other part with them
			tiles += ceilDiv(part.Matrix.Rows, expandTile)
		}
		rows += part.Matrix.Rows
		starts += fmt.Sprint(",", rows)
	}
	shape := constants{"COLS": o.In.Width, "PARTS": len(o.Weight.Parts), "PART_STARTS": starts, "MAX_RANK": a.maxRank}
	shared := adaptedParams{a.groups[o.In.Rows], a.reserveSlots(o.Weight), a.low}
	p.stages = append(p.stages, &shrink{
		o, a, need[shrinkParams](p, kernelSpec{file: "shrink.cu", entry: "shrink", twins: twin[rowGroup]("Group") + twin[termHeader]("TermHeader")}, shape),
		shrinkParams{shared, p.buffers.of[o.In].start},
	})

	plain := &op.Value{Width: rows, Rows: o.In.Rows}
	mm := p.addMatmul(&op.Linear{Out: plain, In: o.In, Weight: o.Weight})
	mm.adapted = true
	p.stages = append(p.stages, &expand{
		o, a, mm, need[expandParams](p, kernelSpec{file: "expand.cu", entry: "expand"}, shape.with(epilogue{o.Activation, o.Gated}.constants())),
		expandParams{adaptedParams: shared, matmul: mm.out.start, out: p.buffers.place(o.Out).start, tiles: int32(tiles), width: int32(o.Out.Width)},
	})
	p.buffers.release(plain)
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

func checkAdapted(program *op.Program, config op.Config) error {
	for _, o := range adaptedMatmuls(program, config) {
		for _, part := range o.Weight.Parts {
			if part.Matrix.Rows%8 != 0 {
				return fmt.Errorf("%s has %d outputs, and adapters on a GPU need multiples of 8", part.Matrix.Name, part.Matrix.Rows)
			}
		}
	}
	return nil
}

func adaptedMatmuls(program *op.Program, config op.Config) (matmuls []*op.Linear) {
	for _, o := range program.Ops {
		if o, ok := o.(*op.Linear); ok && config.Adapts(o) {
			matmuls = append(matmuls, o)
		}
	}
	return matmuls
}
