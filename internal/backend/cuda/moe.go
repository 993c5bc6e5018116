package cuda

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	routeThreads = 1024
	// routedInBlock is the number of tokens that one block routes, a warp for each.
	routedInBlock = routeThreads / 32
	// expertUseBytes holds op.Stats.MoELayers and ExpertsRead, which routing counts.
	expertUseBytes = 16
)

// moe runs a fusedMoE up to its experts' outputs, which the rowPass after it combines. The routing
// never leaves the device, and the launches depend only on the number of tokens, so a graph can hold
// them. kernels/routes.cuh describes the buffers.
type moe struct {
	*op.Experts
	*moeScratch
	params   routeParams
	up, down *groupedGEMM
	gemvs    []expertGemv // or nil

	routeAndDispatch, route, dispatch kernel[routeParams]
	quantize                          kernel[quantizeRoutesParams]
}

// routing is the twin of Routing in kernels/routes.cuh.
type routing struct{ routes, tiles, tileCount cu.Ptr }

// moeScratch is the memory that the layers of one shape share.
type moeScratch struct {
	routing
	shape             moeShape
	counts, firstRows cu.Ptr
	// sortedRows is how many each buffer has.
	sortedRows int
	// downIn is hidden, or its copy in FP8. results reuses the memory of upIn.
	upIn, hidden, downIn, results buffer
}

type moeShape struct {
	experts, topK int
	up, down      layout
}

type routeParams struct {
	routing                                    `c:"routing"`
	router                                     routerParams
	in, out, outScales, counts, firstRows, use cu.Ptr
	tokens, outStride, tileRows, rowMultiple   int32
}

type quantizeRoutesParams struct {
	routes, in, out, outScales cu.Ptr
	routeCount, outStride      int32
}

func (p *plan) emitMoE(fused *fusedMoE) {
	o, route := fused.experts, fused.route
	if len(p.moes) == 0 {
		p.expertUse = p.memory.state(expertUseBytes)
	}
	var ups, downs []*op.Weight
	for _, e := range o.MLPs {
		ups, downs = append(ups, e.Up), append(downs, e.Down)
	}
	up, down := p.stack(ups, o.Gated()), p.stack(downs, false)
	s := p.moeScratch(moeShape{len(o.MLPs), o.TopK(), up.layout, down.layout})
	m := &moe{
		Experts: o, moeScratch: s,
		up:   p.newGroupedGEMM(up, epilogue{o.Activation, o.Gated()}, true, s, s.upIn, s.hidden),
		down: p.newGroupedGEMM(down, epilogue{}, false, s, s.downIn, s.results),
		params: routeParams{
			routing: s.routing, in: p.buffers[o.In].start, out: s.upIn.start,
			outScales: s.upIn.scales, counts: s.counts, firstRows: s.firstRows, use: p.expertUse, outStride: int32(s.upIn.rowBytes),
		},
	}
	var router constants
	m.params.router, router = p.router(route)
	m.gemvs = m.newGemvs(router)
	routeKernel := func(entry string) kernel[routeParams] {
		return need[routeParams](p, kernelSpec{file: "route.cu", entry: entry}, router.with(constants{
			"WIDTH": o.In.Width, "QUANTIZE": up.isFP8(), "DISPATCH_THREADS": rowThreads(o.In.Width),
		}))
	}
	m.routeAndDispatch, m.route, m.dispatch = routeKernel("route_and_dispatch"), routeKernel("route"), routeKernel("dispatch")
	if down.isFP8() {
		threads, rows := m.quantizeBlock()
		m.quantize = need[quantizeRoutesParams](p, kernelSpec{file: "quantize_routes.cu", entry: "quantize_routes"},
			constants{"WIDTH": down.cols, "THREADS": threads, "ROWS_IN_BLOCK": rows})
	}
	p.stages = append(p.stages, m)
}

