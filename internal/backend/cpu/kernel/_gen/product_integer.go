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

// integerLoop describes how a group's products are summed.
type integerLoop struct {
	inputSize, codeBits int
	turn                func()
	// pairs, if set, holds ones: the sums are pairs of 16-bit numbers, of codes less 8.
	pairs Op
}

// integerTile sums each group's products with the codes, and then scales it and adds it to the sums in memory.
func (t *tile) integerTile(scratch reg.Register, loop integerLoop) {
	var eight Op
	if loop.pairs != nil {
		eight = t.constant(8)
	}
	t.repeat(func(depth reg.Register) {
		Label("group")
		inputs := load(t.args.Field("Group"))
		for _, sums := range t.sums {
			t.xor(sums[0], sums[0], sums[0])
			t.xor(sums[1], sums[1], sums[1])
		}
		countDown(inputs, unroll, func() {
			loop.turn()
			t.endTurn(unroll*loop.inputSize, unroll*loop.codeBits/8*t.vectorBytes/2)
		})

		lanes := t.vectorBytes / 4
		scales, zeros := t.weights[0], t.weights[1]
		for half := range 2 {
			VCVTPH2PS(at(t.panel, 2*lanes*half), scales)
			VPMOVZXBD(at(t.panel, 4*lanes+lanes*half), zeros)
			if loop.pairs != nil {
				VPSUBD(eight, zeros, zeros)
			}
			VCVTDQ2PS(zeros, zeros)
			t.eachSum([]int{half}, func(row int, sum reg.Register, memory Mem) {
				if loop.pairs != nil {
					VBROADCASTSS(t.in(row, trailerCentring), t.input)
					VPADDW(t.input, sum, sum)
					VPMADDWD(loop.pairs, sum, sum)
				}
				if loop.inputSize < 4 {
					VCVTDQ2PS(sum, sum)
				}
				VBROADCASTSS(t.in(row, trailerNegSum), t.input)
				VFMADD231PS(zeros, t.input, sum)
				VBROADCASTSS(t.in(row, trailerScale), scratch)
				VMULPS(scales, scratch, scratch)
				VFMADD213PS(memory, scratch, sum)
				VMOVUPS(sum, memory)
			})
		}
		t.skip(trailerBytes, 6*lanes)
		SUBQ(address(t.args.Field("Group")), depth)
		JG(LabelRef("group"))
	})
}

func int8Tile(t *tile) { t.convertingTile(8, []uint8{0, 8, 16, 24}) }

func int4Tile(t *tile) { t.convertingTile(4, []uint8{0, 8, 16, 24, 4, 12, 20, 28}) }

// convertingTile turns each code into a float32, for activations that must not be rounded.
func (t *tile) convertingTile(codeBits int, shifts []uint8) {
	scratch := t.take()
	mask := t.constant(1<<codeBits - 1)
	t.integerTile(scratch, integerLoop{inputSize: 4, codeBits: codeBits, turn: func() {
		for i := range unroll {
			t.step(4*i, func(half int, dst reg.Register) {
				VMOVUPS(t.cells(i/len(shifts), half), dst)
				VPSRLD(U8(shifts[i%len(shifts)]), dst, dst)
				t.and(mask, dst, dst)
				VCVTDQ2PS(dst, dst)
			}, fma)
		}
	}})
}

// int8DotTile widens the codes and takes 16-bit activations. VPMADDUBSW could overflow, and the ways
// round that cost as much as this.
func int8DotTile(t *tile) {
	product := t.take()
	evenBytes := t.constant(0x00ff00ff)
	accumulate := unfused(VPMADDWD, VPADDD, product)
	t.integerTile(product, integerLoop{inputSize: 2, codeBits: 8, turn: func() {
		for line := range unroll / 4 {
			t.step(8*line, func(half int, dst reg.Register) { t.masked(t.cells(line, half), evenBytes, dst) }, accumulate)
			t.step(8*line+4, func(half int, dst reg.Register) {
				VMOVUPS(t.cells(line, half), dst)
				VPSRLW(U8(8), dst, dst)
			}, accumulate)
		}
	}})
}

// int4DotTile sums a whole group in 16 bits. The sums wrap, and the trailer's centring brings them back.
func int4DotTile(t *tile) {
	product := t.take()
	turn := t.nibbleTurn(unfused(VPMADDUBSW, VPADDW, product))
	t.integerTile(product, integerLoop{inputSize: 1, codeBits: 4, turn: turn, pairs: t.constant(0x00010001)})
}

var vpdpbusd = fused(VPDPBUSD)

func int8DotVNNITile(t *tile) {
	t.integerTile(t.take(), integerLoop{inputSize: 1, codeBits: 8, turn: func() {
		for line := range unroll / 4 {
			t.step(4*line, func(half int, dst reg.Register) { VMOVUPS(t.cells(line, half), dst) }, vpdpbusd)
		}
	}})
}

func int4DotVNNITile(t *tile) {
	t.integerTile(t.take(), integerLoop{inputSize: 1, codeBits: 4, turn: t.nibbleTurn(vpdpbusd)})
}

// nibbleTurn takes the low and then the high nibbles of one line.
func (t *tile) nibbleTurn(accumulate accumulator) func() {
	nibbles := t.constant(0x0f0f0f0f)
	return func() {
		t.step(0, func(half int, dst reg.Register) { t.masked(t.cells(0, half), nibbles, dst) }, accumulate)
		t.step(4, func(half int, dst reg.Register) {
			VMOVUPS(t.cells(0, half), dst)
			VPSRLW(U8(4), dst, dst)
			t.and(nibbles, dst, dst)
		}, accumulate)
	}
}
