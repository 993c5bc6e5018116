package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// fp8Tile widens E4M3 codes to float16, in the low half of a register, and those to float32. Widening
// a code repeats its sign, so after the shift only the exponent's highest bit must be cleared.
func fp8Tile(t *tile) {
	lanes := t.vectorBytes / 4
	half := func(r reg.Register) reg.Register {
		return reg.Vector.Lookup(reg.ToPhysical(r).PhysicalIndex(), map[int]reg.Spec{32: reg.S128, 64: reg.S256}[t.vectorBytes])
	}
	mask := t.constant(0xbfffbfff)
	if r, ok := mask.(reg.Register); ok {
		mask = half(r)
	}
	unpack := func(src Mem, dst reg.Register) {
		halves := half(dst)
		VPMOVSXBW(src, halves)
		VPSLLW(U8(7), halves, halves)
		t.and(mask, halves, halves)
		VCVTPH2PS(halves, dst)
	}
	t.eachGroup(4*unroll, 8, 4, t.clearSums, func() {
		for line := range unroll {
			t.step(4*line, line, 2*lanes, unpack, fma)
		}
	}, func(panel, half int) {
		scales := t.weights[0]
		VMOVUPS(t.columns.at(panel, half*t.vectorBytes), scales)
		t.eachSum(panel, half, func(_ int, sum reg.Register, memory Mem) {
			VFMADD213PS(memory, scales, sum)
			VMOVUPS(sum, memory)
		})
	})
}
