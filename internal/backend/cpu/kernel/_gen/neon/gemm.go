package main

import (
	"fmt"
	"strings"
)

// A panel is four vectors wide. A row's activations are read several at a time, and used by lane.
const (
	maxHeight = 5
	unroll    = 8 // kernel.Unroll
	lineBytes = 64
)

// The registers of a GEMM. Accumulators come first, and the rows' pointers start at R10.
const (
	firstInput  v = 4 * maxHeight
	firstWeight   = firstInput + maxHeight
	scratch     v = 29
	stored      v = 30
	mask        v = 31

	nextRow, inStride, firstSums, sumStride, prefetch, prefetchStep = "R1", "R2", "R3", "R4", "R5", "R6"
	repeat, panel, depth, inputs, group, sumRow                     = "R7", "R8", "R9", "R15", "R19", "R21"
)

// tile is the height of the kernel being written.
type tile int

func sum(row, quarter int) v { return v(4*row + quarter) }

func rowPointer(row int) string { return fmt.Sprint("R", 10+row) }

func gemms() {
	for _, p := range []struct {
		name string
		body func(tile)
	}{
		{"f32", tile.f32}, {"f16", tile.f16}, {"bf16", tile.bf16},
		{"int8", func(t tile) { t.converting(8, 0, 8, 16, 24) }},
		{"int4", func(t tile) { t.converting(4, 0, 8, 16, 24, 4, 12, 20, 28) }},
		{"int8Dot", tile.int8Dot}, {"int4Dot", tile.int4Dot},
		{"table", tile.table}, {"tableDot", tile.tableDot}, {"fp8", tile.fp8},
	} {
		var names []string
		for height := 1; height <= maxHeight; height++ {
			name := fmt.Sprintf("%sNEONRows%d", p.name, height)
			kernel(name, "(t *Tile)", 8, func() { p.body(tile(height)) })
			names = append(names, name)
		}
		fmt.Fprintf(&declarations, "\nvar %sNEON = Kernels{Heights: []func(*Tile){\n%s,\n}}\n", p.name, strings.Join(names, ",\n"))
	}
}

// each runs body for each tile, with the pointers at its start.
func (t tile) each(body func()) {
	asm("MOVD t+0(FP), R0")
	for _, field := range [][2]string{
		{"In", nextRow}, {"InStride", inStride}, {"Sums", firstSums}, {"SumStride", sumStride}, {"Group", group},
		{"Prefetch", prefetch}, {"PrefetchStep", prefetchStep}, {"Repeat", repeat},
	} {
		asm("MOVD Tile_%s(R0), %s", field[0], field[1])
	}
	countDown(repeat, 1, func() {
		for row := range int(t) {
			asm("MOVD %s, %s", nextRow, rowPointer(row))
			asm("ADD %s, %s", inStride, nextRow)
		}
		asm("MOVD Tile_Weights(R0), %s", panel)
		asm("MOVD Tile_Depth(R0), %s", depth)
		body()
		for range t {
			asm("ADD %s<<2, %s", sumStride, firstSums)
		}
	})
}

// eachRow visits the rows, with sumRow at each one's sums in memory.
func (t tile) eachRow(visit func(row int)) {
	asm("MOVD %s, %s", firstSums, sumRow)
	for row := range int(t) {
		visit(row)
		asm("ADD %s<<2, %s", sumStride, sumRow)
	}
}

func (t tile) loadInputs(size, offset int) {
	for row := range int(t) {
		load(size, firstInput+v(row), rowPointer(row), offset)
	}
}

// step unpacks each quarter of the weights, and combines it with a lane of each row's inputs.
func (t tile) step(lane int, unpack func(d v, quarter int), accumulate func(d, n, m v, lane int)) {
	for quarter := range 4 {
		weights := firstWeight + v(quarter)
		unpack(weights, quarter)
		for row := range int(t) {
			accumulate(sum(row, quarter), weights, firstInput+v(row), lane)
		}
	}
}

func loadCells(d v, line, quarter int) { load(16, d, panel, line*lineBytes+16*quarter) }

// floatIteration multiplies float32 activations by the weights that unpack gives for each input.
func (t tile) floatIteration(unpack func(d v, input, quarter int)) {
	for input := range unroll {
		if input%4 == 0 {
			t.loadInputs(16, 4*input)
		}
		t.step(input%4, func(d v, quarter int) { unpack(d, input, quarter) }, fmlaLane)
	}
}

// endIteration prefetches as much as one iteration of the K loop has read, and advances the pointers.
func (t tile) endIteration(inBytes, panelBytes int) {
	for offset := 0; offset < panelBytes; offset += 64 {
		asm("PRFM %d(%s), PLDL2KEEP", offset, prefetch)
	}
	asm("ADD %s, %s", prefetchStep, prefetch)
	t.skip(inBytes, panelBytes)
}

func (t tile) skip(inBytes, panelBytes int) {
	for row := range int(t) {
		advance(rowPointer(row), inBytes)
	}
	advance(panel, panelBytes)
}

// floating keeps the sums in registers from the first input to the last.
func (t tile) floating(weightSize int, unpack func(d v, input, quarter int)) {
	transfer := func(direction func(int, v, string, int)) {
		t.eachRow(func(row int) {
			for quarter := range 4 {
				direction(16, sum(row, quarter), sumRow, 16*quarter)
			}
		})
	}
	t.each(func() {
		transfer(load)
		countDown(depth, unroll, func() {
			t.floatIteration(unpack)
			t.endIteration(4*unroll, 16*unroll*weightSize)
		})
		transfer(store)
	})
}

