package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These GEMMs turn 4-bit codes into weights by a byte shuffle of Tile.Table. The layout is drawn in the
// comment of kernel.CodeTable.

// lookup returns the way to unpack the low (0) or high (1) nibbles of a vector of cells into table entries,
// each plus offset. It takes a spare register for the table if there is one, so call it after take.
func (t *tile) lookup(offset uint32) func(nibble int) func(src Mem, dst reg.Register) {
	table, reload := t.input, func() {}
	if len(t.spare) > 0 {
		table = t.take()
	}
	t.broadcast128(address(t.args.Field("Table").Index(0)), table)
	if offset != 0 {
		VBROADCASTSS(bits(offset*0x01010101), t.weights[0])
		VPADDB(t.weights[0], table, table)
	}
	if table == t.input { // which is free while weights are unpacked
		saved := AllocLocal(t.vectorBytes)
		VMOVUPS(table, saved)
		reload = func() { VMOVUPS(saved, table) }
	}
	mask := t.constant(0x0f0f0f0f)
	return func(nibble int) func(src Mem, dst reg.Register) {
		return func(src Mem, dst reg.Register) {
			if nibble == 0 {
				t.masked(mask)(src, dst)
			} else {
				t.shifted(VPSRLW, 4, mask)(src, dst)
			}
			reload()
			VPSHUFB(dst, table, dst)
		}
	}
}

// tableGroups takes each group's dot products, and then scales them and adds them to memory. toFloat turns
// one row's dot products into float32, or is nil if they and the activations already are.
func (t *tile) tableGroups(inBytes int, start, iteration func(), toFloat func(row int, sum reg.Register)) {
	lanes, scales := t.vectorBytes/4, t.weights[0]
	t.eachGroup(inBytes, 4, 1, start, iteration, func(panel, half int) {
		VPMOVZXBD(t.columns.at(panel, lanes*half), scales)
		VPSLLD(t.field("ScaleShift"), scales, scales)
		VBROADCASTSS(t.field("ScaleFactor"), t.input)
		VMULPS(t.input, scales, scales)
		t.eachSum(panel, half, func(row int, sum reg.Register, memory Mem) {
			scale := scales
			if toFloat != nil {
				toFloat(row, sum)
				scale = t.input
				VBROADCASTSS(t.rows.at(row, trailerScale), scale)
				VMULPS(scales, scale, scale)
			}
			VFMADD213PS(memory, scale, sum)
			VMOVUPS(sum, memory)
		})
	})
}

// tableTile turns each entry into a float32, for activations that must not be rounded. One shuffle serves
// four inputs.
func tableTile(t *tile) {
	entries := pair{t.take(), t.take()}
	unpack := t.lookup(0)
	t.tableGroups(4*unroll, t.clearSums, func() {
		for panel := range t.panels {
			for input := range unroll {
				for half, weights := range t.weights {
					if input%4 == 0 {
						unpack(input/4)(t.columns.at(panel, half*t.vectorBytes), entries[half])
					}
					top := entries[half]
					if below := 3 - input%4; below > 0 {
						VPSLLD(U8(8*below), top, weights)
						top = weights
					}
					VPSRAD(U8(24), top, weights)
					VCVTDQ2PS(weights, weights)
				}
				for row, sums := range t.sums[panel] {
					VBROADCASTSS(t.rows.at(row, 4*input), t.input)
					fma(t.weights, t.input, sums)
				}
			}
		}
	}, nil)
}

// tableDotTile sums a whole group in 16 bits. VPMADDUBSW needs unsigned weights, so the entries are raised by
// 16, and the sums start from twice the trailer's centring to take that back. They may wrap on the way.
func tableDotTile(t *tile) {
	accumulate := unfused(VPMADDUBSW, VPADDW, t.take())
	unpack := t.lookup(16)
	ones := t.constant(0x00010001)
	start := func() {
		trailers := t.trailers()
		for _, panel := range t.sums {
			for row, sums := range panel {
				VBROADCASTSS(trailers.at(row, trailerCentring), sums[0])
				VPADDW(sums[0], sums[0], sums[0])
				VMOVAPS(sums[0], sums[1])
			}
		}
	}
	t.tableGroups(unroll, start, t.tableIteration(unpack, accumulate), func(_ int, sum reg.Register) {
		VPMADDWD(ones, sum, sum)
		VCVTDQ2PS(sum, sum)
	})
}

// tableDotVNNITile raises the entries by 128, since VPDPBUSD needs unsigned weights, and takes that back
// with the trailer's sum.
func tableDotVNNITile(t *tile) {
	const offset = 128
	unpack := t.lookup(offset)
	offsets := t.constant(math.Float32bits(offset))
	t.tableGroups(unroll, t.clearSums, t.tableIteration(unpack, fused(t.vpdpbusd)), func(row int, sum reg.Register) {
		VCVTDQ2PS(sum, sum)
		VBROADCASTSS(t.rows.at(row, trailerNegSum), t.input)
		VFMADD231PS(offsets, t.input, sum)
	})
}

func (t *tile) tableIteration(unpack func(nibble int) func(Mem, reg.Register), accumulate accumulator) func() {
	return func() {
		t.cellStep(0, 0, unpack(0), accumulate)
		t.cellStep(4, 0, unpack(1), accumulate)
	}
}
