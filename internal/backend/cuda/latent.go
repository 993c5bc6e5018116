package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// latentAttention is the stage of one layer of multi-head latent attention (MLA). Long rows expand their context into
// each head's keys and values. The others absorb the up-projections, and attend to the cache itself.
type latentAttention struct {
	*latentWork
	layer        latentLayerParams
	norm         normParams
	keys, values *matrix

	write                                     kernel[latentWriteParams]
	absorb, project, expandKeys, expandValues latentGemm
	decode, merge                             kernel[latentDecodeParams]
	prefill                                   kernel[latentPrefillParams]
}

type latentLayerParams struct {
	q, kv, out, cache, tables, angles cu.Ptr
	tableStride                       int32
}

type latentWriteParams struct {
	layer  latentLayerParams
	tokens cu.Ptr
	norm   normParams
}

// latentRound is the heads, and the context tiles of each, whose keys and values are expanded at one time.
type latentRound struct{ contextTiles, firstHead, heads int32 }

type latentGemmParams struct {
	layer                              latentLayerParams
	weights, scratch, tokens, contexts cu.Ptr
	count                              int32
	latentRound
	weightRows, panelBytes int32
}

type latentDecodeParams struct {
	layer                                          latentLayerParams
	absorbed, tokens, partitions, splits, partials cu.Ptr
}

type latentPrefillParams struct {
	layer                latentLayerParams
	expanded, queryTiles cu.Ptr
	queryTileCount       int32
	latentRound
}

// latentGemm is kernels/latent_gemm.cu for one of its products.
type latentGemm struct {
	kernel                         kernel[latentGemmParams]
	rows, columnTiles, sharedBytes int
}

// latentProduct is the twin of Product in that file.
type latentProduct int

const (
	absorbQueries latentProduct = iota
	projectSums
	expandKeys
	expandValues
)

func checkLatent(o *op.LatentAttention, shape op.LatentShape) error {
	const maxRank, maxKeyDim, maxValueDim = 512, 192, 256
	for _, size := range []struct {
		what        string
		value, most int
	}{
		{"latent", shape.Rank, maxRank}, {"rotated key", shape.RopeDim, panelCols},
		{"unrotated key", o.KeyDim(), maxKeyDim}, {"value", o.ValueDim(), maxValueDim},
	} {
		if size.value > size.most || size.value%8 != 0 {
			return fmt.Errorf("the %s of latent attention has %d numbers, and a GPU takes multiples of 8 up to %d", size.what, size.value, size.most)
		}
	}
	return checkViews(o.Q, o.KV)
}

func (p *plan) emitLatentAttention(o *op.LatentAttention) {
	c := p.caches[o.Group]
	if c.latent == nil {
		c.latent = p.newLatentWork(o, c.Latent)
	}
	var keys, values []*op.Weight
	for _, h := range o.Heads {
		keys, values = append(keys, h.Key), append(values, h.Value)
	}
	q, kv := p.view(o.Q), p.view(o.KV)
	a := &latentAttention{
		latentWork: c.latent, keys: p.stack(keys, false), values: p.stack(values, false), norm: normParams{gain: p.vector(o.Gain), epsilon: o.Epsilon},
		layer: latentLayerParams{q.start, kv.start, p.buffers[o.Out].start, c.layer(o.Layer), c.tables, p.anglesOf(o.Rope, op.AllTokens), int32(c.tableStride)},
	}
	shared := constants{
		"HEADS": a.heads, "KEY_DIM": a.keyDim, "VALUE_DIM": a.valueDim, "RANK": a.Rank, "ROPE_PAIRS": len(o.Rope.Frequencies),
		"ROPE_INTERLEAVED": o.Rope.Interleaved, "BLOCK_SIZE": p.config.BlockSize, "SCALE": o.Scale,
		"Q_STRIDE": q.rowBytes / 2, "KV_STRIDE": kv.rowBytes / 2,
	}
	a.write = need[latentWriteParams](p, kernelSpec{file: "latent_write.cu", entry: "latent_write", twins: twin[latentToken]("LatentToken")}, shared)
	a.needAbsorbed(shared)
	if !p.config.Deterministic {
		a.needExpanded(shared)
	}
	p.stages = append(p.stages, a)
}

func (a *latentAttention) needAbsorbed(shared constants) {
	a.absorb = a.needGemm(shared, absorbQueries, a.keyDim, a.paddedRank())
	a.project = a.needGemm(shared, projectSums, a.Rank, a.valueDim)
	own := shared.with(constants{"QUERIES": a.queriesInBlock(), "SLOTS": a.decodeSlots()})
	spec := kernelSpec{file: "latent_decode.cu", entry: "latent_merge", twins: twin[latentPartition]("LatentPartition") + twin[latentSplit]("LatentSplit")}
	a.merge = need[latentDecodeParams](a.plan, spec, own)
	spec.entry, spec.sharedBytes = "latent_decode", a.decodeSharedBytes()
	a.decode = need[latentDecodeParams](a.plan, spec, own)
}

func (a *latentAttention) needExpanded(shared constants) {
	p, columns := a.plan, roundUp(a.valueDim, panelCols)
	a.expandKeys = a.needGemm(shared, expandKeys, a.Rank, a.keyDim)
	a.expandValues = a.needGemm(shared, expandValues, a.Rank, a.valueDim)
	tile, sharedBytes := a.prefillTile()
	spec := kernelSpec{file: "latent_prefill.cu", entry: "latent_prefill", twins: twin[latentQueryTile]("LatentQueryTile"), sharedBytes: sharedBytes}
	if p.hopper {
		spec.prelude = wgmma{name: "wgmma_scores", n: tile, dtype: p.config.DType}.source() +
			wgmma{name: "wgmma_values", n: columns, dtype: p.config.DType, aInRegisters: true, transposeB: true}.source()
	}
	a.prefill = need[latentPrefillParams](p, spec, shared.with(constants{"TILE": tile}))
}

