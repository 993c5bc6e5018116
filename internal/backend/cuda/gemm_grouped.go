package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// groupedGEMM multiplies the row of each route by the matrix of its expert.
type groupedGEMM struct {
	*matrix
	*moeScratch
	epilogue
	plan     *plan
	name     string
	in, out  buffer
	variants []gemmVariant
}

// expertTilings are those of both GEMMs of a layer, by rising size. A tile costs only as much as the
// rows that it has, so few sizes suffice. Real routers are uneven, so a small one has twice the mean rows.
func (p *plan) expertTilings(shape moeShape) []tiling {
	small := tiling{tile: 16, multiple: 16, cluster: 1, resident: 1, meanRows: 8}
	medium := tiling{tile: 64, multiple: 16, cluster: 1, resident: 1, meanRows: 32}
	large := tiling{tile: 256, multiple: 32, cluster: 2, resident: 1}
	if !p.hopper {
		return []tiling{small, medium}
	}
	// At small batches, a GEMM of quantized experts is so short that it pays to halve its ring. The
	// second GEMM's blocks then load their weights while the first still runs.
	if shape.up.Format != op.Unquantized {
		small.resident = 2
	}
	if shape.up.Format.Bits() != 4 || shape.down.Format.Bits() != 4 {
		return []tiling{small, medium, large}
	}
	// With 4-bit weights, a second block unpacks while the first multiplies. 96 tokens are the most for
	// which two blocks have registers.
	medium.resident = 2
	return []tiling{small, medium, {tile: 96, multiple: 16, cluster: 2, resident: 2, meanRows: 96}, large}
}

// mostTiles is reached when as many experts as possible have one route more than whole tiles.
func (t tiling) mostTiles(routes, experts int) int {
	active := min(routes, experts)
	return active + (routes-active)/t.tile
}

// mostRows includes the padding.
func (t tiling) mostRows(routes, experts int) int {
	return routes + min(routes, experts)*(t.multiple-1)
}

func (p *plan) newGroupedGEMM(m *matrix, e epilogue, followsRouting bool, s *moeScratch, in, out buffer) *groupedGEMM {
	g := &groupedGEMM{matrix: m, moeScratch: s, plan: p, name: fmt.Sprint("experts ", m.layout), epilogue: e, in: in, out: out}
	for _, t := range p.expertTilings(s.shape) {
		g.variants = append(g.variants, p.needGemm(m.layout, e, t, constants{"GROUPED": true, "FOLLOWS_ROUTING": followsRouting}))
	}
	return g
}

// choose returns the first variant that is meant for so many routes.
func (g *groupedGEMM) choose(routes int) int {
	for i, v := range g.variants {
		if routes <= g.shape.experts*v.meanRows {
			return i
		}
	}
	return len(g.variants) - 1
}

func (g *groupedGEMM) launch(ps *pass, variant, routes int, active float64) {
	p, v, outputs := g.plan, &g.variants[variant], g.out.rowBytes/2
	params := g.gemmParams(g.in)
	params.routing, params.out, params.outputs = g.routing, g.out.start, int32(outputs)
	if p.hopper {
		if v.maps == nil {
			v.maps = &gemmMaps{
				weights: ps.tensorMap(g.boxes()), in: ps.tensorMap(inputBoxes(g.in, g.sortedRows, v.multiple)),
				out: ps.tensorMap(p.outputBoxes(g.out, g.sortedRows, v.multiple, g.gated)),
			}
		}
		params.weightMap, params.inMap, params.outMap = v.maps.weights, v.maps.in, v.maps.out
	}
	clusters := v.mostTiles(routes, g.shape.experts) * ceilDiv(g.rows, tileRows*v.cluster)
	v.launch(ps, v.cluster*min(clusters, p.residentClusters(v)), params)
	g.account(ps, routes, active)
}

// account counts the weights of the expected number of active experts, since the host does not learn which were chosen.
func (g *groupedGEMM) account(ps *pass, routes int, active float64) {
	ps.account(g.name, int(active*float64(g.bytes()))+routes*(g.in.rowBytes+g.out.rowBytes), 2*routes*g.rows*g.cols)
}