func (p *plan) moeScratch(shape moeShape) *moeScratch {
	if s := p.moes[shape]; s != nil {
		return s
	}
	const routeBytes, tileBytes = 16, 16
	routes, tiles, s := p.maxRows()*shape.topK, 0, &moeScratch{}
	for _, t := range p.expertTilings(shape) {
		tiles, s.sortedRows = max(tiles, t.mostTiles(routes, shape.experts)), max(s.sortedRows, t.mostRows(routes, shape.experts))
	}
	s.routing = routing{p.memory.scratch(routeBytes * routes), p.memory.scratch(tileBytes * tiles), p.memory.scratch(4)}
	s.counts, s.firstRows = p.memory.state(4*(shape.experts+1)), p.memory.scratch(4*shape.experts)
	plain := func(width int) buffer {
		return buffer{start: p.memory.scratch(s.sortedRows * 2 * width), rowBytes: 2 * width}
	}
	s.results, s.hidden = plain(shape.up.cols), plain(shape.down.cols)
	s.upIn, s.downIn = s.results, s.hidden
	if shape.up.isFP8() {
		s.upIn.rowBytes, s.upIn.scales = roundUp(shape.up.cols, 16), p.memory.scratch(4*s.sortedRows)
	}
	if shape.down.isFP8() {
		s.downIn = p.memory.fp8Rows(s.sortedRows, shape.down.cols)
	}
	s.shape, p.moes[shape] = shape, s
	return s
}

// quantizeBlock returns the threads for a row of hidden activations, and the rows for a block.
func (m *moe) quantizeBlock() (threads, rows int) {
	const widestForAWarp = 2048
	if m.down.cols <= widestForAWarp {
		return 32, 4
	}
	return rowThreads(m.down.cols), 1
}

func (m *moe) launch(ps *pass) {
	tokens := ps.rows[m.In.Rows]
	if tokens == 0 {
		return
	}
	routes := tokens * m.TopK()
	if m.suitsGemv(tokens, routes) {
		for i := range m.gemvs {
			m.gemvs[i].launch(ps, routes, m.ExpectedActive(tokens))
		}
		return
	}
	variant := m.up.choose(routes)
	tiling, params := m.up.variants[variant].tiling, m.params
	params.tokens, params.tileRows, params.rowMultiple = int32(tokens), int32(tiling.tile), int32(tiling.multiple)
	if tokens <= routedInBlock {
		m.routeAndDispatch.launch(ps.stream, cu.Grid{X: tokens, Threads: routeThreads}, params)
	} else {
		m.route.launch(ps.stream, cu.Grid{X: ceilDiv(tokens, routedInBlock), Threads: routeThreads}, params)
		ps.account("route", 2*tokens*len(m.MLPs), 0)
		m.dispatch.launch(ps.stream, cu.Grid{X: tokens, Threads: rowThreads(m.In.Width)}, params)
	}
	ps.account("dispatch", 2*tokens*m.In.Width+routes*m.upIn.rowBytes, 0)

	m.up.launch(ps, variant, routes, m.ExpectedActive(tokens))
	if m.down.isFP8() {
		threads, rows := m.quantizeBlock()
		m.quantize.launch(ps.stream, cu.Grid{X: ceilDiv(routes, rows), Threads: threads * rows},
			quantizeRoutesParams{m.routes, m.hidden.start, m.downIn.start, m.downIn.scales, int32(routes), int32(m.downIn.rowBytes)})
		ps.account("quantize routes", routes*(m.hidden.rowBytes+m.downIn.rowBytes), 0)
	}
	m.down.launch(ps, variant, routes, m.ExpectedActive(tokens))
}

func checkMoE(o *op.Experts, h hardware) error {
	first := o.MLPs[0]
	if width := first.Down.Cols(); width%8 != 0 {
		return fmt.Errorf("a layer's experts have a width of %d, and a GPU needs multiples of 8", width)
	}
	for _, e := range o.MLPs {
		if h.layoutOf(e.Up) != h.layoutOf(first.Up) || h.layoutOf(e.Down) != h.layoutOf(first.Down) {
			return errors.New("a GPU needs all the experts of a layer in one format")
		}
	}
	return cmp.Or(checkWeight(first.Up, h), checkWeight(first.Down, h))
}
