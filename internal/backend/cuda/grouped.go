package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// groupedShape is a variant of kernels/grouped_gemm.cu.
type groupedShape struct{ tile, warps, slots int }

// The first has small blocks with deep rings, so that a few experts fill the card and its memory bus.
// Both fit the 99 KiB of shared memory of the smallest card.
var groupedShapes = [...]groupedShape{{tile: 16, warps: 4, slots: 7}, {tile: 64, warps: 8, slots: 4}}

// chooseGroupedShape takes small tiles while few experts should need a second one.
func chooseGroupedShape(routes, experts int) int {
	if 2*routes <= experts*groupedShapes[0].tile {
		return 0
	}
	return 1
}

// mostTiles is reached when as many experts as possible have a last tile with one route.
func (s groupedShape) mostTiles(routes, experts int) int {
	active := min(routes, experts)
	return active + (routes-active)/s.tile
}

func (s groupedShape) sharedBytes(l layout) int {
	return s.slots * (s.tile*128 + s.warps*l.cellBytes())
}

// groupedProduct multiplies the row of each route by the matrix of its expert.
type groupedProduct struct {
	layout
	name    string
	experts int
	params  groupedParams
	kernels [len(groupedShapes)]kernel[groupedParams]
	// quantize rounds the input to FP8, or is nil.
	quantize *rowPass
}

type groupedParams struct {
	routing
	weights, rowScales                        cu.Ptr
	expertBytes                               uint64
	in, inScales, out                         cu.Ptr
	inStride, routesPerInput                  int32
	cells, stripBytes, blocksPerTile, outputs int32
}

func (p *plan) newGroupedProduct(weights []*op.Weight, e ending, r routing, out buffer) *groupedProduct {
	// Equal matrices that are placed one after another lie at equal distances.
	sizeBefore := p.memory.size
	first := p.matrix(weights[0], e.gated)
	expertBytes := p.memory.size - sizeBefore
	for _, w := range weights[1:] {
		p.matrix(w, e.gated)
	}
	g := &groupedProduct{layout: first.layout, name: fmt.Sprint("experts ", first.layout), experts: len(weights)}
	g.params = groupedParams{
		routing: r, weights: first.start, rowScales: first.rowScales, expertBytes: uint64(expertBytes),
		out: out.start, outputs: int32(out.rowBytes / 2), cells: int32(g.cells()), stripBytes: int32(g.stripBytes()),
	}
	for i, s := range groupedShapes {
		spec := kernelSpec{file: "grouped_gemm.cu", entry: "grouped_gemm", sharedBytes: s.sharedBytes(g.layout)}
		shape := constants{"TILE": s.tile, "WARPS": s.warps, "SLOTS": s.slots}
		g.kernels[i] = need[groupedParams](p, spec, g.layout.constants().with(e.constants()).with(shape))
	}
	return g
}

// readFrom sets the input, each of whose rows serves so many routes. An FP8 product reads it through
// quantized, which is placed if it has not been.
func (g *groupedProduct) readFrom(p *plan, in buffer, routesPerInput int, quantized *buffer, rows int) {
	if g.isFP8() {
		if *quantized == (buffer{}) {
			rowBytes := roundUp(g.cols, 16)
			*quantized = buffer{p.memory.scratch(rows * rowBytes), rowBytes, p.memory.scratch(4 * rows)}
		}
		g.quantize = &rowPass{plan: p, value: &op.Value{Width: g.cols}, in: in, out: *quantized}
		g.quantize.needKernels()
		in = *quantized
	}
	g.params.in, g.params.inScales = in.start, in.scales
	g.params.inStride, g.params.routesPerInput = int32(in.rowBytes), int32(routesPerInput)
}

// launch accounts for the weights of active experts, since the host does not learn which were chosen.
func (g *groupedProduct) launch(ps *pass, shape, routes int, active float64) {
	inputs := routes / int(g.params.routesPerInput)
	if q := g.quantize; q != nil {
		q.plain.launch(ps.stream, cu.Grid{X: inputs, Threads: q.threads()},
			rowPassParams{in: q.in.start, out: q.out.start, tokenScales: q.out.scales, outStride: int32(q.out.rowBytes)})
		ps.account("quantize", inputs*(q.in.rowBytes+q.out.rowBytes), 0)
	}
	s, params := groupedShapes[shape], g.params
	params.blocksPerTile = int32(g.rows / stripRows / s.warps)
	blocks := s.mostTiles(routes, g.experts) * int(params.blocksPerTile)
	g.kernels[shape].launch(ps.stream, cu.Grid{X: blocks, Threads: 32 * s.warps, SharedBytes: s.sharedBytes(g.layout)}, params)
	ps.account(g.name, int(active*float64(g.bytes()))+inputs*int(params.inStride)+2*routes*int(params.outputs), 2*routes*g.rows*g.cols)
}
