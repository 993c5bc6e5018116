package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const roundToEven, roundDown = U8(0), U8(1)

func conversions() {
	widen("widenF32AVX2", 4, func(src Mem, dst vec) { VMOVUPS(src, dst) })
	widen("widenF16AVX2", 2, func(src Mem, dst vec) { VCVTPH2PS(src, dst) })
	widen("widenBF16AVX2", 2, func(src Mem, dst vec) {
		VPMOVZXWD(src, dst)
		VPSLLD(U8(16), dst, dst)
	})
	narrow("narrowF16AVX2", func(v vec, dst Mem) { VCVTPS2PH(roundToEven, v, dst) })
	narrow("narrowBF16AVX2", storeBF16)
	quantize("quantizeInt8AVX2", 1, math.MaxInt8)
	quantize("quantizeInt16AVX2", 2, math.MaxInt16)
}

func widen(name string, size int, convert func(src Mem, dst vec)) {
	kernel(name, "func(dst []float32, stride int, src []byte, next uintptr)", func() {
		dst, stride := load(Param("dst").Base()), load(Param("stride"))
		src, next := load(Param("src").Base()), load(Param("next"))
		SUBQ(src, next)
		countDown(load(Param("src").Len()), 16*size, func() {
			PREFETCHT0(at(src, 0).Idx(next, 1))
			for half := range 2 {
				v := YMM()
				convert(at(src, 8*size*half), v)
				VMOVUPS(v, at(dst, 32*half))
			}
			advance(src, 16*size)
			LEAQ(at(dst, 0).Idx(stride, 4), dst)
		})
	})
}

func narrow(name string, store func(v vec, dst Mem)) {
	kernel(name, "func(dst []byte, src []float32)", func() {
		dst := load(Param("dst").Base())
		eachVector("src", func(src Mem) {
			store(loadVec(src), at(dst, 0))
			advance(dst, 16)
		})
	})
}

func storeBF16(v vec, dst Mem) {
	rounded, isNaN := YMM(), YMM()
	VPSRLD(U8(16), v, rounded)
	VPAND(bits(1), rounded, rounded)
	VPADDD(bits(0x7fff), rounded, rounded)
	VPADDD(v, rounded, rounded)
	VCMPPS(unordered, v, v, isNaN)
	VPOR(bits(0x400000), v, v)
	VBLENDVPS(isNaN, v, rounded, rounded)
	VPSRLD(U8(16), rounded, rounded)
	VEXTRACTI128(U8(1), rounded, v.AsX())
	VPACKUSDW(v.AsX(), rounded.AsX(), v.AsX())
	VMOVDQU(v.AsX(), dst)
}

// leastMagnitude is kernel.leastMagnitude.
const leastMagnitude = 1e-20

func quantize(name string, size int, top float32) {
	kernel(name, "func(dst []byte, src []float32, group int)", func() {
		dst, src := load(Param("dst").Base()), load(Param("src").Base())
		remaining, group := load(Param("src").Len()), load(Param("group"))
		Label("group")
		// Compared as integers, a NaN is the largest magnitude, and so reaches the scale.
		largest, ahead := loadVec(float(leastMagnitude)), copyOf(src)
		countDown(copyOf(group), 8, func() {
			magnitude := loadVec(at(ahead, 0))
			VPAND(bits(math.MaxInt32), magnitude, magnitude)
			VPMAXSD(magnitude, largest, largest)
			advance(ahead, 32)
		})
		reduce(binary(VPMAXSD), largest)
		inverse, sums := loadVec(float(top)), zeroVec()
		VDIVPS(largest, inverse, inverse)

		countDown(copyOf(group), 16, func() {
			codes := [2]vec{YMM(), YMM()}
			for half, v := range codes {
				VMULPS(at(src, 32*half), inverse, v)
				VCVTPS2DQ(v, v)
				VPSUBD(v, sums, sums)
			}
			VPACKSSDW(codes[1], codes[0], codes[0])
			VPERMQ(U8(0b11_01_10_00), codes[0], codes[0])
			if size == 2 {
				VMOVDQU(codes[0], at(dst, 0))
			} else {
				VEXTRACTI128(U8(1), codes[0], codes[1].AsX())
				VPACKSSWB(codes[1].AsX(), codes[0].AsX(), codes[0].AsX())
				VMOVDQU(codes[0].AsX(), at(dst, 0))
			}
			advance(src, 64)
			advance(dst, 16*size)
		})

		VDIVSS(float(top), largest.AsX(), largest.AsX())
		VMOVSS(largest.AsX(), at(dst, trailerScale))
		halves, centring := XMM(), XMM()
		VEXTRACTI128(U8(1), sums, halves)
		VPADDD(sums.AsX(), halves, halves)
		VPHADDD(halves, halves, halves)
		if size == 1 {
			VPSLLD(U8(3), halves, centring)
			VPACKSSDW(centring, centring, centring)
			VMOVD(centring, at(dst, trailerCentring))
		} else {
			MOVL(U32(0), at(dst, trailerCentring))
		}
		VPHADDD(halves, halves, halves)
		VCVTDQ2PS(halves, halves)
		VMOVSS(halves, at(dst, trailerNegSum))
		advance(dst, trailerBytes)
		SUBQ(group, remaining)
		JG(LabelRef("group"))
	})
}
