package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// floatTile keeps the sums in registers from the first input to the last.
func (t *tile) floatTile(inputSize, weightSize int, iteration func()) {
	t.each(func(depth reg.Register) {
		t.eachHalf(func(panel, half int) {
			t.eachSum(panel, half, func(_ int, sum reg.Register, memory Mem) { VMOVUPS(memory, sum) })
		})
		countDown(depth, unroll, func() {
			iteration()
			t.endIteration(unroll*inputSize, unroll*weightSize*t.vectorBytes/2)
		})
		t.eachHalf(func(panel, half int) {
			t.eachSum(panel, half, func(_ int, sum reg.Register, memory Mem) { VMOVUPS(sum, memory) })
		})
	})
}

var fma = fused(VFMADD231PS)

func f32Tile(t *tile) {
	t.floatTile(4, 4, func() {
		for line := range unroll {
			t.cellStep(4*line, line, whole, fma)
		}
	})
}

func f16Tile(t *tile) {
	t.floatTile(4, 2, func() {
		for line := range unroll {
			t.step(4*line, line, t.vectorBytes, func(src Mem, dst reg.Register) { VCVTPH2PS(src, dst) }, fma)
		}
	})
}

// bf16Tile makes a float32 of a cell's first weight by a shift, and of its second by a mask.
func bf16Tile(t *tile) {
	upper := t.constant(0xffff0000)
	t.floatTile(4, 2, func() {
		for line := range unroll / 2 {
			t.cellStep(8*line, line, t.shifted(VPSLLD, 16, nil), fma)
			t.cellStep(8*line+4, line, t.masked(upper), fma)
		}
	})
}

func bf16DotTile(t *tile) {
	t.floatTile(2, 2, func() {
		for line := range unroll / 2 {
			t.cellStep(4*line, line, whole, fused(vdpbf16ps))
		}
	})
}
