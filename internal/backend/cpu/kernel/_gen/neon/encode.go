package main

import (
	"fmt"
	"math"
)

// Go's assembler lacks most vector arithmetic, so all of it is encoded here. Operands are in the
// manual's order, destination first, and work on four 32-bit lanes unless the name says otherwise.

// v is a vector register.
type v uint32

func (r v) String() string { return fmt.Sprint("v", uint32(r)) }

func word(encoding uint32, format string, args ...any) {
	asm("WORD $0x%08x // %s", encoding, fmt.Sprintf(format, args...))
}

func binary(name string, opcode uint32) func(d, n, m v) {
	return func(d, n, m v) { word(opcode|uint32(m<<16|n<<5|d), "%s %v, %v, %v", name, d, n, m) }
}

func unary(name string, opcode uint32) func(d, n v) {
	return func(d, n v) { word(opcode|uint32(n<<5|d), "%s %v, %v", name, d, n) }
}

// byLane is an instruction whose last operand is one lane.
func byLane(name string, opcode uint32) func(d, n, m v, lane int) {
	return func(d, n, m v, lane int) {
		word(opcode|uint32(lane&1<<21|lane>>1<<11)|uint32(m<<16|n<<5|d), "%s %v, %v, %v[%d]", name, d, n, m, lane)
	}
}

// shift's opcode has the field for a count of 0, to which a count adds in the given direction.
func shift(name string, opcode uint32, direction int) func(d, n v, count int) {
	return func(d, n v, count int) {
		word((opcode+uint32(direction*count<<16))|uint32(n<<5|d), "%s %v, %v, %d", name, d, n, count)
	}
}

var (
	fadd  = binary("fadd", 0x4e20d400)
	fsub  = binary("fsub", 0x4ea0d400)
	fmul  = binary("fmul", 0x6e20dc00)
	fdiv  = binary("fdiv", 0x6e20fc00)
	fmla  = binary("fmla", 0x4e20cc00)
	fmls  = binary("fmls", 0x4ea0cc00)
	fmax  = binary("fmax", 0x4e20f400)
	fmin  = binary("fmin", 0x4ea0f400)
	fcmgt = binary("fcmgt", 0x6ea0e400)
	fcmeq = binary("fcmeq", 0x4e20e400)
	add   = binary("add", 0x4ea08400)
	sub   = binary("sub", 0x6ea08400)
	addp  = binary("addp", 0x4ea0bc00)
	and   = binary("and", 0x4e201c00)
	bic   = binary("bic", 0x4e601c00)
	orr   = binary("orr", 0x4ea01c00)
	eor   = binary("eor", 0x6e201c00)
	ushl  = binary("ushl", 0x6ea04400)
	bit   = binary("bit", 0x6ea01c00)
	uzp1H = binary("uzp1.8h", 0x4e401800)
	uzp2H = binary("uzp2.8h", 0x4e405800)
	uzp1B = binary("uzp1.16b", 0x4e001800)
	tbl   = binary("tbl.16b", 0x4e000000)

	fabs   = unary("fabs", 0x4ea0f800)
	fneg   = unary("fneg", 0x6ea0f800)
	fmaxv  = unary("fmaxv", 0x6e30f800)
	frintn = unary("frintn", 0x4e218800)
	scvtf  = unary("scvtf", 0x4e21d800)
	fcvtns = unary("fcvtns", 0x4e21a800)
	fcvtl  = unary("fcvtl", 0x0e217800)
	fcvtl2 = unary("fcvtl2", 0x4e217800)
	fcvtn  = unary("fcvtn", 0x0e216800)
	fcvtn2 = unary("fcvtn2", 0x4e216800)
	shll   = unary("shll", 0x2e613800)
	uxtlB  = unary("uxtl.8h", 0x2f08a400)
	uxtlH  = unary("uxtl", 0x2f10a400)
	sxtlB  = unary("sxtl.8h", 0x0f08a400)
	sxtlH  = unary("sxtl", 0x0f10a400)
	dup0   = unary("dup[0]", 0x4e040400)

	fmlaLane = byLane("fmla", 0x4f801000)
	fmulLane = byLane("fmul", 0x4f809000)
	sdotLane = byLane("sdot", 0x4f80e000)

	shl   = shift("shl", 0x4f205400, 1)
	ushr  = shift("ushr", 0x6f400400, -1)
	sshr  = shift("sshr", 0x4f400400, -1)
	sshll = shift("sshll.8h", 0x0f08a400, 1)
	ushrB = shift("ushr.16b", 0x6f100400, -1)
)

func move(d, n v) { orr(d, n, n) }

func zero(d v) { asm("VMOVI $0, V%d.B16", d) }

// bits puts pattern in every lane, by way of R20.
func bits(d v, pattern uint32) {
	asm("MOVW $%d, R20", int32(pattern))
	asm("VDUP R20, V%d.S4", d)
}

func float(d v, x float32) { bits(d, math.Float32bits(x)) }

var moves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// load reads size bytes into the low end of d, and clears the rest.
func load(size int, d v, base string, offset int) {
	asm("%s %d(%s), F%d", moves[size], offset, base, d)
}

func store(size int, r v, base string, offset int) {
	asm("%s F%d, %d(%s)", moves[size], r, offset, base)
}

func advance(pointer string, bytes int) { asm("ADD $%d, %s", bytes, pointer) }
