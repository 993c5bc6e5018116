package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const pipelineThreads = 384 // one warpgroup loads and two compute

// gemmOutput is the twin of Output in kernels/gemm.cu.
type gemmOutput int32

const (
	storePartials gemmOutput = iota
	storeResult
	addToResidual
)

type gemmMaps struct{ weights, in, out, partials cu.TensorMap }

type gemmParams struct {
	weightMap, inMap, outMap                    cu.TensorMap
	routing                                     `c:"routing"`
	weights, in, out                            cu.Ptr
	rowScales, tokenScales, bias                cu.Ptr
	rows, kTiles, panelBytes, inStride, outputs int32
	firstToken, tokens, splits, splitTokens     int32
	output                                      gemmOutput
	_                                           [16]byte
}

// tiling is how the gemm kernel cuts the tokens and shares the GPU.
type tiling struct {
	// A tile has at most tile tokens, and a multiple of multiple.
	tile, multiple int
	// cluster blocks share the loads of a tile's tokens, and resident ones share a multiprocessor.
	cluster, resident int
	// meanRows is the most routes per expert for which a grouped GEMM takes the tiling, unless it is its last.
	meanRows int
}

// gemmVariant is the gemm kernel for one tiling.
type gemmVariant struct {
	tiling
	threads, sharedBytes int
	// stagedTokens is how many pass through shared memory at a time on their way out.
	stagedTokens int
	kernel       kernel[gemmParams]
	maps         *gemmMaps // encoded at the first launch
}

func (p *plan) needGemm(l layout, e epilogue, t tiling, kind constants) gemmVariant {
	const barrierBytes, tokenScaleBytes, driverBytes = 512, 2048, 1024
	v := gemmVariant{tiling: t, threads: pipelineThreads, stagedTokens: min(t.tile, 64)}
	spec, stagingBytes := kernelSpec{file: "gemm.cu", entry: "gemm"}, 0
	if p.hopper {
		if t.tile <= 128 {
			v.threads = 320
		}
		stagingBytes = 2 * min(t.tile, 128) * 128
		if l.hasBlockScales() && t.tile > 128 { // to leave room for a fourth slot
			v.stagedTokens, stagingBytes = 32, 2*96*128
		}
		if t.resident > 1 && t.tile > 64 { // likewise, in half of the shared memory
			v.stagedTokens, stagingBytes = 32, 2*32*128
		}
		for n := t.multiple; n <= t.tile; n += t.multiple {
			spec.prelude += wgmma{name: "wgmma_tile", n: n, dtype: p.operandType(l), aInRegisters: l.hasGroups()}.source()
		}
	}
	slotBytes := roundUp(t.tile*128+tileRows/panelRows*(l.kTileBytes()+l.kTileScaleBytes()), 1024)
	fixedBytes := stagingBytes + tokenScaleBytes + barrierBytes
	// The driver takes some shared memory for each block, and sharedBytes allows for one.
	slots := min(((p.sharedBytes+driverBytes)/t.resident-driverBytes-fixedBytes)/slotBytes, barrierBytes/16)
	v.sharedBytes = slots*slotBytes + fixedBytes
	spec.sharedBytes = v.sharedBytes
	v.kernel = need[gemmParams](p, spec, l.constants().with(e.constants()).with(kind).with(constants{
		"TILE": t.tile, "TOKEN_MULTIPLE": t.multiple, "SLOTS": slots, "CLUSTER": t.cluster, "RESIDENT_BLOCKS": t.resident,
		"STAGING_BYTES": stagingBytes, "STAGED_TOKENS": v.stagedTokens,
	}))
	return v
}

// residentClusters is how many run on the GPU at once.
func (h hardware) residentClusters(v *gemmVariant) int {
	return h.multiprocessors / v.cluster * v.resident
}

func (v *gemmVariant) launch(ps *pass, blocks int, params gemmParams) {
	v.kernel.launch(ps.stream, cu.Grid{X: blocks, Threads: v.threads, SharedBytes: v.sharedBytes}, params)
}

func (p *plan) operandType(l layout) op.DType {
	if l.isFP8() {
		return op.FP8
	}
	return p.config.DType
}

// gemmParams fills in the two operands.
func (m *matrix) gemmParams(in buffer) gemmParams {
	return gemmParams{
		weights: m.start, in: in.start, rowScales: m.anyRowScales(), tokenScales: in.scales, bias: m.bias,
		rows: int32(m.rows), kTiles: int32(m.kTiles()), panelBytes: int32(m.panelBytes()), inStride: int32(in.rowBytes),
	}
}

// boxes describes to TMA one k-tile of each of a tile's panels, or their block scales. A box is at most
// 256 elements wide, so it takes large ones to span a k-tile.
func (m *matrix) boxes() cu.Boxes {
	bytes := m.kTileBytes()
	if m.hasBlockScales() {
		bytes = m.kTileScaleBytes()
	}
	return cu.Boxes{
		Start: m.start, Element: cu.Uint64, Rows: m.stacked * m.rows / panelRows, Cols: m.panelBytes() / 8, RowBytes: m.panelBytes(),
		BoxRows: tileRows / panelRows, BoxCols: bytes / 8,
	}
}

func inputBoxes(in buffer, rows, boxRows int) cu.Boxes {
	return cu.Boxes{
		Start: in.start, Element: cu.Uint8, Rows: rows, Cols: in.rowBytes, RowBytes: in.rowBytes,
		BoxRows: boxRows, BoxCols: 128, Swizzle: cu.Swizzle128,
	}
}

func (p *plan) outputBoxes(out buffer, rows, boxRows int, gated bool) cu.Boxes {
	boxes := cu.Boxes{
		Start: out.start, Element: cu.Float16, Rows: rows, Cols: out.rowBytes / 2, RowBytes: out.rowBytes,
		BoxRows: boxRows, BoxCols: 64, Swizzle: cu.Swizzle128,
	}
	if p.config.DType == op.BF16 {
		boxes.Element = cu.BFloat16
	}
	if gated {
		boxes.BoxCols, boxes.Swizzle = 32, cu.Swizzle64
	}
	return boxes
}
