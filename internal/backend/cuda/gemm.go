package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	pipelineThreads = 384 // one warpgroup loads and two compute
	// splitSumBytes bounds the raw sums of a split product. More would not stay in L2.
	splitSumBytes = 32 << 20
)

// gemmEnding is the twin of Ending in kernels/gemm.cu.
type gemmEnding int32

const (
	leaveRawSums gemmEnding = iota
	storeResult
	addToResidual
)

type gemmMaps struct{ weights, in, out, sums cu.TensorMap }

type gemmParams struct {
	weightMap, inMap, outMap                cu.TensorMap
	weights, in, sums                       cu.Ptr
	rowScales, tokenScales, bias            cu.Ptr
	rows, cells, stripBytes, inStride       int32
	firstToken, tokens, splits, splitTokens int32
	ending                                  gemmEnding
	_                                       [44]byte
}

// gemmVariant is the gemm kernel for tiles of some number of tokens.
type gemmVariant struct {
	tile, cluster, threads, sharedBytes int
	kernel                              kernel[gemmParams]
	maps                                *gemmMaps // encoded at the first launch
}

func (pr *product) needGemms() {
	p := pr.plan
	tiles := []int{16, 32, 64}
	if p.hopper {
		tiles = append(tiles, 128, 192, 256)
	}
	for _, tile := range tiles {
		v := gemmVariant{tile: tile, cluster: 1, threads: pipelineThreads}
		spec := kernelSpec{file: "gemm.cu", entry: "gemm"}
		const barrierBytes, tokenScaleBytes = 512, 2048
		stagingBytes, e := 0, ending{}
		if p.hopper {
			if tile >= 64 {
				v.cluster = 2
			}
			if tile <= 128 {
				v.threads = 320
			}
			stagingBytes, e = 2*min(tile, 128)*128, pr.ending
			spec.prelude = wgmma{name: "wgmma_product", n: tile, dtype: pr.operandType(), aInRegisters: pr.hasGroups()}.source()
		}
		slotBytes := roundUp(tile*128+tileRows/stripRows*pr.cellBytes(), 1024)
		fixedBytes := stagingBytes + tokenScaleBytes + barrierBytes
		slots := min((p.sharedBytes-fixedBytes)/slotBytes, barrierBytes/16)
		v.sharedBytes = slots*slotBytes + fixedBytes
		spec.sharedBytes = v.sharedBytes
		v.kernel = need[gemmParams](p, spec, pr.layout.constants().with(e.constants()).with(constants{
			"TILE": tile, "SLOTS": slots, "CLUSTER": v.cluster, "STAGING_BYTES": stagingBytes,
			"A_IN_REGISTERS": pr.hasGroups(),
		}))
		pr.gemms = append(pr.gemms, v)
		if tile >= p.maxRows() {
			return
		}
	}
}

func (pr *product) launchGemm(ps *pass, first, tokens int, sums cu.Ptr) (left rawSums) {
	v, splits := pr.chooseGemm(tokens)
	params := gemmParams{
		weights: pr.start, in: pr.in.start, sums: sums, rowScales: pr.rowScales, tokenScales: pr.in.scales, bias: pr.bias,
		rows: int32(pr.rows), cells: int32(pr.cells()), stripBytes: int32(pr.stripBytes()), inStride: int32(pr.in.rowBytes),
		firstToken: int32(first), tokens: int32(tokens), splits: int32(splits),
	}
	if pr.plan.hopper {
		if v.maps == nil {
			v.maps = pr.encodeMaps(ps, v)
		}
		params.weightMap, params.inMap, params.outMap = v.maps.weights, v.maps.in, v.maps.out
	}
	switch {
	case pr.logits || !pr.plan.hopper:
		left = rawSums{sums, splits, tokens, pr.rows}
	case splits > 1:
		left = rawSums{sums, splits, roundUp(tokens, v.tile), pr.outputs}
		params.ending, params.outMap = storeResult, v.maps.sums
	case pr.residual:
		params.ending = addToResidual
	default:
		params.ending = storeResult
	}
	params.splitTokens = int32(left.splitTokens)
	blocks, _ := pr.spread(v, tokens, splits)
	v.kernel.launch(ps.stream, cu.Grid{X: blocks, Threads: v.threads, SharedBytes: v.sharedBytes}, params)
	return left
}

func (pr *product) encodeMaps(ps *pass, v *gemmVariant) *gemmMaps {
	p := pr.plan
	maps := &gemmMaps{
		// A box is at most 256 elements wide, so it takes large ones to span a cell.
		weights: ps.tensorMap(cu.Boxes{
			Start: pr.start, Element: cu.Uint64, Rows: pr.rows / stripRows, Cols: pr.stripBytes() / 8, RowBytes: pr.stripBytes(),
			BoxRows: tileRows / stripRows, BoxCols: pr.cellBytes() / 8,
		}),
		in: ps.tensorMap(cu.Boxes{
			Start: pr.in.start, Element: cu.Uint8, Rows: p.maxRows(), Cols: pr.in.rowBytes, RowBytes: pr.in.rowBytes,
			BoxRows: v.tile / v.cluster, BoxCols: 128, Swizzle: cu.Swizzle128,
		}),
	}
	if pr.logits {
		return maps
	}
	out := cu.Boxes{
		Start: pr.out.start, Element: cu.Float16, Rows: p.maxRows(), Cols: pr.outputs, RowBytes: pr.out.rowBytes,
		BoxRows: min(v.tile, 64), BoxCols: 64, Swizzle: cu.Swizzle128,
	}
	if p.config.DType == op.BF16 {
		out.Element = cu.BFloat16
	}
	if pr.gated {
		out.BoxCols, out.Swizzle = 32, cu.Swizzle64
	}
	maps.out = ps.tensorMap(out)
	if pr.mayLeaveSums() {
		out.Start, out.Rows = p.workspace.sums, p.workspace.sumBytes/pr.out.rowBytes
		maps.sums = ps.tensorMap(out)
	}
	return maps
}
