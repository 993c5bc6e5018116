package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	gemvThreads                = 512 // that multiply
	gemvMaxTokens              = 4
	gemvMinSlots, gemvMaxSlots = 2, 16
)

type gemvParams struct {
	weights, rowScales, tokenScales, bias, in cu.Ptr
	norm                                      normParams
	out                                       cu.Ptr
	tokens, outStride, slots                  int32
}

// gemvTokens is the most tokens that the gemv kernel takes. It sums in an order of its own, so a
// deterministic runner does without it.
func (p *plan) gemvTokens() int {
	if p.config.Deterministic {
		return 0
	}
	return gemvMaxTokens
}

// gemvVariant is the gemv kernel with or without its input staged in shared memory.
type gemvVariant struct {
	// inputStride is that of a staged token, or 0. staticBytes bounds the kernel's static shared memory.
	inputStride, staticBytes int
	kernel                   kernel[gemvParams]
}

func (l layout) gemvVariant(staged bool) gemvVariant {
	const barriersAndScales = 1 << 10
	v := gemvVariant{staticBytes: barriersAndScales}
	if staged {
		v.inputStride = l.kTiles()*128 + 16 // padded so that the tokens fall into different banks
		if l.Format.Code == op.INT4 {
			v.staticBytes += l.kTiles() * l.groupsInKTile() * gemvMaxTokens * 4
		}
	}
	return v
}

// gemvMemory makes the ring as large as it can be. One block to a multiprocessor, with a deep ring,
// is faster than leaving room for the next kernel's.
func (mm *matmul) gemvMemory(v gemvVariant, tokens int) (slots, sharedBytes int) {
	warps := gemvThreads / 32
	roundBytes := warps * mm.kTilesAtOnce() * (mm.kTileBytes() + mm.kTileScaleBytes())
	tokenBytes := v.inputStride + 2*warps*panelRows*4
	slots = min((mm.plan.sharedBytes-v.staticBytes-tokens*tokenBytes)/roundBytes, gemvMaxSlots)
	return slots, slots*roundBytes + tokens*tokenBytes
}

// stagedTokens is how many tokens of the input the gemv kernel can prepare in shared memory.
func (mm *matmul) stagedTokens() int {
	tokens := mm.plan.gemvTokens()
	for ; tokens > 0; tokens-- {
		if slots, _ := mm.gemvMemory(mm.gemvVariant(true), tokens); slots >= gemvMinSlots {
			break
		}
	}
	return tokens
}

func (mm *matmul) needGemvs() {
	variant := func(staged bool, norm normKind) gemvVariant {
		v := mm.gemvVariant(staged)
		spec := kernelSpec{file: "gemv.cu", entry: "gemv", sharedBytes: mm.plan.sharedBytes - v.staticBytes}
		v.kernel = need[gemvParams](mm.plan, spec, mm.layout.constants().with(mm.epilogue.constants()).with(constants{
			"COLS": mm.cols, "OUTPUTS": mm.outputs, "K_TILES": mm.kTiles(), "PANEL_BYTES": mm.panelBytes(), "THREADS": gemvThreads,
			"STAGED": staged, "INPUT_STRIDE": v.inputStride, "NORM": norm, "RESIDUAL": mm.residual, "LOGITS": mm.logits,
		}))
		return v
	}
	if mm.stagedTokens() > 0 {
		mm.stagedGemv = variant(true, mm.norm.kind)
	}
	if mm.stagedTokens() < mm.plan.gemvTokens() {
		mm.unstagedGemv = variant(false, noNorm)
	}
}

func (mm *matmul) launchGemv(ps *pass, tokens int) {
	v, in := mm.stagedGemv, mm.source
	if tokens > mm.stagedTokens() {
		v, in = mm.unstagedGemv, mm.in
	}
	slots, sharedBytes := mm.gemvMemory(v, tokens)
	params := gemvParams{
		weights: mm.start, rowScales: mm.anyRowScales(), tokenScales: in.scales, bias: mm.bias, in: in.start, norm: mm.norm.params,
		out: mm.out.start, tokens: int32(tokens), outStride: int32(mm.outputs), slots: int32(slots),
	}
	if mm.logits {
		params.outStride = int32(mm.rows)
	}
	v.kernel.launch(ps.stream, cu.Grid{X: mm.gemvBlocks(), Threads: gemvThreads + 32, SharedBytes: sharedBytes}, params)
}

// gemvBlocks is the fewest that give none more panels than a block on every multiprocessor would.
func (mm *matmul) gemvBlocks() int {
	panels := mm.rows / panelRows
	return ceilDiv(panels, ceilDiv(panels, mm.plan.multiprocessors))
}
