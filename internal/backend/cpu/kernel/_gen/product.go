package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// unroll is kernel.Unroll.
const unroll = 8

// isa is what the products need to know about an instruction set. A panel is two vectors wide.
type isa struct {
	vectorBytes int
	maxHeight   int
	registers   []reg.Register
	and, xor    func(a, b, dst Op)
}

var (
	avx2   = isa{32, 6, vectorRegisters(reg.S256, 16), VPAND, VPXOR}
	avx512 = isa{64, 8, vectorRegisters(reg.S512, 32), binary(VPANDD), binary(VPXORD)}
)

func vectorRegisters(size reg.Spec, count int) (registers []reg.Register) {
	for i := range count {
		registers = append(registers, reg.Vector.Lookup(reg.Index(i), size))
	}
	return registers
}

// product is a family of kernels. Its body emits the work on one tile.
type product struct {
	name string
	isa
	body func(*tile)
}

func products() []product {
	return []product{
		{"f32AVX2", avx2, f32Tile}, {"f16AVX2", avx2, f16Tile}, {"bf16AVX2", avx2, bf16Tile},
		{"int8AVX2", avx2, int8Tile}, {"int4AVX2", avx2, int4Tile},
		{"int8DotAVX2", avx2, int8DotTile}, {"int4DotAVX2", avx2, int4DotTile},
		{"f32AVX512", avx512, f32Tile}, {"f16AVX512", avx512, f16Tile}, {"bf16AVX512", avx512, bf16Tile},
		{"int8DotAVX512", avx512, int8DotTile}, {"int4DotAVX512", avx512, int4DotTile},
		{"int8DotVNNI", avx512, int8DotVNNITile}, {"int4DotVNNI", avx512, int4DotVNNITile},
		{"bf16DotAVX512", avx512, bf16DotTile},
	}
}

// generate emits a kernel for each height, and returns their names.
func (p product) generate() (names []string) {
	for height := 1; height <= p.maxHeight; height++ {
		names = append(names, fmt.Sprintf("%sx%d", p.name, height))
		kernel(names[height-1], "func(t *Tile)", func() { p.body(newTile(p.isa, height)) })
	}
	return names
}

// tile is the registers of a kernel that keeps height × 2 vectors of sums.
type tile struct {
	isa
	height  int
	args    gotypes.Component
	sums    [][2]reg.Register
	weights [2]reg.Register
	input   reg.Register
	spare   []reg.Register

	inStride, sumStride reg.Register // in bytes
	prefetch            reg.Register
	prefetchStep        Mem
	// These move through the tile. A pointer in rows serves three rows.
	rows      []reg.Register
	panel     reg.Register
	firstSums reg.Register
}

func newTile(set isa, height int) *tile {
	t := &tile{isa: set, height: height, spare: set.registers, args: Dereference(Param("t"))}
	for range height {
		t.sums = append(t.sums, [2]reg.Register{t.take(), t.take()})
	}
	t.weights, t.input = [2]reg.Register{t.take(), t.take()}, t.take()
	return t
}

func (t *tile) take() reg.Register {
	r := t.spare[0]
	t.spare = t.spare[1:]
	return r
}

// constant returns pattern in every lane: in a register if one is spare, as it is with AVX-512.
func (t *tile) constant(pattern uint32) Op {
	if len(t.spare) == 0 {
		return bits(pattern)
	}
	r := t.take()
	VBROADCASTSS(bits(pattern), r)
	return r
}

// repeat runs body for each tile, with the pointers at its start and depth counting its inputs.
func (t *tile) repeat(body func(depth reg.Register)) {
	firstRow := load(t.args.Field("In").Base())
	t.firstSums = load(t.args.Field("Sums").Base())
	t.inStride, t.sumStride = load(t.args.Field("InStride")), load(t.args.Field("SumStride"))
	SHLQ(U8(2), t.sumStride)
	t.prefetch, t.prefetchStep = load(t.args.Field("Prefetch")), address(t.args.Field("PrefetchStep"))
	remaining := AllocLocal(8)
	MOVQ(load(t.args.Field("Repeat")), remaining)

	Label("tile")
	for row := range t.height {
		if row%3 == 0 {
			t.rows = append(t.rows, copyOf(firstRow))
		}
		ADDQ(t.inStride, firstRow)
	}
	t.panel = load(t.args.Field("Weights").Base())
	body(load(t.args.Field("Depth")))
	for range t.height {
		ADDQ(t.sumStride, t.firstSums)
	}
	DECQ(remaining)
	JG(LabelRef("tile"))
}

// in addresses a row's activations.
func (t *tile) in(row, offset int) Mem {
	if row%3 == 0 {
		return at(t.rows[row/3], offset)
	}
	return at(t.rows[row/3], offset).Idx(t.inStride, uint8(row%3))
}

// cells addresses one half of a line of 4-byte cells.
func (t *tile) cells(line, half int) Mem { return at(t.panel, (2*line+half)*t.vectorBytes) }

// eachSum visits the registers of sums with their places in memory.
func (t *tile) eachSum(halves []int, visit func(row int, sum reg.Register, memory Mem)) {
	pointer := copyOf(t.firstSums)
	for row := range t.height {
		if row > 0 {
			ADDQ(t.sumStride, pointer)
		}
		for _, half := range halves {
			visit(row, t.sums[row][half], at(pointer, half*t.vectorBytes))
		}
	}
}

// step loads the two halves of the weights, and combines them with a cell of each row.
func (t *tile) step(inOffset int, loadHalf func(half int, dst reg.Register), accumulate accumulator) {
	for half, weights := range t.weights {
		loadHalf(half, weights)
	}
	for row := range t.height {
		VBROADCASTSS(t.in(row, inOffset), t.input)
		accumulate(t.weights, t.input, t.sums[row])
	}
}

// accumulator adds the products of weights and input to one row's sums. It may overwrite input.
type accumulator func(weights [2]reg.Register, input reg.Register, sums [2]reg.Register)

// fused is the accumulator of an instruction that both multiplies and adds.
func fused(instruction func(...Op)) accumulator {
	return func(weights [2]reg.Register, input reg.Register, sums [2]reg.Register) {
		instruction(input, weights[0], sums[0])
		instruction(input, weights[1], sums[1])
	}
}

// unfused issues both products before both sums, which spreads them best over the vector units.
func unfused(multiply, add func(...Op), scratch reg.Register) accumulator {
	return func(weights [2]reg.Register, input reg.Register, sums [2]reg.Register) {
		multiply(input, weights[0], scratch)
		multiply(input, weights[1], input)
		add(scratch, sums[0], sums[0])
		add(input, sums[1], sums[1])
	}
}

// endTurn prefetches as much as one turn of the loop has read, and moves on.
func (t *tile) endTurn(inBytes, panelBytes int) {
	for offset := 0; offset < panelBytes; offset += 64 {
		PREFETCHT0(at(t.prefetch, offset))
	}
	ADDQ(t.prefetchStep, t.prefetch)
	t.skip(inBytes, panelBytes)
}

func (t *tile) skip(inBytes, panelBytes int) {
	for _, pointer := range t.rows {
		advance(pointer, inBytes)
	}
	advance(t.panel, panelBytes)
}

// masked loads src & mask.
func (t *tile) masked(src Mem, mask Op, dst reg.Register) {
	if IsMem(mask) {
		VMOVUPS(src, dst)
		t.and(mask, dst, dst)
	} else {
		t.and(src, mask, dst)
	}
}
