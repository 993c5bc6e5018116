package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

// splitKBytes bounds the split-K partials of a GEMM. More would not stay in L2.
const splitKBytes = 32 << 20

func (mm *matmul) needGemms() {
	p := mm.plan
	tiles, e := []int{16, 32, 64}, epilogue{}
	if p.hopper {
		tiles, e = append(tiles, 128, 192, 256), mm.epilogue
	}
	for _, tile := range tiles {
		t := tiling{tile: tile, multiple: tile, cluster: 1, resident: 1}
		if p.hopper && tile >= 64 {
			t.cluster = 2
		}
		// Dequantizing 4-bit codes is bound by latency, which a second block's warps hide. Wider codes need the whole ring.
		if p.hopper && tile <= 64 && mm.Format.Bits() == 4 {
			t.resident = 2
		}
		mm.gemms = append(mm.gemms, p.needGemm(mm.layout, e, t, constants{"GROUPED": false, "FOLLOWS_ROUTING": false}))
		if tile >= p.maxRows() {
			return
		}
	}
}

func (mm *matmul) launchGemm(ps *pass, first, tokens int, sums cu.Ptr) (left partials) {
	v, splits := mm.chooseGemm(tokens)
	params := mm.gemmParams(mm.in)
	params.out, params.firstToken, params.tokens, params.splits = sums, int32(first), int32(tokens), int32(splits)
	if mm.plan.hopper {
		if v.maps == nil {
			v.maps = mm.encodeMaps(ps, v)
		}
		params.weightMap, params.inMap, params.outMap = v.maps.weights, v.maps.in, v.maps.out
	}
	switch {
	case mm.logits || !mm.plan.hopper:
		left = partials{sums, splits, tokens, mm.rows}
	case splits > 1:
		left = partials{sums, splits, roundUp(tokens, v.tile), mm.out.rowBytes / 2}
		params.output, params.outMap = storeResult, v.maps.partials
	case mm.residual:
		params.output = addToResidual
	default:
		params.output = storeResult
	}
	params.splitTokens = int32(left.splitTokens)
	blocks, _ := mm.spread(v, tokens, splits)
	v.launch(ps, blocks, params)
	return left
}

func (mm *matmul) encodeMaps(ps *pass, v *gemmVariant) *gemmMaps {
	p := mm.plan
	maps := &gemmMaps{weights: ps.tensorMap(mm.boxes()), in: ps.tensorMap(inputBoxes(mm.in, p.maxRows(), v.tile/v.cluster))}
	if mm.logits {
		return maps
	}
	out := p.outputBoxes(mm.out, p.maxRows(), v.stagedTokens, mm.gated)
	maps.out = ps.tensorMap(out)
	if mm.mayLeavePartials() {
		out.Start, out.Rows = p.workspace.partials, p.workspace.partialBytes/mm.out.rowBytes
		maps.partials = ps.tensorMap(out)
	}
	return maps
}
