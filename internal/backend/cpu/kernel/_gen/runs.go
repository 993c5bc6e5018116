package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The constants of kernel.run.
const (
	runInputs = unroll
	runBytes  = 12
	sideTop   = 126
	stepTop   = 2048
	maxRuns   = 8 // in a group
)

// int8RunsTile sums a run's two lines in 16 bits, and widens the sums by multiplying them by their steps.
func int8RunsTile(t *tile) {
	scratch, second, short := t.take(), pair{t.take(), t.take()}, pair{t.take(), t.take()}
	t.integerTile(scratch, integerLoop{inBytes: runBytes, codeBits: 8, iteration: func() {
		for panel := range t.panels {
			for i, weights := range append(t.weights[:], second[:]...) {
				VMOVUPS(t.columns.at(panel, i*t.vectorBytes), weights)
			}
			for row, sums := range t.sums[panel] {
				VBROADCASTSS(t.rows.at(row, 0), t.input)
				VPMADDUBSW(t.input, t.weights[0], short[0])
				VPMADDUBSW(t.input, t.weights[1], short[1])
				VBROADCASTSS(t.rows.at(row, 4), t.input)
				unfused(VPMADDUBSW, VPADDW, scratch)(second, t.input, short)
				VBROADCASTSS(t.rows.at(row, runInputs), t.input)
				unfused(VPMADDWD, VPADDD, scratch)(short, t.input, sums)
			}
		}
	}})
}

// quantizeRuns does what kernel.quantizeRuns does, in the same order. Lane i belongs to side i/2%2.
func quantizeRuns() {
	dst, src := load(Param("dst").Base()), load(Param("src").Base())
	remaining, group := load(Param("src").Len()), load(Param("group"))
	reaches, reach := AllocLocal(32*maxRuns), GP64()
	Label("group")
	// Compared as integers, a NaN is the largest magnitude, and so reaches the scale.
	largest, ahead := loadVec(float(leastMagnitude)), copyOf(src)
	LEAQ(reaches, reach)
	countDown(copyOf(group), runInputs, func() {
		sides := reachOfSides(ahead)
		VMOVUPS(sides, at(reach, 0))
		VPMAXSD(sides, largest, largest)
		advance(ahead, 4*runInputs)
		advance(reach, 32)
	})
	reduce(binary(VPMAXSD), largest)
	perStep, perCode, negSums := loadVec(float(stepTop)), YMM(), zeroVec()
	VDIVPS(largest, perStep, perStep)
	VMULPS(float(sideTop), perStep, perCode)

	LEAQ(reaches, reach)
	countDown(copyOf(group), runInputs, func() {
		steps, codes, weighted := YMM(), YMM(), YMM()
		VMULPS(at(reach, 0), perStep, steps)
		VROUNDPS(roundDown, steps, steps)
		VADDPS(float(1), steps, steps)
		VDIVPS(steps, perCode, codes)
		VMULPS(at(src, 0), codes, codes)
		VCVTPS2DQ(codes, codes)
		VCVTPS2DQ(steps, steps)
		VPMADDWD(steps, codes, weighted)
		VPSUBD(weighted, negSums, negSums)
		upper := XMM()
		VEXTRACTI128(U8(1), codes, upper)
		VPACKSSDW(upper, codes.AsX(), upper)
		VPACKSSWB(upper, upper, upper)
		VMOVQ(upper, at(dst, 0))
		VPEXTRW(U8(0), steps.AsX(), at(dst, runInputs))
		VPEXTRW(U8(4), steps.AsX(), at(dst, runInputs+2))
		advance(src, 4*runInputs)
		advance(reach, 32)
		advance(dst, runBytes)
	})

	VDIVSS(float(stepTop*sideTop), largest.AsX(), largest.AsX())
	VMOVSS(largest.AsX(), at(dst, trailerScale))
	reduce(binary(VPADDD), negSums)
	VCVTDQ2PS(negSums, negSums)
	VMOVSS(negSums.AsX(), at(dst, trailerNegSum))
	MOVL(U32(0), at(dst, trailerCentring))
	advance(dst, trailerBytes)
	SUBQ(group, remaining)
	JG(LabelRef("group"))
}

func reachOfSides(src reg.Register) vec {
	zero := zeroVec()
	// VMAXPS and VMINPS pass on a NaN in their first operand.
	total := func(clip func(...Op)) vec {
		sums, other := YMM(), YMM()
		clip(at(src, 0), zero, sums)
		VPERM2F128(U8(1), sums, sums, other)
		VADDPS(other, sums, sums)
		VPERMILPS(U8(0b10_11_00_01), sums, other)
		VADDPS(other, sums, sums)
		VPAND(bits(math.MaxInt32), sums, sums)
		return sums
	}
	reach := total(VMAXPS)
	VPMAXSD(total(VMINPS), reach, reach)
	return reach
}
