package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Go's assembler lacks these instructions. Each takes three registers, in Go's order.

// vdpbf16ps is EVEX.512.F3.0F38.W0 52 /r.
func vdpbf16ps(operands ...Op) {
	rm, v, r := registerNumbers(operands)
	p0 := inverted(r, 3)<<7 | inverted(rm, 4)<<6 | inverted(rm, 3)<<5 | inverted(r, 4)<<4 | 0b10
	p1 := ^v&15<<3 | 0b110
	p2 := 0b10<<5 | inverted(v, 4)<<3
	raw("LONG", U32(0x62|p0<<8|p1<<16|p2<<24))
	raw("WORD", U16(0x52|modRM(r, rm)<<8))
}

// vexVPDPBUSD is VEX.256.66.0F38.W0 50 /r. The assembler knows only the form that needs AVX-512.
func vexVPDPBUSD(operands ...Op) {
	rm, v, r := registerNumbers(operands)
	p0 := inverted(r, 3)<<7 | 1<<6 | inverted(rm, 3)<<5 | 0b10
	p1 := ^v&15<<3 | 0b101
	raw("LONG", U32(0xc4|p0<<8|p1<<16|0x50<<24))
	raw("BYTE", U8(modRM(r, rm)))
}

func registerNumbers(operands []Op) (rm, v, r uint32) {
	number := func(i int) uint32 { return uint32(operands[i].(reg.Physical).PhysicalIndex()) }
	return number(0), number(1), number(2)
}

func inverted(number uint32, bit int) uint32 { return ^number >> bit & 1 }

func modRM(r, rm uint32) uint32 { return 0b11<<6 | r&7<<3 | rm&7 }

func raw(size string, value Op) { Instruction(&ir.Instruction{Opcode: size, Operands: []Op{value}}) }
