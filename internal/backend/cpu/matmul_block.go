package cpu

import "github.com/aloft/aloft/internal/backend/cpu/kernel"

// streamAhead is the prefetch distance for weights, in bytes, when the rows fit one tile.
const streamAhead = 8 << 10

// block is the output tile that one worker computes: some rows of a matmul, by some panels of one part.
type block struct {
	*matmul
	part          *part
	row, rows     int
	panel, panels int
	tile          *kernel.Tile
	sums          []float32
}

// weights returns the block's weights, starting at one segment of one panel.
func (b *block) weights(panel, segment int) []byte {
	return b.part.packed[(b.panel+panel)*b.w.panelBytes+segment*b.weightStride:]
}

func (b *block) start() uintptr { return kernel.Address(b.weights(0, 0)) }

// sumsOf returns a row's sums, without those of the part's padding.
func (b *block) sumsOf(row int) []float32 {
	return b.sums[row*b.sumStride():][:min(b.panels*b.w.Width, b.part.source.Rows-b.panel*b.w.Width)]
}

// compute fills the sums. next is the weights that the worker is likely to want afterwards.
func (b *block) compute(next uintptr) {
	for row := range b.rows {
		clear(b.sums[row*b.sumStride():][:b.panels*b.w.Width])
	}
	*b.tile = b.w.NewTile(b.w.group)
	b.tile.InStride, b.tile.SumStride = b.inStride, b.sumStride()
	b.multiplySegments(b.multiplyWide(), next)

	column := b.panel * b.w.Width
	for row := range b.rows {
		sums := b.sumsOf(row)
		if b.part.rowScales != nil {
			b.m.Mul(sums, sums, b.part.rowScales[column:])
		}
		if b.w.Table != nil {
			b.m.Affine(sums, sums, b.w.Table.Unit, 0)
		}
		if b.w.emulatesFP8() {
			b.m.Affine(sums, sums, b.inputScales[b.row+row], 0)
		}
		if b.part.bias != nil {
			b.m.Add(sums, sums, b.part.bias.numbers[column:])
		}
	}
}

// aim points the kernel's arguments at one segment of one panel.
func (b *block) aim(panel, segment int) {
	t := b.tile
	t.In, t.Weights, t.Sums = b.operand(b.row, segment), b.weights(panel, segment), b.sums[panel*b.w.Width:]
	t.Depth = min(b.segment, b.w.depth-segment*b.segment)
}

// multiplyWide reads the panels as several long streams, and returns how many it has done.
func (b *block) multiplyWide() int {
	if b.wide.Panels == 0 {
		return 0
	}
	length := b.panels / b.wide.Panels
	for panel := range length {
		b.aim(panel, 0)
		b.tile.PanelStride, b.tile.PanelSumStride = length*b.w.panelBytes, length*b.w.Width
		b.wide.Run(b.tile)
	}
	return length * b.wide.Panels
}

// multiplySegments multiplies the panels from first on. While the row tiles use one segment of weights,
// they prefetch the next segment at an even pace, so that memory reads overlap with arithmetic.
func (b *block) multiplySegments(first int, next uintptr) {
	w, tiles := b.w, b.w.TileCount(b.rows)
	b.tile.PrefetchStep = ceilDiv(w.panelBytes*kernel.Unroll, w.depth*tiles)
	for segment := range b.segments {
		for panel := first; panel < b.panels; panel++ {
			b.aim(panel, segment)
			switch {
			case tiles == 1:
				b.tile.Prefetch = kernel.Address(b.tile.Weights) + streamAhead
			case panel+1 < b.panels:
				b.tile.Prefetch = kernel.Address(b.weights(panel+1, segment))
			case segment+1 < b.segments:
				b.tile.Prefetch = kernel.Address(b.weights(first, segment+1))
			default:
				b.tile.Prefetch = next
			}
			w.Multiply(b.tile, b.rows)
		}
	}
}
