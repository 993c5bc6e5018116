package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The fields of kernel.groupTrailer.
const (
	trailerScale    = 0
	trailerNegSum   = 4
	trailerCentring = 8
	trailerBytes    = 12
)

// integerLoop describes how the dot products of one quantization group are accumulated.
type integerLoop struct {
	inBytes, codeBits int // inBytes is what one iteration reads of a row
	floatSums         bool
	iteration         func()
	// If ones is set, the sums are pairs of 16-bit numbers. They start from the trailer's centring, and so
	// end as if 8 had been subtracted from every weight code.
	ones, eights Op
}

// integerTile takes each group's dot products with the codes, and then scales them and adds them to memory.
func (t *tile) integerTile(scratch reg.Register, loop integerLoop) {
	start := t.clearSums
	if loop.ones != nil {
		start = t.centreSums
	}
	t.eachGroup(loop.inBytes, loop.codeBits, 3, start, loop.iteration, func(panel, half int) { t.scaleGroup(panel, half, scratch, loop) })
}

// eachGroup emits the loop over quantization groups, whose codes are followed by scaleBytes for each output.
// finish runs for each half of each panel, with the pointers at those bytes and at the rows' trailers.
func (t *tile) eachGroup(inBytes, codeBits, scaleBytes int, start, iteration func(), finish func(panel, half int)) {
	lanes := t.vectorBytes / 4
	t.each(func(depth reg.Register) {
		Label("group")
		start()
		countDown(load(t.args.Field("Group")), unroll, func() {
			iteration()
			t.endIteration(inBytes, unroll*codeBits/8*2*lanes)
		})
		t.eachHalf(finish)
		t.rows.advance(trailerBytes)
		t.columns.advance(scaleBytes * 2 * lanes)
		SUBQ(t.field("Group"), depth)
		JG(LabelRef("group"))
	})
}

func (t *tile) clearSums() {
	t.eachHalf(func(panel, half int) {
		for _, sums := range t.sums[panel] {
			t.xor(sums[half], sums[half], sums[half])
		}
	})
}

func (t *tile) centreSums() {
	trailers := t.trailers()
	t.eachHalf(func(panel, half int) {
		for row, sums := range t.sums[panel] {
			VBROADCASTSS(trailers.at(row, trailerCentring), sums[half])
		}
	})
}

// trailers addresses the rows' trailers from the start of a group of 8-bit activations.
func (t *tile) trailers() strided {
	trailers := strided{stride: t.rows.stride}
	for _, pointer := range t.rows.pointers {
		trailer := copyOf(pointer)
		ADDQ(t.field("Group"), trailer)
		trailers.pointers = append(trailers.pointers, trailer)
	}
	return trailers
}

func (t *tile) scaleGroup(panel, half int, scratch reg.Register, loop integerLoop) {
	lanes, scales, zeros := t.vectorBytes/4, t.weights[0], t.weights[1]
	VCVTPH2PS(t.columns.at(panel, 2*lanes*half), scales)
	VPMOVZXBD(t.columns.at(panel, 4*lanes+lanes*half), zeros)
	if loop.ones != nil {
		VPSUBD(loop.eights, zeros, zeros)
	}
	VCVTDQ2PS(zeros, zeros)
	t.eachSum(panel, half, func(row int, sum reg.Register, memory Mem) {
		if loop.ones != nil {
			VPMADDWD(loop.ones, sum, sum)
		}
		if !loop.floatSums {
			VCVTDQ2PS(sum, sum)
		}
		VBROADCASTSS(t.rows.at(row, trailerNegSum), t.input)
		VFMADD231PS(zeros, t.input, sum)
		VBROADCASTSS(t.rows.at(row, trailerScale), scratch)
		VMULPS(scales, scratch, scratch)
		VFMADD213PS(memory, scratch, sum)
		VMOVUPS(sum, memory)
	})
}

func int8Tile(t *tile) { t.convertingTile(8, []uint8{0, 8, 16, 24}) }

func int4Tile(t *tile) { t.convertingTile(4, []uint8{0, 8, 16, 24, 4, 12, 20, 28}) }

// convertingTile turns each code into a float32, for activations that must not be rounded.
func (t *tile) convertingTile(codeBits int, shifts []uint8) {
	scratch := t.take()
	mask := t.constant(1<<codeBits - 1)
	t.integerTile(scratch, integerLoop{inBytes: 4 * unroll, floatSums: true, codeBits: codeBits, iteration: func() {
		for i := range unroll {
			t.cellStep(4*i, i/len(shifts), func(src Mem, dst reg.Register) {
				t.shifted(VPSRLD, shifts[i%len(shifts)], mask)(src, dst)
				VCVTDQ2PS(dst, dst)
			}, fma)
		}
	}})
}

// int8DotTile widens the codes and takes 16-bit activations. AVX-512 uses it, because int8RunsTile has not
// been tested there.
func int8DotTile(t *tile) {
	scratch := t.take()
	evenBytes, accumulate := t.constant(0x00ff00ff), unfused(VPMADDWD, VPADDD, scratch)
	t.integerTile(scratch, integerLoop{inBytes: 2 * unroll, codeBits: 8, iteration: func() {
		for line := range unroll / 4 {
			t.cellStep(8*line, line, t.masked(evenBytes), accumulate)
			t.cellStep(8*line+4, line, t.shifted(VPSRLW, 8, nil), accumulate)
		}
	}})
}

// int4DotTile sums a whole group in 16 bits. The sums may wrap on the way, but end in range.
func int4DotTile(t *tile) {
	scratch := t.take()
	iteration := t.nibbleIteration(unfused(VPMADDUBSW, VPADDW, scratch))
	t.integerTile(scratch, integerLoop{inBytes: unroll, codeBits: 4, iteration: iteration, ones: t.constant(0x00010001), eights: t.constant(8)})
}

func int8DotVNNITile(t *tile) {
	t.integerTile(t.take(), integerLoop{inBytes: unroll, codeBits: 8, iteration: func() {
		for line := range unroll / 4 {
			t.cellStep(4*line, line, whole, fused(t.vpdpbusd))
		}
	}})
}

func int4DotVNNITile(t *tile) {
	t.integerTile(t.take(), integerLoop{inBytes: unroll, codeBits: 4, iteration: t.nibbleIteration(fused(t.vpdpbusd))})
}

// nibbleIteration takes the low and then the high nibbles of one line.
func (t *tile) nibbleIteration(accumulate accumulator) func() {
	nibbles := t.constant(0x0f0f0f0f)
	return func() {
		t.cellStep(0, 0, t.masked(nibbles), accumulate)
		t.cellStep(4, 0, t.shifted(VPSRLW, 4, nibbles), accumulate)
	}
}
