package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
)

func packing() {
	kernel("transposeAVX2", "func(dst []byte, stride int, src []byte)", transpose)
	kernel("fitGroupAVX2", "func(group *WeightGroup)", fitGroup)
	kernel("encodeGroupAVX2", "func(dst []byte, stride int, group *WeightGroup, shifts []uint32)", encodeGroup)
}

// transpose takes 4 cells of each row at a time, with rows r and r+4 in the halves of a register.
func transpose() {
	dst, stride := load(Param("dst").Base()), load(Param("stride"))
	src, rowBytes := load(Param("src").Base()), load(Param("src").Len())
	SHRQ(U8(3), rowBytes)
	countDown(copyOf(rowBytes), 16, func() {
		var rows, pairs [4]vec
		row := copyOf(src)
		for i := range rows {
			rows[i], pairs[i] = YMM(), YMM()
			VMOVUPS(at(row, 0), rows[i].AsX())
			VINSERTF128(U8(1), at(row, 0).Idx(rowBytes, 4), rows[i], rows[i])
			ADDQ(rowBytes, row)
		}
		for i := range 2 {
			VUNPCKLPS(rows[2*i+1], rows[2*i], pairs[i])
			VUNPCKHPS(rows[2*i+1], rows[2*i], pairs[2+i])
		}
		for i := range 2 {
			VUNPCKLPD(pairs[2*i+1], pairs[2*i], rows[2*i])
			VUNPCKHPD(pairs[2*i+1], pairs[2*i], rows[2*i+1])
		}
		for _, cells := range rows {
			VMOVUPS(cells, at(dst, 0))
			ADDQ(stride, dst)
		}
		advance(src, 16)
	})
}

// eachWeight emits body for each input of a *WeightGroup.
func eachWeight(g gotypes.Component, body func(weights Mem)) {
	pointer := load(g.Field("Weights").Base())
	countDown(load(g.Field("Weights").Len()), 8, func() {
		body(at(pointer, 0))
		advance(pointer, 32)
	})
}

// nearest returns x·inverse, rounded and held between low and high.
func nearest(x Op, inverse, low, high vec) vec {
	v := YMM()
	VMULPS(x, inverse, v)
	VROUNDPS(roundToEven, v, v)
	VMAXPS(low, v, v)
	VMINPS(high, v, v)
	return v
}

func reciprocal(x Op) vec {
	v := loadVec(float(1))
	VDIVPS(x, v, v)
	return v
}

// stepRange returns the lowest and the highest code, minus the zero point.
func stepRange(zeros Op, top vec) (low, high vec) {
	low, high = zeroVec(), YMM()
	VSUBPS(zeros, low, low)
	VSUBPS(zeros, top, high)
	return low, high
}

// fitGroup does what op.Format.QuantizeGroup does, in the same order, with a row in each lane.
func fitGroup() {
	g := Dereference(Param("group"))
	top, lowest, spread := broadcast(address(g.Field("Top"))), zeroVec(), zeroVec()
	eachWeight(g, func(weights Mem) {
		VMINPS(weights, lowest, lowest)
		VMAXPS(weights, spread, spread)
	})
	VSUBPS(lowest, spread, spread)
	VXORPS(bits(1<<31), lowest, lowest)

	bestScales, bestZeros := zeroVec(), zeroVec()
	leastError, first := loadVec(float(float32(math.Inf(1)))), loadVec(bits(math.MaxUint32))
	clips := load(g.Field("Clips").Base())
	countDown(load(g.Field("Clips").Len()), 1, func() {
		clip, scales := broadcast(at(clips, 0)), YMM()
		VMULPS(clip, spread, scales)
		VDIVPS(top, scales, scales)
		VCVTPS2PH(roundToEven, scales, scales.AsX())
		VCVTPH2PS(scales.AsX(), scales)
		VMAXPS(float(0x1p-24), scales, scales)
		inverse := reciprocal(scales)
		VMULPS(lowest, clip, clip)
		zeros := nearest(clip, inverse, zeroVec(), top)

		low, high := stepRange(zeros, top)
		squaredError := zeroVec()
		eachWeight(g, func(weights Mem) {
			miss := nearest(weights, inverse, low, high)
			VFMSUB213PS(weights, scales, miss)
			VMULPS(miss, miss, miss)
			VADDPS(miss, squaredError, squaredError)
		})
		// A NaN among the weights must reach the scale, as it does in the definition.
		better := YMM()
		VCMPPS(unordered, squaredError, squaredError, better)
		VORPS(better, scales, scales)

		VCMPPS(lessThan, leastError, squaredError, better)
		VORPS(first, better, better)
		VXORPS(first, first, first)
		VBLENDVPS(better, scales, bestScales, bestScales)
		VBLENDVPS(better, zeros, bestZeros, bestZeros)
		VBLENDVPS(better, squaredError, leastError, leastError)
		advance(clips, 4)
	})
	VMOVUPS(bestScales, address(g.Field("Scales").Index(0)))
	VMOVUPS(bestZeros, address(g.Field("Zeros").Index(0)))
}

func encodeGroup() {
	g := Dereference(Param("group"))
	dst, stride := load(Param("dst").Base()), load(Param("stride"))
	weights, remaining := load(g.Field("Weights").Base()), load(g.Field("Weights").Len())
	inverse, zeros := reciprocal(address(g.Field("Scales").Index(0))), loadVec(address(g.Field("Zeros").Index(0)))
	low, high := stepRange(zeros, broadcast(address(g.Field("Top"))))

	Label("line")
	cells, shifts := zeroVec(), load(Param("shifts").Base())
	countDown(load(Param("shifts").Len()), 1, func() {
		codes := nearest(at(weights, 0), inverse, low, high)
		VADDPS(zeros, codes, codes)
		VCVTPS2DQ(codes, codes)
		VPSLLVD(broadcast(at(shifts, 0)), codes, codes)
		VPOR(codes, cells, cells)
		advance(weights, 32)
		advance(shifts, 4)
		SUBQ(U8(8), remaining)
	})
	VMOVUPS(cells, at(dst, 0))
	ADDQ(stride, dst)
	TESTQ(remaining, remaining)
	JG(LabelRef("line"))
}
