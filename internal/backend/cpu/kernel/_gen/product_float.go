package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// floatTile keeps the sums in registers from the first input to the last.
func (t *tile) floatTile(inputSize, weightSize int, turn func()) {
	t.each(func(depth reg.Register) {
		t.eachHalf(func(panel, half int) {
			t.eachSum(panel, half, func(_ int, sum reg.Register, memory Mem) { VMOVUPS(memory, sum) })
		})
		countDown(depth, unroll, func() {
			turn()
			t.endTurn(unroll*inputSize, unroll*weightSize*t.vectorBytes/2)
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

// vdpbf16ps encodes EVEX.512.F3.0F38.W0 52 /r, which Go's assembler does not know.
func vdpbf16ps(operands ...Op) {
	index := func(i int) reg.Index { return operands[i].(reg.Physical).PhysicalIndex() }
	rm, v, r := index(0), index(1), index(2)
	inverted := func(index reg.Index, bit int) uint32 { return uint32(^index >> bit & 1) }
	p0 := inverted(r, 3)<<7 | inverted(rm, 4)<<6 | inverted(rm, 3)<<5 | inverted(r, 4)<<4 | 0b10
	p1 := uint32(^v&15)<<3 | 0b110
	p2 := 0b10<<5 | inverted(v, 4)<<3
	modRM := 0b11<<6 | uint16(r&7)<<3 | uint16(rm&7)
	Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(0x62 | p0<<8 | p1<<16 | p2<<24)}})
	Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(0x52 | modRM<<8)}})
}
