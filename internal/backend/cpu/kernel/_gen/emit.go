package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// kernel emits a function that keeps no pointer.
func kernel(name, signature string, body func()) {
	TEXT(name, NOSPLIT, signature)
	Pragma("noescape")
	labels = 0
	body()
	VZEROUPPER()
	RET()
}

var labels int

func newLabel(name string) string {
	labels++
	return fmt.Sprintf("%s%d", name, labels)
}

// countDown repeats body, at least once, until it has taken count to zero in steps.
func countDown(count reg.Register, step int, body func()) {
	loop := newLabel("loop")
	Label(loop)
	body()
	SUBQ(U32(step), count)
	JG(LabelRef(loop))
}

func load(c gotypes.Component) reg.Register { return Load(c, GP64()) }

func address(c gotypes.Component) Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func copyOf(r reg.Register) reg.Register {
	duplicate := GP64()
	MOVQ(r, duplicate)
	return duplicate
}

func at(base reg.Register, offset int) Mem { return Mem{Base: base, Disp: offset} }

func advance(pointer reg.Register, bytes int) { ADDQ(U32(bytes), pointer) }

var constants = map[uint32]Mem{}

// bits returns a 256-bit constant with pattern in every lane.
func bits(pattern uint32) Mem {
	if _, ok := constants[pattern]; !ok {
		constants[pattern] = GLOBL(fmt.Sprintf("lanes%08x", pattern), RODATA|NOPTR)
		for i := range 4 {
			DATA(8*i, U64(uint64(pattern)<<32|uint64(pattern)))
		}
	}
	return constants[pattern]
}

func float(x float32) Mem { return bits(math.Float32bits(x)) }

// vec is a 256-bit register that avo allocates.
type vec = reg.VecVirtual

func loadVec(src Op) vec {
	v := YMM()
	VMOVUPS(src, v)
	return v
}

func broadcast(src Op) vec {
	v := YMM()
	VBROADCASTSS(src, v)
	return v
}

func zeroVec() vec {
	v := YMM()
	VXORPS(v, v, v)
	return v
}

// reduce combines the lanes of v, and leaves the result in all of them.
func reduce(combine func(a, b, dst Op), v vec) {
	other := YMM()
	VPERM2F128(U8(1), v, v, other)
	combine(other, v, v)
	for _, order := range []U8{0b01_00_11_10, 0b10_11_00_01} {
		VPERMILPS(order, v, other)
		combine(other, v, v)
	}
}

// binary gives an instruction with AVX-512 forms, which avo makes variadic, a plain signature.
func binary(instruction func(...Op)) func(a, b, dst Op) {
	return func(a, b, dst Op) { instruction(a, b, dst) }
}
