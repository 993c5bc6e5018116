package cpu

import "github.com/aloft/aloft/internal/backend/cpu/kernel"

// streamAhead is how far ahead of a single tile of rows the weights are prefetched.
const streamAhead = 4 << 10

// block is some rows of a product and some panels of one part, whose sums a worker holds.
type block struct {
	*matmul
	part          *part
	row, rows     int
	panel, panels int
	tile          *kernel.Tile
	sums          []float32
}

// weights returns the block's weights from one input of one panel on.
func (b *block) weights(panel, input int) []byte {
	return b.part.packed[(b.panel+panel)*b.w.panelBytes+b.w.PanelBytes(input, b.w.group):]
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
	b.multiplySegments(b.multiplyWide(), next)

	column := b.panel * b.w.Width
	for row := range b.rows {
		sums := b.sumsOf(row)
		if b.part.rowScales != nil {
			b.m.Mul(sums, sums, b.part.rowScales[column:])
		}
		if b.w.emulatesFP8() {
			b.m.Affine(sums, sums, b.inputScales[b.row+row], 0)
		}
		if b.part.bias != nil {
			b.m.Add(sums, sums, b.part.bias.numbers[column:])
		}
	}
}

// aim sets the tile to a segment of a panel.
func (b *block) aim(panel, input, depth int) {
	w := b.w
	*b.tile = kernel.Tile{
		In: b.operand(b.row, input), InStride: b.inStride,
		Weights: b.weights(panel, input), Depth: depth, Group: w.group,
		Sums: b.sums[panel*w.Width:], SumStride: b.sumStride(),
	}
}

// multiplyWide reads the panels as several long streams, and returns how many it has done.
func (b *block) multiplyWide() int {
	if b.wide.Panels == 0 {
		return 0
	}
	length := b.panels / b.wide.Panels
	for panel := range length {
		b.aim(panel, 0, b.w.depth)
		b.tile.PanelStride, b.tile.PanelSumStride = length*b.w.panelBytes, length*b.w.Width
		b.wide.Run(b.tile)
	}
	return length * b.wide.Panels
}

// multiplySegments does the panels from first on. While the tiles of rows go past one segment of
// weights, they prefetch the one that follows at an even pace, so memory and arithmetic overlap.
func (b *block) multiplySegments(first int, next uintptr) {
	w, tiles := b.w, b.w.TileCount(b.rows)
	step := ceilDiv(w.panelBytes*kernel.Unroll, w.depth*tiles)
	for band := 0; band < w.depth; band += b.band {
		end := min(band+b.band, w.depth)
		for panel := first; panel < b.panels; panel++ {
			for input := band; input < end; input += b.segment {
				b.aim(panel, input, min(b.segment, end-input))
				switch {
				case tiles == 1:
					b.tile.Prefetch = kernel.Address(b.tile.Weights) + streamAhead
				case input+b.segment < end:
					b.tile.Prefetch = kernel.Address(b.weights(panel, input+b.segment))
				case panel+1 < b.panels:
					b.tile.Prefetch = kernel.Address(b.weights(panel+1, band))
				case end < w.depth:
					b.tile.Prefetch = kernel.Address(b.weights(first, end))
				default:
					b.tile.Prefetch = next
				}
				b.tile.PrefetchStep = step
				w.Multiply(b.tile, b.rows)
			}
		}
	}
}
