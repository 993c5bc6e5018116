package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// unroll is kernel.Unroll.
const unroll = 8

// pair is the two halves of a panel's width.
type pair = [2]reg.Register

// tile is the registers of a kernel that keeps the sums of some rows and panels.
type tile struct {
	isa
	height, panels int
	args           gotypes.Component
	sums           [][]pair // by panel and row
	weights        pair
	input          reg.Register
	spare          []reg.Register

	rows, columns       strided // of activations, and of weights
	firstSums, prefetch reg.Register
}

// strided addresses several streams that lie a stride apart, with a pointer for every three.
type strided struct {
	pointers []reg.Register
	stride   reg.Register
}

// newStrided leaves next at the stream after the last.
func newStrided(next, stride reg.Register, streams int) strided {
	s := strided{stride: stride}
	for i := range streams {
		if i%3 == 0 {
			s.pointers = append(s.pointers, copyOf(next))
		}
		if stride != nil {
			ADDQ(stride, next)
		}
	}
	return s
}

func (s strided) at(stream, offset int) Mem {
	if stream%3 == 0 {
		return at(s.pointers[stream/3], offset)
	}
	return at(s.pointers[stream/3], offset).Idx(s.stride, uint8(stream%3))
}

func (s strided) advance(bytes int) {
	for _, pointer := range s.pointers {
		advance(pointer, bytes)
	}
}

func newTile(set isa, height, panels int) *tile {
	t := &tile{isa: set, height: height, panels: panels, spare: set.registers, args: Dereference(Param("t"))}
	t.sums = make([][]pair, panels)
	for panel := range panels {
		for range height {
			t.sums[panel] = append(t.sums[panel], pair{t.take(), t.take()})
		}
	}
	t.weights, t.input = pair{t.take(), t.take()}, t.take()
	return t
}

func (t *tile) take() reg.Register {
	r := t.spare[0]
	t.spare = t.spare[1:]
	return r
}

func (t *tile) field(name string) Mem { return address(t.args.Field(name)) }

// constant returns pattern in every lane: in a register if one is spare, as it is with AVX-512.
func (t *tile) constant(pattern uint32) Op {
	if len(t.spare) == 0 {
		return bits(pattern)
	}
	r := t.take()
	VBROADCASTSS(bits(pattern), r)
	return r
}

// each runs body for each tile, with the pointers at its start and depth counting its inputs.
func (t *tile) each(body func(depth reg.Register)) {
	nextRow, inStride := load(t.args.Field("In").Base()), load(t.args.Field("InStride"))
	t.firstSums = load(t.args.Field("Sums").Base())
	start := func(panelStride reg.Register) {
		t.rows = newStrided(nextRow, inStride, t.height)
		t.columns = newStrided(load(t.args.Field("Weights").Base()), panelStride, t.panels)
		body(load(t.args.Field("Depth")))
	}
	if t.panels > 1 {
		start(load(t.args.Field("PanelStride")))
		return
	}
	t.prefetch = load(t.args.Field("Prefetch"))
	countDown(load(t.args.Field("Repeat")), 1, func() {
		start(nil)
		rowBytes := GP64()
		IMUL3Q(U32(4*t.height), t.field("SumStride"), rowBytes)
		ADDQ(rowBytes, t.firstSums)
	})
}

// eachSum visits one half of a panel's sums, each with its address in memory.
func (t *tile) eachSum(panel, half int, visit func(row int, sum reg.Register, memory Mem)) {
	pointer, stride := copyOf(t.firstSums), GP64()
	if panel > 0 {
		IMUL3Q(U32(4*panel), t.field("PanelSumStride"), stride)
		ADDQ(stride, pointer)
	}
	for row, sums := range t.sums[panel] {
		if row == 1 {
			MOVQ(t.field("SumStride"), stride)
		}
		if row > 0 {
			LEAQ(at(pointer, 0).Idx(stride, 4), pointer)
		}
		visit(row, sums[half], at(pointer, half*t.vectorBytes))
	}
}

func (t *tile) eachHalf(visit func(panel, half int)) {
	for panel := range t.panels {
		visit(panel, 0)
		visit(panel, 1)
	}
}

// step unpacks a line of each panel, and combines it with a cell of each row.
func (t *tile) step(inOffset, line, lineBytes int, unpack func(src Mem, dst reg.Register), accumulate accumulator) {
	for panel := range t.panels {
		for half, weights := range t.weights {
			unpack(t.columns.at(panel, line*lineBytes+half*lineBytes/2), weights)
		}
		for row, sums := range t.sums[panel] {
			VBROADCASTSS(t.rows.at(row, inOffset), t.input)
			accumulate(t.weights, t.input, sums)
		}
	}
}

// cellStep is step for cells of 4 bytes.
func (t *tile) cellStep(inOffset, line int, unpack func(src Mem, dst reg.Register), accumulate accumulator) {
	t.step(inOffset, line, 2*t.vectorBytes, unpack, accumulate)
}

// wideAhead is how far a wide kernel prefetches, in all its panels together.
const wideAhead = 3 << 10

// endIteration prefetches as much as one iteration of the K loop has read, and advances the pointers.
func (t *tile) endIteration(inBytes, panelBytes int) {
	for offset := 0; offset < panelBytes; offset += 64 {
		if t.panels == 1 {
			PREFETCHT0(at(t.prefetch, offset))
			continue
		}
		for panel := range t.panels {
			PREFETCHT0(t.columns.at(panel, wideAhead/t.panels+offset))
		}
	}
	if t.panels == 1 {
		ADDQ(t.field("PrefetchStep"), t.prefetch)
	}
	t.rows.advance(inBytes)
	t.columns.advance(panelBytes)
}

// The ways to unpack a vector of cells.

func whole(src Mem, dst reg.Register) { VMOVUPS(src, dst) }

func (t *tile) masked(mask Op) func(src Mem, dst reg.Register) {
	return func(src Mem, dst reg.Register) {
		if IsMem(mask) {
			VMOVUPS(src, dst)
			t.and(mask, dst, dst)
		} else {
			t.and(src, mask, dst)
		}
	}
}

// shifted also applies mask, unless that is nil.
func (t *tile) shifted(shift func(...Op), count uint8, mask Op) func(src Mem, dst reg.Register) {
	return func(src Mem, dst reg.Register) {
		VMOVUPS(src, dst)
		shift(U8(count), dst, dst)
		if mask != nil {
			t.and(mask, dst, dst)
		}
	}
}
