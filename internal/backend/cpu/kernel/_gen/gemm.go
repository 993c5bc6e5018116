package main

import (
	"fmt"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa is what the GEMMs need to know about an instruction set. A panel is two vectors wide.
type isa struct {
	vectorBytes  int
	maxHeight    int
	widePanels   []int // of the wide kernel of each height that leaves registers to spare
	registers    []reg.Register
	and, xor     func(a, b, dst Op)
	vpdpbusd     func(...Op)
	broadcast128 func(src, dst Op)
}

var (
	avx2   = isa{32, 6, []int{4, 2, 2}, vectorRegisters(reg.S256, 16), VPAND, VPXOR, vexVPDPBUSD, VBROADCASTI128}
	avx512 = isa{64, 8, []int{4, 2, 2}, vectorRegisters(reg.S512, 32), binary(VPANDD), binary(VPXORD), VPDPBUSD, vbroadcasti32x4}
)

func vbroadcasti32x4(src, dst Op) { VBROADCASTI32X4(src, dst) }

func vectorRegisters(size reg.Spec, count int) (registers []reg.Register) {
	for i := range count {
		registers = append(registers, reg.Vector.Lookup(reg.Index(i), size))
	}
	return registers
}

// gemm is a family of kernels. Its body emits the work on one tile.
type gemm struct {
	name string
	isa
	body func(*tile)
}

func gemms() []gemm {
	avx2Runs := avx2 // a run's sums need registers too
	avx2Runs.maxHeight, avx2Runs.widePanels = 4, []int{4, 2}
	avx2Table := avx2 // and so do a table and the entries that it gives
	avx2Table.maxHeight, avx2Table.widePanels = 5, []int{4, 2}
	return []gemm{
		{"f32AVX2", avx2, f32Tile}, {"f16AVX2", avx2, f16Tile}, {"bf16AVX2", avx2, bf16Tile},
		{"int8AVX2", avx2, int8Tile}, {"int4AVX2", avx2, int4Tile},
		{"int8DotAVX2", avx2Runs, int8RunsTile}, {"int4DotAVX2", avx2, int4DotTile},
		{"int8DotAVXVNNI", avx2, int8DotVNNITile}, {"int4DotAVXVNNI", avx2, int4DotVNNITile},

		{"f32AVX512", avx512, f32Tile}, {"f16AVX512", avx512, f16Tile}, {"bf16AVX512", avx512, bf16Tile},
		{"int8DotAVX512", avx512, int8DotTile}, {"int4DotAVX512", avx512, int4DotTile},
		{"int8DotAVX512VNNI", avx512, int8DotVNNITile}, {"int4DotAVX512VNNI", avx512, int4DotVNNITile},
		{"bf16DotAVX512", avx512, bf16DotTile},

		{"tableAVX2", avx2Table, tableTile}, {"tableDotAVX2", avx2, tableDotTile}, {"tableDotAVXVNNI", avx2, tableDotVNNITile},
		{"tableAVX512", avx512, tableTile}, {"tableDotAVX512", avx512, tableDotTile}, {"tableDotAVX512VNNI", avx512, tableDotVNNITile},

		{"fp8AVX2", avx2, fp8Tile}, {"fp8AVX512", avx512, fp8Tile},
	}
}

// generate emits the family's kernels, and returns the source of its kernel.Kernels.
func (p gemm) generate() string {
	emit := func(height, panels int) string {
		name := fmt.Sprintf("%sRows%dPanels%d", p.name, height, panels)
		kernel(name, "func(t *Tile)", func() { p.body(newTile(p.isa, height, panels)) })
		return name
	}
	var heights, wide []string
	for height := range p.maxHeight {
		heights = append(heights, emit(height+1, 1)+",\n")
	}
	for height, panels := range p.widePanels {
		wide = append(wide, fmt.Sprintf("{%d, %s},\n", panels, emit(height+1, panels)))
	}
	return fmt.Sprintf("Kernels{\nHeights: []func(*Tile){\n%s},\nWide: []Wide{\n%s},\n}", strings.Join(heights, ""), strings.Join(wide, ""))
}

// accumulator adds weights × input to one row's sums. It may overwrite input.
type accumulator func(weights pair, input reg.Register, sums pair)

// fused is the accumulator of an instruction that both multiplies and adds.
func fused(instruction func(...Op)) accumulator {
	return func(weights pair, input reg.Register, sums pair) {
		instruction(input, weights[0], sums[0])
		instruction(input, weights[1], sums[1])
	}
}

// unfused issues both multiplies before both adds, which spreads them best over the vector units.
func unfused(multiply, add func(...Op), scratch reg.Register) accumulator {
	return func(weights pair, input reg.Register, sums pair) {
		multiply(input, weights[0], scratch)
		multiply(input, weights[1], input)
		add(scratch, sums[0], sums[0])
		add(input, sums[1], sums[1])
	}
}
