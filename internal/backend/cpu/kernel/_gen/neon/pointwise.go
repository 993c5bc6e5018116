package main

import (
	"fmt"
	"math"
)

// The kernels that are left to plain Go, such as sums of rows, take a small part of a step.
func pointwise() {
	kernel("sigmoidNEON", "(dst, x []float32, linear, cubic float32)", 56, sigmoid)
	kernel("softmaxNEON", "(state *Softmax, scores, acc []float32)", 56, softmax)
}

// The registers that exp uses.
const (
	expLimit v = 16 + iota
	negExpLimit
	log2E
	ln2High
	ln2Low
	whole
	power
	underflow
	even
	odd
	firstTerm // and one for each further term
)

// terms are those of the series of exp, from the highest power to the first. The last counts twice.
var terms = []float32{1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1}

const one = firstTerm + 5

func prepareExp() {
	const high = 0.693359375 // has few bits, so that its multiples are exact
	for i, x := range []float32{64, -64, math.Log2E, high, math.Ln2 - high} {
		float(expLimit+v(i), x)
	}
	for i, term := range terms {
		float(firstTerm+v(i), term)
	}
}

// exp turns x ≤ expLimit into e^x. Below -expLimit it gives 0, and it keeps a NaN.
func exp(x v) {
	fcmgt(underflow, negExpLimit, x)
	fmul(power, x, log2E)
	fcvtns(power, power)
	scvtf(whole, power)
	fmls(x, whole, ln2High)
	fmls(x, whole, ln2Low)
	series := firstTerm
	for i := range v(len(terms)) {
		next := even + i%2
		move(next, min(firstTerm+i+1, one))
		fmla(next, series, x)
		series = next
	}
	shl(power, power, 23)
	add(x, series, power)
	bic(x, x, underflow)
}

// eachVector emits body for a slice whose length is a multiple of step other than 0.
func eachVector(slice string, offset, step int, body func(pointer string)) {
	asm("MOVD %s_base+%d(FP), R1", slice, offset)
	asm("MOVD %s_len+%d(FP), R2", slice, offset+8)
	countDown("R2", step, func() {
		body("R1")
		advance("R1", 4*step)
	})
}

func sigmoid() {
	const x, z, linear, cubic v = 0, 1, 2, 3
	prepareExp()
	asm("FMOVS linear+48(FP), F%d", linear)
	asm("FMOVS cubic+52(FP), F%d", cubic)
	dup0(linear, linear)
	dup0(cubic, cubic)
	asm("MOVD dst_base+0(FP), R0")
	asm("MOVD x_base+24(FP), R1")
	asm("MOVD dst_len+8(FP), R2")
	for _, lanes := range []int{4, 1} {
		fmt.Fprintf(&assembly, "by%d:\n", lanes)
		asm("CMP $%d, R2", lanes)
		asm("BLT after%d", lanes)
		load(4*lanes, x, "R1", 0)
		fmul(z, x, x)
		fmul(z, z, cubic)
		fadd(z, z, linear)
		fmul(z, z, x)
		fneg(z, z)
		fmin(z, z, expLimit)
		exp(z)
		fadd(z, z, one)
		fdiv(x, one, z)
		store(4*lanes, x, "R0", 0)
		advance("R0", 4*lanes)
		advance("R1", 4*lanes)
		asm("SUB $%d, R2", lanes)
		asm("B by%d", lanes)
		fmt.Fprintf(&assembly, "after%d:\n", lanes)
	}
}

func softmax() {
	const x, shrink, highest, firstSums v = 0, 1, 2, 3
	prepareExp()
	asm("MOVD state+0(FP), R0")
	asm("FMOVS Softmax_Highest(R0), F%d", shrink)
	dup0(shrink, shrink)
	move(highest, shrink)
	eachVector("scores", 8, 4, func(scores string) {
		load(16, x, scores, 0)
		fmax(highest, highest, x)
	})
	fmaxv(highest, highest)
	asm("FMOVS F%d, Softmax_Highest(R0)", highest)
	dup0(highest, highest)

	fsub(shrink, shrink, highest)
	exp(shrink)
	asm("ADD $Softmax_Sums, R0")
	for half := range 2 {
		load(16, x, "R0", 16*half)
		fmul(firstSums+v(half), x, shrink)
	}
	eachVector("scores", 8, 8, func(scores string) {
		for half := range 2 {
			load(16, x, scores, 16*half)
			fsub(x, x, highest)
			exp(x)
			store(16, x, scores, 16*half)
			fadd(firstSums+v(half), firstSums+v(half), x)
		}
	})
	for half := range 2 {
		store(16, firstSums+v(half), "R0", 16*half)
	}
	eachVector("acc", 32, 4, func(acc string) {
		load(16, x, acc, 0)
		fmul(x, x, shrink)
		store(16, x, acc, 0)
	})
}
