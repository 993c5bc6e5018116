package cpu

import "github.com/aloft/aloft/internal/backend/cpu/kernel"

const (
	// A product is cut so that the second-level cache holds a segment of one panel, the next such
	// segment, and a block of rows' inputs to them. Pieces for the first level cost more in calls than they save.
	segmentBytes = 64 << 10
	inputBytes   = 128 << 10
	blockRows    = 128
	blockColumns = 256
	// streamColumns takes the place of blockColumns for a single tile of rows, to keep streams long.
	streamColumns = 2048

	// claimBytes is the least weights worth a claim, and claimNumbers the least pointwise work.
	claimBytes   = 32 << 10
	claimNumbers = 16 << 10
)

// matmul multiplies rows of activations by a weight. It prepares the activations for the kernels
// in one job, and multiplies in another, whose items are the panels of each block of rows.
type matmul struct {
	m *machine
	w *weight
	// gated pairs each panel of the first part with that of the second.
	gated bool
	// finish is given each run of a row's outputs, with the bias added. If gated, second starts
	// with the matching run of the second part.
	finish func(out, sums, second []float32)

	panels                    int
	prepareTask, multiplyTask task

	// These describe the product that is running.
	in, out     value
	operands    []byte
	inputScales []float32 // of each row, with FormatFP8
	cut
}

// keepSums is the finish of a product without an activation.
func keepSums(out, sums, _ []float32) { copy(out, sums) }

// cut is the sizes of a product's pieces. Sums are float32 in registers as in memory, so it changes
// no bit of the result.
type cut struct {
	rows                    int
	blockRows, blockColumns int
	segment                 int // inputs
	segments                int
	weightStride            int // bytes of a panel's segment
	inStride                int // bytes of a row's segment
	wide                    kernel.Wide
}

func (w *weight) cut(rows int) cut {
	c := cut{rows: rows, blockRows: evenCut(rows, blockRows), blockColumns: streamColumns, segment: w.depth}
	if w.TileCount(rows) > 1 {
		c.blockColumns = blockColumns
		segments := max(ceilDiv(w.panelBytes, segmentBytes), ceilDiv(c.blockRows*w.InputBytes(w.depth, w.group), inputBytes))
		c.segment = roundUp(ceilDiv(w.depth, segments), kernel.MaxGroup)
	}
	c.segments, c.weightStride = ceilDiv(w.depth, c.segment), w.PanelBytes(c.segment, w.group)
	if rows <= len(w.Wide) {
		c.wide = w.Wide[rows-1]
	}
	// An odd number of cache lines spreads the rows over all cache sets.
	c.inStride = (ceilDiv(w.InputBytes(c.segment, w.group), cacheLine) | 1) * cacheLine
	return c
}

func (c *cut) sumStride() int { return c.blockColumns + kernel.Line }

func (c *cut) operandBytes() int { return c.segments * c.rows * c.inStride }

func (m *machine) newMatmul(w *weight, gated bool, finish func(out, sums, second []float32)) *matmul {
	x := &matmul{m: m, w: w, gated: gated, finish: finish}
	x.prepareTask, x.multiplyTask = x.prepare, x.multiply
	for _, p := range w.parts {
		x.panels += p.panels
	}
	if gated {
		x.panels /= 2
	}
	if w.emulatesFP8() {
		reserve(&m.scratchMemory, &x.inputScales, m.pass.capacity)
	}
	for rows := range m.pass.capacity {
		c := w.cut(rows + 1)
		m.operandSize = max(m.operandSize, c.operandBytes())
		m.workerFloats = max(m.workerFloats, w.depth, c.blockRows*c.sumStride())
	}
	return x
}

func (x *matmul) run(out, in value, rows int) {
	if rows == 0 {
		return
	}
	x.begin(out, in, rows, x.m.operand)
	x.m.pool.run(x.prepareTask, rows, atLeast(claimNumbers/x.w.cols))
	x.m.pool.run(x.multiplyTask, x.items(), x.share(1))
}

func (x *matmul) begin(out, in value, rows int, operands []byte) {
	x.out, x.in, x.cut, x.operands = out, in, x.w.cut(rows), operands
}

func (x *matmul) items() int { return ceilDiv(x.rows, x.blockRows) * x.panels }

// share is that of the items of a job with so many products like this one.
func (x *matmul) share(products int) share {
	claim := max(claimBytes/x.w.panelBytes/x.w.TileCount(x.blockRows), 1)
	if streams := x.wide.Panels; streams > 0 && products*x.panels >= 4*streams*x.m.pool.threads {
		claim = roundUp(claim, streams)
	}
	return atLeast(claim)
}

func (x *matmul) cost(rows int) (bytes, flops int) {
	if rows == 0 {
		return 0, 0
	}
	return x.w.bytes() + 4*rows*(x.in.width+x.out.width), 2 * rows * x.w.rows() * x.w.cols
}

// operand returns the prepared activations of a row's segment. They lie segment by segment.
func (x *matmul) operand(row, segment int) []byte {
	return x.operands[(segment*x.rows+row)*x.inStride:]
}

func (x *matmul) prepare(worker, from, to int) {
	w := x.w
	for row := from; row < to; row++ {
		in := x.in.row(row)
		if w.cols < w.depth || w.emulatesFP8() || w.order != nil {
			padded := x.m.workers[worker].floats[:w.depth]
			clear(padded[copy(padded, in):])
			w.order.AllGather(padded, in)
			in = padded
		}
		if w.emulatesFP8() {
			x.inputScales[row] = roundToFP8(in)
		}
		for segment := range x.segments {
			input := segment * x.segment
			x.m.Prepare(w.GEMM, x.operand(row, segment), in[input:min(input+x.segment, w.depth)], w.group)
		}
	}
}

func (x *matmul) multiply(worker, from, to int) {
	w, scratch := x.w, &x.m.workers[worker]
	most := x.blockColumns / w.Width
	if x.gated {
		most /= 2
	}
	for from < to {
		b := block{matmul: x, tile: &scratch.tile, sums: scratch.floats, row: from / x.panels * x.blockRows, panel: from % x.panels}
		for _, b.part = range w.parts {
			if b.panel < b.part.panels {
				break
			}
			b.panel -= b.part.panels
		}
		b.rows, b.panels = min(x.blockRows, x.rows-b.row), min(most, to-from, b.part.panels-b.panel)
		from += b.panels

		second := b
		if x.gated {
			second.part, second.sums = w.parts[1], b.sums[x.blockColumns/2:]
			second.compute(b.start())
		}
		b.compute(second.start() + uintptr(b.panels*w.panelBytes))
		for row := range b.rows {
			sums := b.sumsOf(row)
			x.finish(x.out.row(b.row + row)[b.part.first+b.panel*w.Width:][:len(sums)], sums, second.sumsOf(row))
		}
	}
}