func (t tile) f32() { t.floating(4, loadCells) }

func (t tile) f16() {
	t.floating(2, func(d v, input, quarter int) {
		load(8, d, panel, 32*input+8*quarter)
		fcvtl(d, d)
	})
}

func (t tile) bf16() {
	bits(mask, 0xffff0000)
	t.floating(2, func(d v, input, quarter int) {
		loadCells(d, input/2, quarter)
		if input%2 == 0 {
			shl(d, d, 16)
		} else {
			and(d, d, mask)
		}
	})
}

// The lanes of a row's trailer.
const scaleLane, negSumLane = 0, 1

// eachGroup emits the loop over quantization groups, whose codes are followed by scaleBytes for each output.
// finish runs for each quarter of the panel, with the pointer at those bytes and the trailers in the inputs.
func (t tile) eachGroup(inputSize, codeBits, scaleBytes int, iteration func(), finish func(quarter int)) {
	const trailerBytes = 12
	t.each(func() {
		countDown(depth, group, func() {
			for r := range v(4 * t) {
				zero(r)
			}
			asm("MOVD %s, %s", group, inputs)
			countDown(inputs, unroll, func() {
				iteration()
				t.endIteration(inputSize*unroll, 2*unroll*codeBits)
			})
			t.loadInputs(8, 0)
			for quarter := range 4 {
				finish(quarter)
			}
			t.skip(trailerBytes, scaleBytes*16)
		})
	})
}

// addScaled adds a quarter of a row's dot products to memory, times the scales of both operands.
func addScaled(row, quarter int, scales v) {
	fmulLane(scratch, scales, firstInput+v(row), scaleLane)
	load(16, stored, sumRow, 16*quarter)
	fmla(stored, sum(row, quarter), scratch)
	store(16, stored, sumRow, 16*quarter)
}

// integer takes each group's dot products with the codes, and then scales them and adds them to memory.
// widenZeros turns four bytes into 32-bit numbers.
func (t tile) integer(inputSize, codeBits int, iteration func(), widenZeros func(v)) {
	scales, zeros := firstWeight, firstWeight+1
	t.eachGroup(inputSize, codeBits, 3, iteration, func(quarter int) {
		load(8, scales, panel, 8*quarter)
		fcvtl(scales, scales)
		load(4, zeros, panel, 32+4*quarter)
		widenZeros(zeros)
		scvtf(zeros, zeros)
		t.eachRow(func(row int) {
			dot := sum(row, quarter)
			if inputSize < 4 {
				scvtf(dot, dot)
			}
			fmlaLane(dot, zeros, firstInput+v(row), negSumLane)
			addScaled(row, quarter, scales)
		})
	})
}

// fp8 turns half a line of E4M3 codes into one vector of float16, and that into two of float32. Widening a code
// repeats its sign, so after the shift only the exponent's highest bit must be cleared.
func (t tile) fp8() {
	bits(mask, 0xbfffbfff)
	t.eachGroup(4, 8, 4, func() {
		t.floatIteration(func(d v, input, quarter int) {
			if quarter%2 == 1 {
				fcvtl2(d, d)
				return
			}
			halves := d + 1
			load(8, halves, panel, 16*input+4*quarter)
			sshll(halves, halves, 7)
			and(halves, halves, mask)
			fcvtl(d, halves)
		})
	}, func(quarter int) {
		load(16, firstWeight, panel, 16*quarter)
		t.eachRow(func(row int) { addScaled(row, quarter, firstWeight) })
	})
}

func widenUnsigned(r v) {
	uxtlB(r, r)
	uxtlH(r, r)
}

// converting turns each code into a float32, for activations that must not be rounded.
func (t tile) converting(codeBits int, shifts ...int) {
	bits(mask, 1<<codeBits-1)
	t.integer(4, codeBits, func() {
		t.floatIteration(func(d v, input, quarter int) {
			loadCells(d, input/len(shifts), quarter)
			if count := shifts[input%len(shifts)]; count > 0 {
				ushr(d, d, count)
			}
			and(d, d, mask)
			scvtf(d, d)
		})
	}, widenUnsigned)
}

// int8Dot subtracts 128 from the codes and from their zero points, since SDOT takes signed bytes.
func (t tile) int8Dot() {
	bits(mask, 0x80808080)
	t.integer(1, 8, func() {
		t.loadInputs(unroll, 0)
		for line := range unroll / 4 {
			t.step(line, func(d v, quarter int) {
				loadCells(d, line, quarter)
				eor(d, d, mask)
			}, sdotLane)
		}
	}, func(zeros v) {
		eor(zeros, zeros, mask)
		sxtlB(zeros, zeros)
		sxtlH(zeros, zeros)
	})
}

func (t tile) int4Dot() {
	bits(mask, 0x0f0f0f0f)
	t.integer(1, 4, func() {
		t.loadInputs(unroll, 0)
		t.step(0, func(d v, quarter int) {
			loadCells(d, 0, quarter)
			and(d, d, mask)
		}, sdotLane)
		t.step(1, func(d v, quarter int) {
			loadCells(d, 0, quarter)
			ushrB(d, d, 4)
		}, sdotLane)
	}, widenUnsigned)
}
