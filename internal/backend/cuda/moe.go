package cuda

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const routeThreads = 1024

// mixture runs an op.MoE as four launches: route, up, down and mix. The routes never leave the device,
// and the launches depend only on the number of tokens, so a graph can hold them.
type mixture struct {
	*op.MoE
	*mixtureScratch
	scores, out buffer
	// residual adds the result to out.
	residual bool
	up, down *groupedProduct

	route [len(groupedShapes)]kernel[routeParams]
	mix   kernel[mixParams]
}

// routing is the twin of Routing in kernels/routes.cuh.
type routing struct{ routes, order, tiles, tileCount cu.Ptr }

// mixtureScratch is the memory that the layers of one shape share. Its buffers have a row for each route.
type mixtureScratch struct {
	routing
	hidden, results buffer
	// These are the inputs of FP8 products, if there are any.
	quantizedIn, quantizedHidden buffer
}

type mixtureShape struct{ experts, chosen, width, hidden int }

type routeParams struct {
	scores cu.Ptr
	routing
	tokens int32
}

type mixParams struct {
	routes, results, out cu.Ptr
	octets, residual     int32
}

func (p *plan) lowerMoE(o *op.MoE) {
	m := &mixture{MoE: o, scores: p.buffers.of[o.Scores], out: p.buffers.place(o.Out)}
	m.mixtureScratch = p.mixtureScratch(mixtureShape{len(o.Experts), o.Chosen, o.In.Width, o.Experts[0].Down.Cols()})

	var ups, downs []*op.Weight
	for _, e := range o.Experts {
		ups, downs = append(ups, e.Up), append(downs, e.Down)
	}
	m.up = p.newGroupedProduct(ups, ending{o.Activation, true}, m.routing, m.hidden)
	m.up.readFrom(p, p.buffers.of[o.In], o.Chosen, &m.quantizedIn, p.maxRows())
	m.down = p.newGroupedProduct(downs, ending{}, m.routing, m.results)
	m.down.readFrom(p, m.hidden, 1, &m.quantizedHidden, p.maxRows()*o.Chosen)

	c := constants{"EXPERTS": len(o.Experts), "CHOSEN": o.Chosen, "NORMALIZED": o.Normalized}
	for i, shape := range groupedShapes {
		c["TILE"] = shape.tile
		m.route[i] = need[routeParams](p, kernelSpec{file: "route.cu", entry: "route"}, c)
	}
	m.mix = need[mixParams](p, kernelSpec{file: "route.cu", entry: "mix"}, c)
	p.stages = append(p.stages, m)
}

func (p *plan) mixtureScratch(shape mixtureShape) *mixtureScratch {
	if p.mixtures[shape] == nil {
		const routeBytes, tileBytes = 12, 16
		routes := p.maxRows() * shape.chosen
		rows := func(width int) buffer {
			return buffer{start: p.memory.scratch(routes * 2 * width), rowBytes: 2 * width}
		}
		p.mixtures[shape] = &mixtureScratch{
			routing: routing{
				routes: p.memory.scratch(routeBytes * routes), order: p.memory.scratch(4 * routes),
				tiles: p.memory.scratch(tileBytes * groupedShapes[0].mostTiles(routes, shape.experts)), tileCount: p.memory.scratch(4),
			},
			hidden: rows(shape.hidden), results: rows(shape.width),
		}
	}
	return p.mixtures[shape]
}

// openMixture returns the last stage if it is a mixture that computes v for one reader.
func (p *plan) openMixture(v *op.Value) *mixture {
	if m, ok := p.stages[len(p.stages)-1].(*mixture); ok && m.Out == v && p.buffers.readers[v] == 1 {
		return m
	}
	return nil
}

func (m *mixture) launch(ps *pass) {
	tokens := ps.rows[m.In.Rows]
	if tokens == 0 {
		return
	}
	routes, shape := tokens*m.Chosen, chooseGroupedShape(tokens*m.Chosen, len(m.Experts))
	m.route[shape].launch(ps.stream, cu.Grid{X: 1, Threads: routeThreads}, routeParams{m.scores.start, m.routing, int32(tokens)})
	ps.account("route", tokens*m.scores.rowBytes, 0)

	m.up.launch(ps, shape, routes, m.ExpectedActive(tokens))
	m.down.launch(ps, shape, routes, m.ExpectedActive(tokens))

	octets := m.Out.Width / 8
	m.mix.launch(ps.stream, cu.Grid{X: tokens, Threads: min(roundUp(octets, 32), 512)},
		mixParams{m.routes, m.results.start, m.out.start, int32(octets), flag(m.residual)})
	ps.account("mix experts", (routes+tokens)*m.out.rowBytes, 0)
}

func checkMoE(o *op.MoE, h hardware) error {
	first := o.Experts[0]
	if width := first.Down.Cols(); len(o.Experts)%8 != 0 || width%8 != 0 {
		return fmt.Errorf("a layer has %d experts of width %d, and a GPU needs multiples of 8 for both", len(o.Experts), width)
	}
	for _, e := range o.Experts {
		if layoutOf(e.Up) != layoutOf(first.Up) || layoutOf(e.Down) != layoutOf(first.Down) {
			return errors.New("a GPU needs all the experts of a layer in one format")
		}
	}
	return cmp.Or(checkWeight(first.Up, h), checkWeight(first.Down, h))
}
