package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

type expertGemvParams struct {
	weights, bias                   cu.Ptr
	router                          routerParams
	in, out, routes, use, rowScales cu.Ptr
}

// expertGemv stands in for a groupedGEMM, and for the routing before it, at the smallest batches.
type expertGemv struct {
	*groupedGEMM
	kernel        kernel[expertGemvParams]
	params        expertGemvParams
	warps, panels int
}

// newGemvs returns the matmuls by up and by down, or none unless both have weights in groups. Other
// weights need no unpacking, so the grouped GEMM's few tiles read them fast enough.
func (m *moe) newGemvs(router constants) []expertGemv {
	if !m.up.hasGroups() || !m.down.hasGroups() || m.up.plan.gemvTokens() == 0 {
		return nil
	}
	return []expertGemv{m.newGemv(m.up, m.params.in, router), m.newGemv(m.down, m.hidden.start, router)}
}

func (m *moe) newGemv(g *groupedGEMM, in cu.Ptr, router constants) expertGemv {
	// A batch has at most a k-tile for each column of the B operand, and lies in static shared memory.
	const mostInBatch, mostWarps, mostSharedBytes = 8, 8, 47 << 10
	outputs, batch := g.out.rowBytes/2, ceilDiv(g.kTiles(), ceilDiv(g.kTiles(), mostInBatch))
	v := expertGemv{
		groupedGEMM: g,
		params:      expertGemvParams{g.start, g.bias, m.params.router, in, g.out.start, m.routes, m.params.use, g.tensorScales},
		warps:       min(ceilDiv(g.kTiles(), batch), mostWarps, mostSharedBytes/(batch*g.kTileBytes())),
		panels:      ceilDiv(outputs, panelRows),
	}
	if g.gated {
		v.panels = ceilDiv(2*outputs, panelRows)
	}
	c := router.with(g.layout.constants()).with(g.epilogue.constants()).with(constants{
		"COLS": g.cols, "OUTPUTS": outputs, "ROWS": g.rows, "K_TILES": g.kTiles(), "WARPS": v.warps, "BATCH": batch, "UP": g == m.up,
	})
	v.kernel = need[expertGemvParams](g.plan, kernelSpec{file: "expert_gemv.cu", entry: "expert_gemv"}, c)
	return v
}

// suitsGemv is false once many routes share an expert, since expert_gemv unpacks its weights for each.
func (m *moe) suitsGemv(tokens, routes int) bool {
	const mostRoutesPerExpert = 1.5
	return m.gemvs != nil && tokens <= gemvMaxTokens && float64(routes) <= mostRoutesPerExpert*m.ExpectedActive(tokens)
}

func (v *expertGemv) launch(ps *pass, routes int, active float64) {
	v.kernel.launch(ps.stream, cu.Grid{X: routes, Y: v.panels, Threads: 32 * v.warps}, v.params)
	v.account(ps, routes, active)
}
