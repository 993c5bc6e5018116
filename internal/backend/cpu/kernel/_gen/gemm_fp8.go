package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// fp8Tile turns a line of E4M3 codes into one vector of float16, and each half of that into float32. Widening
// a code repeats its sign, so after the shift only the exponent's highest bit must be cleared.
func fp8Tile(t *tile) {
	lanes, halves := t.vectorBytes/4, t.weights[1]
	narrow := reg.Vector.Lookup(reg.ToPhysical(halves).PhysicalIndex(), map[int]reg.Spec{32: reg.S128, 64: reg.S256}[t.vectorBytes])
	mask := t.constant(0xbfffbfff)
	unpack := func(src Mem, dst reg.Register) {
		switch {
		case dst != halves:
			VPMOVSXBW(src, halves)
			VPSLLW(U8(7), halves, halves)
			t.and(mask, halves, halves)
		case t.vectorBytes == 32:
			VEXTRACTI128(U8(1), halves, narrow)
		default:
			VEXTRACTI64X4(U8(1), halves, narrow)
		}
		VCVTPH2PS(narrow, dst)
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
