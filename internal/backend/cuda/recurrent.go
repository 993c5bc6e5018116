package cuda

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// The stages of a recurrent layer. kernels/recurrent.cuh describes its state.

type stateParams struct {
	blocks, tables cu.Ptr
	blockFloats    int32
}

type viewParams struct {
	start  cu.Ptr
	stride int32
}

// stateParams locates an op's part of its layer's blocks, which starts at a number of floats.
func (p *plan) stateParams(at op.State, first int) stateParams {
	c := p.caches[at.Group]
	return stateParams{c.layer(at.Layer).Add(4 * first), c.tables, int32(c.blockBytes / 4)}
}

func (p *plan) viewParams(v *op.Value) viewParams {
	if v == nil {
		return viewParams{}
	}
	view := p.view(v)
	return viewParams{view.start, int32(view.rowBytes / 2)}
}

const convThreads = 128

type conv struct {
	*op.Conv
	kernel kernel[convParams]
	params convParams
}

type convParams struct {
	chunks            cu.Ptr
	state             stateParams
	in                viewParams
	out, kernel, bias cu.Ptr
}

func (p *plan) emitConv(o *op.Conv) {
	spec := kernelSpec{file: "conv.cu", entry: "conv", twins: twin[rowChunk]("Chunk")}
	p.stages = append(p.stages, &conv{
		o, need[convParams](p, spec, constants{"WIDTH": o.In.Width, "TAPS": o.Taps(), "THREADS": convThreads}),
		convParams{p.chunkLists().chunks, p.stateParams(o.State, 0), p.viewParams(o.In), p.buffers[o.Out].start, p.vector(o.Kernel), p.vector(o.Bias)},
	})
}

func (c *conv) launch(ps *pass) {
	if work := &ps.recurrent; len(work.chunks) > 0 {
		c.kernel.launch(ps.stream, cu.Grid{X: len(work.chunks), Y: ceilDiv(c.In.Width, 8*convThreads), Threads: convThreads}, c.params)
		rows := work.shortRows + len(work.firstChunks)
		ps.account("conv", c.In.Width*(4*ps.rows[op.AllTokens]+8*rows*(c.Taps()-1)), 0)
	}
}

// The twins of these are in kernels/decode_recurrence.cu and kernels/prefill_recurrence.cu.
const (
	decodeRecurrenceThreads = 256
	chunkWarps              = 4
	// blockValues is how many columns of v a block takes, in either kernel.
	blockValues  = 64
	factorsBytes = 2*2*chunkTokens*chunkTokens + 4*4*chunkTokens
	maxKeyDim    = 256
)

type recurrence struct {
	*op.Recurrence
	plan         *plan
	params       recurrenceParams
	decode       kernel[decodeRecurrenceParams]
	factor, scan kernel[prefillRecurrenceParams]
	sharedBytes  int // of scan
}

type recurrenceParams struct {
	state                     stateParams
	q, k, v, step, beta       viewParams
	out, stepBias, rate, skip cu.Ptr
}

type decodeRecurrenceParams struct {
	chunks cu.Ptr
	r      recurrenceParams
}

type prefillRecurrenceParams struct {
	chunks, firstChunks, factors cu.Ptr
	r                            recurrenceParams
}

func (p *plan) recurrenceParams(o *op.Recurrence) recurrenceParams {
	return recurrenceParams{
		p.stateParams(o.State, p.caches[o.Group].Recurrent.Conv),
		p.viewParams(o.Q), p.viewParams(o.K), p.viewParams(o.V), p.viewParams(o.Step), p.viewParams(o.Beta),
		p.buffers[o.Out].start, p.vector(o.StepBias), p.vector(o.Rate), p.vector(o.Skip),
	}
}

func recurrenceShape(o *op.Recurrence) constants {
	return constants{"DELTA": o.Beta != nil, "HEADS": o.Heads(), "KEY_HEADS": o.KeyHeads, "KEY_DIM": o.KeyDim(), "VALUE_DIM": o.ValueDim()}
}

