package cpu

import (
	"github.com/aloft/aloft/internal/backend/cpu/kernel"
)

// A product is cut so that a segment of one panel stays in the first-level cache while a block of
// rows goes past it, and that block's segment stays in the second level for the next panels.
const (
	segmentBytes = 16 << 10
	blockRows    = 128
	blockColumns = 256
	sumStride    = blockColumns + kernel.Line

	// streamAhead is how far ahead of a single tile of rows the weights are prefetched.
	streamAhead = 1 << 10
	// claimBytes is the least weights worth a claim, and claimNumbers the least pointwise work.
	claimBytes   = 32 << 10
	claimNumbers = 16 << 10
)

// matmul multiplies rows of activations by a weight. Its jobs' items are panels in a block of rows.
type matmul struct {
	m *machine
	w *weight
	// gated pairs each panel of the first part with that of the second.
	gated bool
	// finish is given each run of a row's outputs, with the bias added, and the matching run of
	// the second part if gated.
	finish func(out, sums, second []float32)

	panels                  int
	prepareTask, outputTask task

	// These describe the product that is running.
	in, out     value
	rows        int
	segment     int // inputs
	inStride    int // bytes
	block       int // rows
	inputScales []float32
}

func (m *machine) newMatmul(w *weight, gated bool, finish func(out, sums, second []float32)) *matmul {
	x := &matmul{m: m, w: w, gated: gated, finish: finish}
	x.prepareTask, x.outputTask = x.prepare, x.multiplyBlocks
	for _, p := range w.parts {
		x.panels += p.panels
	}
	if gated {
		x.panels /= 2
	}
	if w.emulatesFP8() {
		reserve(&m.scratchMemory, &x.inputScales, m.pass.capacity)
	}
	for _, rows := range []int{len(w.Heights), m.pass.capacity} {
		x.cut(rows)
		m.operandSize = max(m.operandSize, ceilDiv(w.depth, x.segment)*rows*x.inStride)
	}
	m.workerFloats = max(m.workerFloats, w.depth, min(blockRows, m.pass.capacity)*sumStride)
	return x
}

// cut chooses the sizes of blocks and segments. Sums are float32 in registers as in memory, so the
// choice changes no bit.
func (x *matmul) cut(rows int) {
	w := x.w
	x.rows, x.block, x.segment = rows, evenCut(rows, blockRows), w.depth
	if w.TileCount(rows) > 1 {
		x.segment = roundUp(ceilDiv(w.depth, ceilDiv(w.panelBytes, segmentBytes)), kernel.MaxGroup)
	}
	// An odd number of cache lines spreads the rows over all cache sets.
	x.inStride = (ceilDiv(w.InputBytes(x.segment, w.group), cacheLine) | 1) * cacheLine
}

func (x *matmul) run(out, in value, rows int) {
	if rows == 0 {
		return
	}
	x.out, x.in = out, in
	x.cut(rows)
	x.m.pool.run(x.prepareTask, rows, atLeast(claimNumbers/x.w.cols))
	claim := claimBytes / x.w.panelBytes / x.w.TileCount(x.block)
	x.m.pool.run(x.outputTask, ceilDiv(rows, x.block)*x.panels, atLeast(claim))
}

func (x *matmul) cost(rows int) (bytes, flops int) {
	if rows == 0 {
		return 0, 0
	}
	return x.w.bytes() + 4*rows*(x.in.width+x.out.width), 2 * rows * x.w.rows() * x.w.cols
}

// operand returns the prepared activations of a row from an input on. They lie segment by segment.
func (x *matmul) operand(row, input int) []byte {
	return x.m.operand[(input/x.segment*x.rows+row)*x.inStride:]
}

func (x *matmul) prepare(worker, from, to int) {
	w := x.w
	for row := from; row < to; row++ {
		in := x.in.row(row)
		if w.cols < w.depth || w.emulatesFP8() {
			padded := x.m.workers[worker].floats[:w.depth]
			clear(padded[copy(padded, in):])
			in = padded
		}
		if w.emulatesFP8() {
			x.inputScales[row] = roundToFP8(in)
		}
		for input := 0; input < w.depth; input += x.segment {
			x.m.Prepare(w.Product, x.operand(row, input), in[input:min(input+x.segment, w.depth)], w.group)
		}
	}
}

