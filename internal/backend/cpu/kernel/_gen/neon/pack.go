package main

import "math"

func packing() {
	kernel("fitGroupNEON", "(group *WeightGroup)", 8, fitGroup)
	kernel("encodeGroupNEON", "(dst []byte, stride int, group *WeightGroup, shifts []uint32)", 64, encodeGroup)
}

// The registers of the packing kernels, which take a group's 8 rows in two halves.
const (
	weight v = iota
	code
	top
	unit
	scale
	inverse
	zeros
	lowStep
	highStep
	firstLocal
)

// openGroup reads the *WeightGroup in R0.
func openGroup() {
	asm("FMOVS WeightGroup_Top(R0), F%d", top)
	dup0(top, top)
	float(unit, 1)
	asm("ADD $WeightGroup_Scales, R0, R6")
	asm("ADD $WeightGroup_Zeros, R0, R7")
}

// startWeights points R1 at one half's weights, and sets R2 to the number of weights in both halves.
func startWeights(half int) {
	asm("MOVD WeightGroup_Weights(R0), R1")
	asm("MOVD (WeightGroup_Weights+8)(R0), R2")
	advance("R1", 16*half)
}

func nextWeight() {
	load(16, weight, "R1", 0)
	advance("R1", 32)
}

// nearest sets d to x·inverse, rounded and held between low and high.
func nearest(d, x, low, high v) {
	fmul(d, x, inverse)
	frintn(d, d)
	fmax(d, d, low)
	fmin(d, d, high)
}

// stepRange finds the lowest and the highest code, minus the zero point.
func stepRange() {
	fneg(lowStep, zeros)
	fsub(highStep, top, zeros)
}

// fitGroup does what op.Format.QuantizeGroup does, in the same order, with a row in each lane.
func fitGroup() {
	const (
		lowest v = firstLocal + iota
		spread
		clip
		none
		smallest
		squaredError
		leastError
		bestScale
		bestZeros
		first
		better
	)
	asm("MOVD group+0(FP), R0")
	openGroup()
	zero(none)
	float(smallest, 0x1p-24)
	for half := range 2 {
		zero(lowest)
		zero(spread)
		startWeights(half)
		countDown("R2", 8, func() {
			nextWeight()
			fmin(lowest, lowest, weight)
			fmax(spread, spread, weight)
		})
		fsub(spread, spread, lowest)
		fabs(lowest, lowest)
		bits(first, math.MaxUint32)

		asm("MOVD WeightGroup_Clips(R0), R3")
		asm("MOVD (WeightGroup_Clips+8)(R0), R4")
		countDown("R4", 1, func() {
			load(4, clip, "R3", 0)
			advance("R3", 4)
			fmulLane(scale, spread, clip, 0)
			fdiv(scale, scale, top)
			fcvtn(scale, scale)
			fcvtl(scale, scale)
			fmax(scale, scale, smallest)
			fdiv(inverse, unit, scale)
			fmulLane(zeros, lowest, clip, 0)
			nearest(zeros, zeros, none, top)
			stepRange()

			zero(squaredError)
			startWeights(half)
			countDown("R2", 8, func() {
				nextWeight()
				nearest(code, weight, lowStep, highStep)
				fmls(weight, code, scale)
				fmul(weight, weight, weight)
				fadd(squaredError, squaredError, weight)
			})
			fcmgt(better, leastError, squaredError)
			orr(better, better, first)
			zero(first)
			bit(bestScale, scale, better)
			bit(bestZeros, zeros, better)
			bit(leastError, squaredError, better)
		})
		store(16, bestScale, "R6", 16*half)
		store(16, bestZeros, "R7", 16*half)
	}
}

func encodeGroup() {
	const cell, count = firstLocal, firstLocal + 1
	asm("MOVD group+32(FP), R0")
	asm("MOVD stride+24(FP), R8")
	asm("MOVD shifts_len+48(FP), R9")
	asm("LSL $3, R9, R10")
	openGroup()
	for half := range 2 {
		load(16, scale, "R6", 16*half)
		load(16, zeros, "R7", 16*half)
		fdiv(inverse, unit, scale)
		stepRange()
		startWeights(half)
		asm("MOVD dst_base+0(FP), R5")
		countDown("R2", "R10", func() {
			zero(cell)
			asm("MOVD shifts_base+40(FP), R3")
			asm("MOVD R9, R4")
			countDown("R4", 1, func() {
				nextWeight()
				nearest(code, weight, lowStep, highStep)
				fadd(code, code, zeros)
				fcvtns(code, code)
				load(4, count, "R3", 0)
				advance("R3", 4)
				dup0(count, count)
				ushl(code, code, count)
				orr(cell, cell, code)
			})
			store(16, cell, "R5", 16*half)
			asm("ADD R8, R5")
		})
	}
}