// needGemm gives the products of absorbed queries narrow tiles, so that one token's weights stream through many blocks.
func (a *latentAttention) needGemm(shared constants, product latentProduct, depth, outputs int) latentGemm {
	const ringBytes = 96 << 10 // so that two blocks share a multiprocessor of Hopper
	p, rows, cols := a.plan, 64, 32
	if product >= expandKeys {
		rows, cols = contextTile, 128
	}
	slotBytes := (rows + cols) * 2 * panelCols
	slots := min(ringBytes/slotBytes, ceilDiv(depth, panelCols))
	spec := kernelSpec{file: "latent_gemm.cu", entry: "latent_gemm", twins: twin[latentContext]("Context"), sharedBytes: slots * slotBytes}
	if p.hopper {
		spec.prelude = wgmma{name: "wgmma_tile", n: cols, dtype: p.config.DType, transposeB: product == expandKeys}.source()
	}
	tile, _ := a.prefillTile()
	own := constants{"PRODUCT": product, "ROWS": rows, "COLS": cols, "SLOTS": slots, "PREFILL_TILE": tile}
	return latentGemm{need[latentGemmParams](p, spec, shared.with(layout{}.constants()).with(own)), rows, ceilDiv(outputs, cols), spec.sharedBytes}
}

func (g latentGemm) launch(ps *pass, m *matrix, rowTiles int, params latentGemmParams) {
	params.weights, params.weightRows, params.panelBytes = m.start, int32(m.rows), int32(m.panelBytes())
	g.kernel.launch(ps.stream, cu.Grid{X: rowTiles * int(params.heads) * g.columnTiles, Threads: 2 * g.rows, SharedBytes: g.sharedBytes}, params)
}

func (a *latentAttention) launch(ps *pass) {
	if len(a.tokens.items) == 0 {
		return
	}
	a.write.launch(ps.stream, cu.Grid{X: len(a.tokens.items), Threads: 32}, latentWriteParams{a.layer, a.tokens.start, a.norm})
	ps.account("write latent", 4*len(a.tokens.items)*a.Width(), 0)
	for _, batch := range a.batches {
		a.launchExpanded(ps, batch)
	}
	if len(a.absorbed.items) > 0 {
		a.launchAbsorbed(ps)
	}
}

func (a *latentAttention) launchExpanded(ps *pass, b latentBatch) {
	_, sharedBytes := a.prefillTile()
	each := ceilDiv(a.heads, a.rounds(b.contextTiles))
	for first := 0; first < a.heads; first += each {
		heads := min(each, a.heads-first)
		round := latentRound{int32(b.contextTiles), int32(first), int32(heads)}
		params := latentGemmParams{layer: a.layer, scratch: a.scratch, contexts: a.contexts.at(b.firstContext), count: int32(b.contexts), latentRound: round}
		a.expandKeys.launch(ps, a.keys, b.contextTiles, params)
		a.expandValues.launch(ps, a.values, b.contextTiles, params)
		ps.account("expand latents", b.positions*(2*a.Width()+heads*a.expandedBytes()), 2*b.positions*heads*a.Rank*(a.keyDim+a.valueDim))

		grid := cu.Grid{X: min(b.queryTiles*heads, a.plan.multiprocessors), Threads: pipelineThreads, SharedBytes: sharedBytes}
		a.prefill.launch(ps.stream, grid, latentPrefillParams{a.layer, a.scratch, a.queryTiles.at(b.firstQueryTile), int32(b.queryTiles), round})
		ps.account("latent prefill attention", (b.positions+b.tokens)*heads*a.expandedBytes(), 2*b.pairs*heads*(a.keyDim+a.RopeDim+a.valueDim))
	}
}

func (a *latentAttention) launchAbsorbed(ps *pass) {
	tokens := len(a.absorbed.items)
	multiply := func(name string, g latentGemm, m *matrix, dim int) {
		params := latentGemmParams{layer: a.layer, scratch: a.scratch, tokens: a.absorbed.start, count: int32(tokens)}
		params.heads = int32(a.heads)
		g.launch(ps, m, ceilDiv(tokens, g.rows), params)
		ps.account(name, 2*a.heads*(a.Rank*dim+tokens*(a.Rank+dim)), 2*tokens*a.heads*a.Rank*dim)
	}
	multiply("absorb queries", a.absorb, a.keys, a.keyDim)
	params := latentDecodeParams{a.layer, a.scratch, a.absorbed.start, a.partitions.start, a.splits.start, a.partials}
	a.decode.launch(ps.stream, cu.Grid{X: len(a.partitions.items), Threads: 8 * a.queriesInBlock(), SharedBytes: a.decodeSharedBytes()}, params)
	if splits := len(a.splits.items); splits > 0 {
		a.merge.launch(ps.stream, cu.Grid{X: a.queriesInBlock(), Y: splits, Threads: a.paddedRank()}, params)
	}
	size := a.absorbedSize
	ps.account("latent decode attention", 2*size.positions*a.Width()+4*size.tokens*a.heads*a.Rank, 2*size.pairs*a.heads*(a.Width()+a.Rank))
	multiply("project latents", a.project, a.values, a.valueDim)
}
