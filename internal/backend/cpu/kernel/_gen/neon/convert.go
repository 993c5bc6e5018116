package main

import "math"

func conversions() {
	widen("widenF32NEON", 4, func(d v, src string, quarter int) { load(16, d, src, 16*quarter) })
	widen("widenF16NEON", 2, halves(fcvtl))
	widen("widenBF16NEON", 2, halves(shll))
	kernel("narrowF16NEON", "(dst []byte, src []float32)", 48, func() {
		narrow(func(low, high v) {
			fcvtn(low, low)
			fcvtn2(low, high)
		})
	})
	kernel("narrowBF16NEON", "(dst []byte, src []float32)", 48, narrowBF16)
	kernel("quantizeInt8NEON", "(dst []byte, src []float32, group int)", 56, quantize)
}

func halves(convert func(d, n v)) func(d v, src string, quarter int) {
	return func(d v, src string, quarter int) {
		load(8, d, src, 8*quarter)
		convert(d, d)
	}
}

func widen(name string, size int, read func(d v, src string, quarter int)) {
	kernel(name, "(dst []float32, stride int, src []byte, next uintptr)", 64, func() {
		asm("MOVD dst_base+0(FP), R0")
		asm("MOVD stride+24(FP), R1")
		asm("MOVD src_base+32(FP), R2")
		asm("MOVD src_len+40(FP), R3")
		asm("MOVD next+56(FP), R4")
		countDown("R3", 16*size, func() {
			asm("PRFM (R4), PLDL2KEEP")
			for quarter := range 4 {
				read(v(quarter), "R2", quarter)
				store(16, v(quarter), "R0", 16*quarter)
			}
			advance("R2", 16*size)
			advance("R4", 16*size)
			asm("ADD R1<<2, R0")
		})
	})
}

// narrow stores the eight 16-bit numbers that pack leaves in low.
func narrow(pack func(low, high v)) {
	asm("MOVD dst_base+0(FP), R0")
	eachVector("src", 24, 8, func(src string) {
		load(16, 0, src, 0)
		load(16, 1, src, 16)
		pack(0, 1)
		store(16, 0, "R0", 0)
		advance("R0", 16)
	})
}

func narrowBF16() {
	const rounded, isNumber, ones, half, quiet v = 2, 3, 4, 5, 6
	bits(ones, 1)
	bits(half, 0x7fff)
	bits(quiet, 0x400000)
	narrow(func(low, high v) {
		for _, x := range []v{low, high} {
			ushr(rounded, x, 16)
			and(rounded, rounded, ones)
			add(rounded, rounded, half)
			add(rounded, rounded, x)
			fcmeq(isNumber, x, x)
			orr(x, x, quiet)
			bit(x, rounded, isNumber)
		}
		uzp2H(low, low, high)
	})
}

func quantize() {
	const largest, inverse, sums, top, least v = 4, 5, 6, 7, 8
	const dst, src, remaining, group, ahead, count = "R0", "R1", "R2", "R3", "R4", "R5"
	asm("MOVD dst_base+0(FP), %s", dst)
	asm("MOVD src_base+24(FP), %s", src)
	asm("MOVD src_len+32(FP), %s", remaining)
	asm("MOVD group+48(FP), %s", group)
	float(top, math.MaxInt8)
	float(least, 1e-20) // kernel.leastMagnitude
	countDown(remaining, group, func() {
		move(largest, least)
		asm("MOVD %s, %s", src, ahead)
		asm("MOVD %s, %s", group, count)
		countDown(count, 4, func() {
			load(16, 0, ahead, 0)
			fabs(0, 0)
			fmax(largest, largest, 0)
			advance(ahead, 16)
		})
		fmaxv(largest, largest)
		dup0(largest, largest)
		fdiv(inverse, top, largest)

		zero(sums)
		asm("MOVD %s, %s", group, count)
		countDown(count, 16, func() {
			for codes := range v(4) {
				load(16, codes, src, 16*int(codes))
				fmul(codes, codes, inverse)
				fcvtns(codes, codes)
				sub(sums, sums, codes)
			}
			uzp1H(0, 0, 1)
			uzp1H(2, 2, 3)
			uzp1B(0, 0, 2)
			store(16, 0, dst, 0)
			advance(src, 64)
			advance(dst, 16)
		})

		// The kernel.groupTrailer: scale, negSum and centring.
		fdiv(largest, largest, top)
		store(4, largest, dst, 0)
		addp(sums, sums, sums)
		shl(0, sums, 3)
		uzp1H(0, 0, 0)
		store(4, 0, dst, 8)
		addp(sums, sums, sums)
		scvtf(sums, sums)
		store(4, sums, dst, 4)
		advance(dst, 12)
	})
}
