package main

// These GEMMs turn 4-bit codes into weights by a byte shuffle of Tile.Table. The layout is drawn in the
// comment of kernel.CodeTable.

// entries holds the table during an iteration. Scaling a group overwrites it.
const entries = scratch

// lookUp sets d to the entries of the low (0) or high (1) nibbles in a quarter of the line.
func lookUp(d v, nibble, quarter int) {
	loadCells(d, 0, quarter)
	if nibble == 0 {
		and(d, d, mask)
	} else {
		ushrB(d, d, 4)
	}
	tbl(d, entries, d)
}

// tableGroups takes each group's dot products, and then scales them and adds them to memory.
func (t tile) tableGroups(inputSize int, iteration func()) {
	const scales, shift, factor = firstWeight, firstWeight + 1, firstWeight + 2
	bits(mask, 0x0f0f0f0f)
	t.eachGroup(inputSize, 4, 1, func() {
		asm("FMOVQ Tile_Table(R0), F%d", entries)
		iteration()
	}, func(quarter int) {
		if quarter == 0 {
			asm("FMOVS Tile_ScaleShift(R0), F%d", shift)
			dup0(shift, shift)
			asm("FMOVS Tile_ScaleFactor(R0), F%d", factor)
		}
		load(4, scales, panel, 4*quarter)
		widenUnsigned(scales)
		ushl(scales, scales, shift)
		fmulLane(scales, scales, factor, 0)
		t.eachRow(func(row int) {
			if inputSize < 4 {
				scvtf(sum(row, quarter), sum(row, quarter))
			}
			addScaled(row, quarter, scales)
		})
	})
}

// table turns each entry into a float32, for activations that must not be rounded. One shuffle serves four
// inputs.
func (t tile) table() {
	t.tableGroups(4, func() {
		for input := range unroll {
			if input%4 == 0 {
				t.loadInputs(16, 4*input)
			}
			for quarter := range 4 {
				cells, weights := firstWeight+v(quarter), stored
				if input%4 == 0 {
					lookUp(cells, input/4, quarter)
				}
				shl(weights, cells, 24-input%4*8)
				sshr(weights, weights, 24)
				scvtf(weights, weights)
				for row := range int(t) {
					fmlaLane(sum(row, quarter), weights, firstInput+v(row), input%4)
				}
			}
		}
	})
}

func (t tile) tableDot() {
	t.tableGroups(1, func() {
		t.loadInputs(unroll, 0)
		for nibble := range 2 {
			t.step(nibble, func(d v, quarter int) { lookUp(d, nibble, quarter) }, sdotLane)
		}
	})
}
