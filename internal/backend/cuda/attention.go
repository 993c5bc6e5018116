package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// attention is one layer's stage.
type attention struct {
	*attentionShape
	group    int
	rows     op.RowSet
	writesKV bool
	layer    layerParams

	writeKV            kernel[writeKVParams]
	prefill            kernel[prefillParams]
	decode             kernel[decodeParams]
	prefillSharedBytes int
}

type layerParams struct {
	q, k, v, out, cache, tables, angles, qGain, kGain, sinks, tokens cu.Ptr
	epsilon                                                          float32
	tableStride                                                      int32
	keyScale, valueScale, inverseKeyScale, inverseValueScale         float32
}

type writeKVParams struct {
	layer  layerParams
	tokens cu.Ptr
}

type prefillParams struct {
	layer          layerParams
	queryTiles     cu.Ptr
	queryTileCount int32
}

type decodeParams struct {
	layer                          layerParams
	partitions, partials, finished cu.Ptr
	freshKV                        int32
}

const writeKVThreads = 128

func (p *plan) emitAttention(o *op.Attention) {
	c := p.caches[o.Group]
	rows, shape := o.Q.Rows, &c.attention
	if rows == op.ScoredTokens {
		shape = &c.scoredAttention
	}
	if *shape == nil {
		*shape = p.newAttentionShape(c, o.Heads)
	}
	var k, v buffer
	q := p.view(o.Q)
	if o.WritesKV() {
		k, v = p.view(o.K), p.view(o.V)
	}
	a := &attention{attentionShape: *shape, group: o.Group, rows: rows, writesKV: o.WritesKV(), layer: layerParams{
		q: q.start, k: k.start, v: v.start, sinks: p.vector(o.Sinks), out: p.buffers[o.Out].start,
		cache: c.layer(o.Layer), tables: c.tables, tableStride: int32(c.tableStride),
	}}
	a.layer.keyScale, a.layer.valueScale = o.CacheScales(p.config.KVDType)
	a.layer.inverseKeyScale, a.layer.inverseValueScale = 1/a.layer.keyScale, 1/a.layer.valueScale
	shared := constants{
		"HEADS": o.Heads, "KV_HEADS": c.KVHeads, "HEAD_DIM": c.HeadDim, "DIM": c.dim, "WINDOW": c.Window,
		"BLOCK_SIZE": p.config.BlockSize, "KV_FP8": p.config.KVDType == op.FP8, "SCALE": o.Scale, "SOFT_CAP": o.SoftCap,
		"HEAD_NORM": o.HeadNorm != nil, "ROPE_PAIRS": 0, "ROPE_INTERLEAVED": false, "SINKS": o.Sinks != nil,
		"VALUE_NORM": o.HeadNorm != nil && o.HeadNorm.Values, "WRITES_KV": o.WritesKV(),
		"Q_STRIDE": q.rowBytes / 2, "K_STRIDE": k.rowBytes / 2, "V_STRIDE": v.rowBytes / 2,
	}
	a.layer.tokens, shared["GROWTH_BETA"], shared["GROWTH_PERIOD"] = p.lists.tokensOf(rows), o.QueryGrowth.Beta, max(o.QueryGrowth.Period, 1)
	if norm := o.HeadNorm; norm != nil {
		a.layer.qGain, a.layer.kGain, a.layer.epsilon = p.vector(norm.QGain), p.vector(norm.KGain), norm.Epsilon
	}
	if o.Rope != nil {
		a.layer.angles = p.anglesOf(o.Rope, rows)
		shared["ROPE_PAIRS"], shared["ROPE_INTERLEAVED"] = len(o.Rope.Frequencies), o.Rope.Interleaved
	}
	if a.writesKV {
		a.writeKV = need[writeKVParams](p, kernelSpec{file: "write_kv.cu", entry: "write_kv", twins: twin[token]("Token")},
			shared.with(constants{"THREADS": writeKVThreads}))
	}
	a.decode = need[decodeParams](p,
		kernelSpec{file: "decode_attention.cu", entry: "decode_attention", twins: twin[partition]("Partition"),
			sharedBytes: a.residentWarps() * a.ringBytes()},
		shared.with(constants{"MAX_THREADS": 32 * a.residentWarps(), "TILE": a.tile(), "SLOTS": decodeSlots}))
	a.needPrefill(p, shared)
	p.stages = append(p.stages, a)
}

func (a *attention) needPrefill(p *plan, shared constants) {
	// A tile's scores and the sums must fit in a thread's registers together.
	dim, tile := a.cache.dim, 64*128/max(a.cache.dim, 128)
	spec := kernelSpec{file: "prefill_attention.cu", entry: "prefill_attention", twins: twin[queryTile]("QueryTile")}
	if p.hopper {
		tile *= 2
		values := p.config.DType
		if p.config.KVDType == op.FP8 {
			values = op.F16
		}
		spec.prelude = wgmma{name: "wgmma_scores", n: tile, dtype: p.config.KVDType}.source() +
			wgmma{name: "wgmma_values", n: min(dim, warpgroupDim), dtype: values, aInRegisters: true, transposeB: true}.source()
	}
	const mostSlots = 8
	queries := queriesInTile(dim)
	fixedBytes, slotBytes := 2*queries*dim+16*mostSlots+4*queries, 2*tile*dim
	slots := min((p.sharedBytes-fixedBytes)/slotBytes, mostSlots)
	a.prefillSharedBytes = fixedBytes + slots*slotBytes
	spec.sharedBytes = a.prefillSharedBytes
	a.prefill = need[prefillParams](p, spec, shared.with(constants{"TILE": tile, "SLOTS": slots}))
}

func (a *attention) launch(ps *pass) {
	work, freshKV := &ps.attention[a.group], false
	if a.rows == op.ScoredTokens {
		work, freshKV = &ps.scoredAttention[a.group], work.prefill.tokens > 0
	}
	if queryTiles := len(work.queryTiles); queryTiles > 0 {
		if a.writesKV {
			grid := cu.Grid{X: ps.rows[op.AllTokens], Threads: writeKVThreads}
			a.writeKV.launch(ps.stream, grid, writeKVParams{a.layer, a.plan.lists.tokens})
			ps.account("write kv", work.prefill.tokens*(a.positionBytes()+4*a.cache.KVHeads*a.cache.HeadDim), 0)
		}
		blocks := min(queryTiles*a.cache.KVHeads, a.plan.multiprocessors)
		grid := cu.Grid{X: blocks, Threads: pipelineThreads, SharedBytes: a.prefillSharedBytes}
		a.prefill.launch(ps.stream, grid, prefillParams{a.layer, a.queryTiles, int32(queryTiles)})
		a.account(ps, "prefill attention", work.prefill)
	}
	if partitions := len(work.partitions); partitions > 0 {
		grid := cu.Grid{X: a.blocksInPartition(), Y: partitions, Threads: 32 * work.warps, SharedBytes: work.warps * a.ringBytes()}
		a.decode.launch(ps.stream, grid, decodeParams{a.layer, a.partitions, a.partials, a.finished, flag(freshKV)})
		a.account(ps, "decode attention", work.decode)
	}
}

// positionBytes is the size of one position's keys and values.
func (a *attention) positionBytes() int { return a.cache.blockBytes / a.plan.config.BlockSize }

func (a *attention) account(ps *pass, name string, size workSize) {
	width := a.heads * a.cache.HeadDim
	ps.account(name, size.positions*a.positionBytes()+size.tokens*4*width, 4*size.pairs*width)
}