// block is the rows and panels whose sums a worker holds.
type block struct {
	row, rows     int
	panel, panels int
}

func (x *matmul) multiplyBlocks(worker, from, to int) {
	w, scratch := x.w, &x.m.workers[worker]
	most := blockColumns / w.Width
	if x.gated {
		most /= 2
	}
	for from < to {
		b := block{row: from / x.panels * x.block, panel: from % x.panels}
		index := 0
		for ; b.panel >= w.parts[index].panels; index++ {
			b.panel -= w.parts[index].panels
		}
		p := w.parts[index]
		b.rows, b.panels = min(x.block, x.rows-b.row), min(evenCut(to-from, most), p.panels-b.panel)
		from += b.panels

		sums, second := scratch.floats, scratch.floats[blockColumns/2:]
		next := kernel.Address(w.panel(p, b.panel)) + uintptr(b.panels*w.panelBytes)
		if x.gated {
			x.multiply(&scratch.tile, second, w.parts[1], b, kernel.Address(w.panel(p, b.panel)))
			next = kernel.Address(w.panel(w.parts[1], b.panel)) + uintptr(b.panels*w.panelBytes)
		}
		x.multiply(&scratch.tile, sums, p, b, next)

		column, columns := x.columns(p, b)
		for row := range b.rows {
			out := x.out.row(b.row + row)[p.first+column:][:columns]
			x.finish(out, sums[row*sumStride:][:columns], second[row*sumStride:][:min(columns, blockColumns/2)])
		}
	}
}

// columns returns the outputs of a part that a block has, without the padding.
func (x *matmul) columns(p *part, b block) (first, count int) {
	first = b.panel * x.w.Width
	return first, min(b.panels*x.w.Width, p.source.Rows-first)
}

// multiply sets sums to a block of the product. While the kernels work on one segment of a panel,
// they prefetch the one that follows, at an even pace; after the last comes next.
func (x *matmul) multiply(t *kernel.Tile, sums []float32, p *part, b block, next uintptr) {
	w := x.w
	for row := range b.rows {
		clear(sums[row*sumStride:][:b.panels*w.Width])
	}
	tiles := w.TileCount(b.rows)
	step := ceilDiv(w.panelBytes*kernel.Unroll, w.depth*tiles)
	panels := p.packed[b.panel*w.panelBytes:]
	for input := 0; input < w.depth; input += x.segment {
		depth := min(x.segment, w.depth-input)
		in, offset, size := x.operand(b.row, input), w.PanelBytes(input, w.group), w.PanelBytes(depth, w.group)
		for panel := range b.panels {
			weights := panels[panel*w.panelBytes+offset:][:size]
			prefetch := next
			switch {
			case tiles == 1:
				prefetch = kernel.Address(weights) + streamAhead
			case panel+1 < b.panels:
				prefetch = kernel.Address(weights) + uintptr(w.panelBytes)
			case input+depth < w.depth:
				prefetch = kernel.Address(panels[offset+size:])
			}
			*t = kernel.Tile{
				In: in, InStride: x.inStride,
				Weights: weights, Depth: depth, Group: w.group,
				Sums: sums[panel*w.Width:], SumStride: sumStride,
				Prefetch: prefetch, PrefetchStep: step,
			}
			w.Multiply(t, b.rows)
		}
	}

	column, columns := x.columns(p, b)
	for row := range b.rows {
		sums := sums[row*sumStride:][:columns]
		if w.emulatesFP8() {
			x.m.Mul(sums, sums, p.rowScales[column:])
			x.m.Affine(sums, sums, x.inputScales[b.row+row], 0)
		}
		if p.bias != nil {
			x.m.Add(sums, sums, p.bias.numbers[column:])
		}
	}
}
