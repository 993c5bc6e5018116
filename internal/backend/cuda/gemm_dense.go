package cuda

import "github.com/aloft/aloft/internal/backend/cuda/cu"

// splitSumBytes bounds the split-K partials of a GEMM. More would not stay in L2.
const splitSumBytes = 32 << 20

func (pr *product) needGemms() {
	p := pr.plan
	tiles, e := []int{16, 32, 64}, ending{}
	if p.hopper {
		tiles, e = append(tiles, 128, 192, 256), pr.ending
	}
	for _, tile := range tiles {
		t := tiling{tile: tile, multiple: tile, cluster: 1, resident: 1}
		if p.hopper && tile >= 64 {
			t.cluster = 2
		}
		// Unpacking codes is bound by latency, which a second block's warps hide.
		if p.hopper && tile <= 64 && pr.hasGroups() {
			t.resident = 2
		}
		pr.gemms = append(pr.gemms, p.needGemm(pr.layout, e, t, constants{"GROUPED": false, "FOLLOWS_ROUTING": false}))
		if tile >= p.maxRows() {
			return
		}
	}
}

func (pr *product) launchGemm(ps *pass, first, tokens int, sums cu.Ptr) (left rawSums) {
	v, splits := pr.chooseGemm(tokens)
	params := pr.gemmParams(pr.in)
	params.out, params.firstToken, params.tokens, params.splits = sums, int32(first), int32(tokens), int32(splits)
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
		left = rawSums{sums, splits, roundUp(tokens, v.tile), pr.out.rowBytes / 2}
		params.ending, params.outMap = storeResult, v.maps.sums
	case pr.residual:
		params.ending = addToResidual
	default:
		params.ending = storeResult
	}
	params.splitTokens = int32(left.splitTokens)
	blocks, _ := pr.spread(v, tokens, splits)
	v.launch(ps, blocks, params)
	return left
}

func (pr *product) encodeMaps(ps *pass, v *gemmVariant) *gemmMaps {
	p := pr.plan
	maps := &gemmMaps{weights: ps.tensorMap(pr.boxes()), in: ps.tensorMap(inputBoxes(pr.in, p.maxRows(), v.tile/v.cluster))}
	if pr.logits {
		return maps
	}
	out := p.outputBoxes(pr.out, p.maxRows(), v.stagedTokens, pr.gated)
	maps.out = ps.tensorMap(out)
	if pr.mayLeaveSums() {
		out.Start, out.Rows = p.workspace.sums, p.workspace.sumBytes/pr.out.rowBytes
		maps.sums = ps.tensorMap(out)
	}
	return maps
}
