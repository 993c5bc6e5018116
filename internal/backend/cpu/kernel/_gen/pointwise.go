package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The predicates of VCMPPS.
const (
	lessThan    = U8(1)
	unordered   = U8(3)
	notLessThan = U8(5)
)

func pointwise() {
	laneNumbers = GLOBL("laneNumbers", RODATA|NOPTR)
	for lane := range 8 {
		DATA(4*lane, U32(lane))
	}

	combine("addAVX2", VADDPS)
	combine("mulAVX2", VMULPS)
	kernel("affineAVX2", "func(dst, x []float32, scale, shift float32)", func() {
		dst, x := load(Param("dst").Base()), load(Param("x").Base())
		scale, shift := broadcast(address(Param("scale"))), broadcast(address(Param("shift")))
		stream(load(Param("dst").Len()), func(s lanes) {
			v := s.load(x)
			VFMADD213PS(shift, scale, v)
			s.store(v, dst)
		})
	})
	kernel("clampAVX2", "func(dst, x []float32, low, high float32)", func() {
		dst, x := load(Param("dst").Base()), load(Param("x").Base())
		low, high := broadcast(address(Param("low"))), broadcast(address(Param("high")))
		stream(load(Param("dst").Len()), func(s lanes) {
			v := s.load(x)
			VMAXPS(v, low, v) // if an operand is a NaN, these give the one that is written first
			VMINPS(v, high, v)
			s.store(v, dst)
		})
	})
	total("sumAVX2", func(x, sum vec) { VADDPS(x, sum, sum) })
	total("sumSquaresAVX2", func(x, sum vec) { VFMADD231PS(x, x, sum) })
	kernel("sigmoidAVX2", "func(dst, x []float32, linear, cubic float32)", sigmoid)
	kernel("softmaxAVX2", "func(state *Softmax, scores, acc []float32)", softmax)
}

var laneNumbers Mem

// lanes is 8 elements of the slices that a kernel streams through, or those of them that exist.
type lanes struct {
	index reg.Register
	mask  vec // nil if all exist
}

func (s lanes) load(base reg.Register) vec {
	if s.mask == nil {
		return loadVec(at(base, 0).Idx(s.index, 4))
	}
	v := YMM()
	VMASKMOVPS(at(base, 0).Idx(s.index, 4), s.mask, v)
	return v
}

func (s lanes) store(v vec, base reg.Register) {
	if s.mask == nil {
		VMOVUPS(v, at(base, 0).Idx(s.index, 4))
	} else {
		VMASKMOVPS(v, s.mask, at(base, 0).Idx(s.index, 4))
	}
}

// stream emits body for whole vectors, and once more for what is left of count.
func stream(count reg.Register, body func(lanes)) {
	index := GP64()
	XORQ(index, index)
	Label("whole")
	CMPQ(count, U8(8))
	JL(LabelRef("rest"))
	body(lanes{index: index})
	ADDQ(U8(8), index)
	SUBQ(U8(8), count)
	JMP(LabelRef("whole"))

	Label("rest")
	TESTQ(count, count)
	JZ(LabelRef("done"))
	mask := YMM()
	VMOVQ(count, mask.AsX())
	VPBROADCASTD(mask.AsX(), mask)
	VPCMPGTD(laneNumbers, mask, mask)
	body(lanes{index, mask})
	Label("done")
}

// eachVector emits body for a slice whose length is a multiple of 8 other than 0.
func eachVector(slice string, body func(Mem)) {
	pointer := load(Param(slice).Base())
	countDown(load(Param(slice).Len()), 8, func() {
		body(at(pointer, 0))
		advance(pointer, 32)
	})
}

func combine(name string, instruction func(...Op)) {
	kernel(name, "func(dst, a, b []float32)", func() {
		dst, a, b := load(Param("dst").Base()), load(Param("a").Base()), load(Param("b").Base())
		stream(load(Param("dst").Len()), func(s lanes) {
			v := s.load(a)
			instruction(s.load(b), v, v)
			s.store(v, dst)
		})
	})
}

func total(name string, accumulate func(x, sum vec)) {
	kernel(name, "func(x []float32) float32", func() {
		x, sum := load(Param("x").Base()), zeroVec()
		stream(load(Param("x").Len()), func(s lanes) { accumulate(s.load(x), sum) })
		reduce(binary(VADDPS), sum)
		VMOVSS(sum.AsX(), address(ReturnIndex(0)))
	})
}

// expLimit bounds the argument of exp, so that its results, and their products, are not subnormal.
const expLimit = 64

// exp overwrites x, and returns e^x for x ≤ expLimit. Below -expLimit it gives 0, and it keeps a NaN. It is
// latency-bound, so the series is summed in pairs of terms.
func exp(x vec) vec {
	// Adding this rounds to a whole number, and leaves that as an exponent field in the low bits.
	const rounder = 0x1.8p23 + 127
	inRange, power, whole, square := YMM(), loadVec(float(rounder)), YMM(), YMM()
	VCMPPS(notLessThan, float(-expLimit), x, inRange)
	VFMADD231PS(float(math.Log2E), x, power)
	VSUBPS(float(rounder), power, whole)
	VFNMADD231PS(float(math.Ln2), whole, x)
	VMULPS(x, x, square)

	series := loadVec(float(1.0 / 720))
	for _, terms := range [][2]float32{{1.0 / 24, 1.0 / 120}, {1.0 / 2, 1.0 / 6}, {1, 1}} {
		linear := loadVec(float(terms[0]))
		VFMADD231PS(float(terms[1]), x, linear)
		VFMADD213PS(linear, square, series)
	}
	VPSLLD(U8(23), power, power)
	VMULPS(power, series, series)
	VANDPS(inRange, series, series)
	return series
}

func sigmoid() {
	dst, x := load(Param("dst").Base()), load(Param("x").Base())
	one, limit := loadVec(float(1)), loadVec(float(expLimit))
	linear, cubic := broadcast(address(Param("linear"))), broadcast(address(Param("cubic")))
	stream(load(Param("dst").Len()), func(s lanes) {
		v, z := s.load(x), YMM()
		VMULPS(cubic, v, z)
		VFNMSUB213PS(linear, v, z)
		VMULPS(v, z, z)
		VMINPS(z, limit, z)
		denominator := exp(z)
		VADDPS(one, denominator, denominator)
		VDIVPS(denominator, one, v)
		s.store(v, dst)
	})
}

func softmax() {
	state := Dereference(Param("state"))
	sumsAt, highestAt := address(state.Field("Sums").Index(0)), address(state.Field("Highest"))
	before, highest := broadcast(highestAt), broadcast(highestAt)
	eachVector("scores", func(scores Mem) { VMAXPS(scores, highest, highest) })
	reduce(binary(VMAXPS), highest)
	VMOVSS(highest.AsX(), highestAt)

	VSUBPS(highest, before, before)
	shrink, sums := exp(before), YMM()
	VMULPS(sumsAt, shrink, sums)
	eachVector("scores", func(scores Mem) {
		v := loadVec(scores)
		VSUBPS(highest, v, v)
		weights := exp(v)
		VMOVUPS(weights, scores)
		VADDPS(weights, sums, sums)
	})
	VMOVUPS(sums, sumsAt)
	eachVector("acc", func(acc Mem) {
		v := YMM()
		VMULPS(acc, shrink, v)
		VMOVUPS(v, acc)
	})
}