func (p *plan) emitRecurrence(o *op.Recurrence) {
	if o.Selective() {
		p.emitSelectiveScan(o)
		return
	}
	r, shape := &recurrence{Recurrence: o, plan: p, params: p.recurrenceParams(o)}, recurrenceShape(o)
	r.decode = need[decodeRecurrenceParams](p, kernelSpec{file: "decode_recurrence.cu", entry: "decode_recurrence"},
		shape.with(constants{"THREADS": decodeRecurrenceThreads}))

	if !p.config.Deterministic {
		tileBytes := func(columns int) int { return chunkTokens * (2*columns + 16) }
		slotBytes := 2*tileBytes(roundUp(o.KeyDim(), 16)) + tileBytes(blockValues) + 2*tileBytes(chunkTokens) + 4*4*chunkTokens
		slots := min(p.sharedBytes/slotBytes, 3)
		shape, r.sharedBytes = shape.with(constants{"SLOTS": slots, "HOST_SLOT_BYTES": slotBytes, "HOST_FACTORS_BYTES": factorsBytes}), slots*slotBytes
		r.factor = need[prefillRecurrenceParams](p, kernelSpec{file: "prefill_recurrence.cu", entry: "factor_chunks"}, shape)
		r.scan = need[prefillRecurrenceParams](p, kernelSpec{file: "prefill_recurrence.cu", entry: "scan_chunks", sharedBytes: r.sharedBytes}, shape)
		p.workspace.factorBytes = max(p.workspace.factorBytes, p.mostLongChunks()*o.Heads()*factorsBytes)
	}
	p.stages = append(p.stages, r)
}

func (r *recurrence) launch(ps *pass) {
	work, lists := &ps.recurrent, r.plan.chunkLists()
	numbers := r.KeyDim() * r.V.Width
	account := func(name string, rows, tokens int) {
		ps.account(name, 8*rows*numbers+4*tokens*(r.K.Width+r.V.Width), 6*tokens*numbers)
	}
	if rows := len(work.firstChunks); rows > 0 {
		params := prefillRecurrenceParams{lists.chunks.Add(work.shortRows * int(unsafe.Sizeof(rowChunk{}))), lists.firstChunks, r.plan.workspace.factors, r.params}
		r.factor.launch(ps.stream, cu.Grid{X: len(work.chunks) - work.shortRows, Y: ceilDiv(r.Heads(), chunkWarps), Threads: 32 * chunkWarps}, params)
		ps.account("factor chunks", 0, 0)
		r.scan.launch(ps.stream, cu.Grid{X: r.Heads() * ceilDiv(r.ValueDim(), blockValues), Y: rows, Threads: 32 * chunkWarps, SharedBytes: r.sharedBytes}, params)
		account("prefill recurrence", rows, work.longTokens)
	}
	if work.shortRows > 0 {
		grid := cu.Grid{X: ceilDiv(r.V.Width, blockValues), Y: work.shortRows, Threads: decodeRecurrenceThreads}
		r.decode.launch(ps.stream, grid, decodeRecurrenceParams{lists.chunks, r.params})
		account("decode recurrence", work.shortRows, ps.rows[op.AllTokens]-work.longTokens)
	}
}

func checkRecurrence(o *op.Recurrence) error {
	if o.Selective() {
		return checkSelectiveScan(o)
	}
	if o.KeyDim()%8 != 0 || o.KeyDim() > maxKeyDim || o.ValueDim()%8 != 0 {
		return fmt.Errorf("a recurrent layer has a state of %d x %d for each head, and a GPU needs multiples of 8, the first up to %d",
			o.KeyDim(), o.ValueDim(), maxKeyDim)
	}
	return checkViews(o.Q, o.K, o.V)
}

const gatedNormThreads = 256

type gatedNorm struct {
	*op.GatedNorm
	lanes  int // for a group
	kernel kernel[gatedNormParams]
	params gatedNormParams
}

type gatedNormParams struct {
	in        cu.Ptr
	gate      viewParams
	out, gain cu.Ptr
	epsilon   float32
	groups    int32
}

func (p *plan) emitGatedNorm(o *op.GatedNorm) {
	lanes := min(1<<bits.Len(uint(o.GroupSize/8-1)), 32)
	k := need[gatedNormParams](p, kernelSpec{file: "gated_norm.cu", entry: "gated_norm"},
		constants{"WIDTH": o.In.Width, "GROUP_SIZE": o.GroupSize, "GATE_FIRST": o.GateFirst, "GROUP_LANES": lanes, "THREADS": gatedNormThreads})
	p.stages = append(p.stages, &gatedNorm{o, lanes, k, gatedNormParams{
		in: p.buffers[o.In].start, gate: p.viewParams(o.Gate), out: p.buffers[o.Out].start, gain: p.vector(o.Gain), epsilon: o.Epsilon,
	}})
}

func (n *gatedNorm) launch(ps *pass) {
	if numbers := ps.rows[n.In.Rows] * n.In.Width; numbers > 0 {
		params, groups := n.params, numbers/n.GroupSize
		params.groups = int32(groups)
		n.kernel.launch(ps.stream, cu.Grid{X: ceilDiv(groups*n.lanes, gatedNormThreads), Threads: gatedNormThreads}, params)
		ps.account("gated norm", 6*numbers, 0)
	}
}
