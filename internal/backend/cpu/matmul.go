package cpu

import "github.com/aloft/aloft/internal/backend/cpu/kernel"

const (
	// A matmul is tiled so that the L2 cache holds one segment (a range of K) of a weight panel, the next
	// such segment, and the matching activations of a block of rows. Tiles that fit L1 cost more in calls
	// than they save.
	segmentBytes = 64 << 10
	inputBytes   = 128 << 10
	blockRows    = 128
	blockColumns = 256
	// streamColumns replaces blockColumns when the rows fit one tile, to keep sequential reads long.
	streamColumns = 2048

	// A worker claims at least claimBytes of weights at a time, or claimNumbers elements of pointwise work.
	claimBytes   = 32 << 10
	claimNumbers = 16 << 10
)

// matmul multiplies rows of activations by a weight, in two jobs of the pool. The first converts the
// activations to the kernels' format. The second multiplies, with an item for each panel and block of rows.
type matmul struct {
	m *machine
	w *weight
	// gated pairs each panel of the first part with that of the second.
	gated bool
	// epilogue is called for each range of a row's outputs, with the bias added. If gated, second starts
	// with the matching range of the second part.
	epilogue func(out, sums, second []float32)

	panels                    int
	prepareTask, multiplyTask task

	// These describe the call of run that is in progress.
	in, out     value
	operands    []byte
	inputScales []float32 // of each row, with FormatFP8
	tiling
}

// copyEpilogue is the epilogue of a matmul that has no activation function.
func copyEpilogue(out, sums, _ []float32) { copy(out, sums) }

// tiling is the tile sizes of a matmul. Accumulators are float32 both in registers and in memory, so the
// tiling changes no bit of the result.
type tiling struct {
	rows                    int
	blockRows, blockColumns int
	segment                 int // the length of a segment, in inputs
	segments                int
	weightStride            int // bytes of a panel's segment
	inStride                int // bytes of a row's segment
	wide                    kernel.Wide
}

func (w *weight) tiling(rows int) tiling {
	c := tiling{rows: rows, blockRows: evenCut(rows, blockRows), blockColumns: streamColumns, segment: w.depth}
	if w.TileCount(rows) > 1 {
		c.blockColumns = blockColumns
		segments := max(ceilDiv(w.panelBytes, segmentBytes), ceilDiv(c.blockRows*w.InputBytes(w.depth, w.group), inputBytes))
		c.segment = roundUp(ceilDiv(w.depth, segments), max(kernel.MaxGroup, w.group))
	}
	c.segments, c.weightStride = ceilDiv(w.depth, c.segment), w.PanelBytes(c.segment, w.group)
	if rows <= len(w.Wide) {
		c.wide = w.Wide[rows-1]
	}
	// An odd number of cache lines spreads the rows over all cache sets.
	c.inStride = (ceilDiv(w.InputBytes(c.segment, w.group), cacheLine) | 1) * cacheLine
	return c
}

func (c *tiling) sumStride() int { return c.blockColumns + kernel.Line }

func (c *tiling) operandBytes() int { return c.segments * c.rows * c.inStride }

func (m *machine) newMatmul(w *weight, gated bool, epilogue func(out, sums, second []float32)) *matmul {
	x := &matmul{m: m, w: w, gated: gated, epilogue: epilogue}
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
		c := w.tiling(rows + 1)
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
	x.m.pool.run(x.multiplyTask, x.items(), x.grain(1))
}

func (x *matmul) begin(out, in value, rows int, operands []byte) {
	x.out, x.in, x.tiling, x.operands = out, in, x.w.tiling(rows), operands
}

func (x *matmul) items() int { return ceilDiv(x.rows, x.blockRows) * x.panels }

// grain returns the grain size for a job that runs the given number of matmuls like this one.
func (x *matmul) grain(matmuls int) grain {
	claim := max(claimBytes/x.w.panelBytes/x.w.TileCount(x.blockRows), 1)
	if streams := x.wide.Panels; streams > 0 && matmuls*x.panels >= 4*streams*x.m.pool.threads {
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

// operand returns the converted activations of one segment of a row. The layout is [segment][row].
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
			w.order.Gather(padded, in)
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
			x.epilogue(x.out.row(b.row + row)[b.part.first+b.panel*w.Width:][:len(sums)], sums, second.sumsOf(row))
		}
	}
}
