package kernel

import "github.com/aloft/aloft/internal/op"

// CodeTable defines a 4-bit format whose values are not evenly spaced: a weight is Entries[code] × Unit × the
// scale of its group. The kernels look the codes up with a byte shuffle, and leave Unit to their caller.
//
// A group of 32 inputs in a panel of outputs o0, o1, ..., where k0 is the code of the first input:
//
//	          cell of o0: 4 bytes, each high|low nibble   cell of o1
//	line 0    k4|k0    k5|k1    k6|k2    k7|k3            k4|k0 ...
//	...
//	line 3    k28|k24  k29|k25  k30|k26  k31|k27          k28|k24 ...
//	scales    one byte for each output
type CodeTable struct {
	// Entries may be any numbers, except in the x86 kernels that take 8-bit activations and have no VNNI.
	// Their 16-bit sums hold a group of 32 with entries of at most MaxNarrowEntry in magnitude.
	Entries [16]int8
	Unit    float32
	// Scale is the type of the scales. In op.E8M0, the subnormal 2^-127 counts as 0 and NaN as an infinity. In
	// op.FP8, none may be negative or NaN.
	Scale op.DType
}

// MaxNarrowEntry is the largest magnitude of an entry that every set's kernels take.
const MaxNarrowEntry = 16

// e2m1 is the table of op.E2M1, whose values are whole numbers of halves.
var e2m1 = func() *CodeTable {
	table := &CodeTable{Unit: 0.5, Scale: op.E8M0}
	for code := range uint8(len(table.Entries)) {
		table.Entries[code] = int8(op.E2M1.Value(code) / table.Unit)
	}
	return table
}()

func mxfp4GEMM(width int, input Input, kernels Kernels) *GEMM {
	return &GEMM{Width: width, Shifts: nibbleShifts, Table: e2m1, Input: input, Kernels: kernels}
}

// WithScales returns a GEMM with p's table and kernels, whose scales have the given type.
func (p *GEMM) WithScales(dtype op.DType) *GEMM {
	other, table := *p, *p.Table
	other.Table, table.Scale = &table, dtype
	return &other
}

// TableScales returns the scales that end one group of a panel with a Table.
func (p *GEMM) TableScales(packed []byte) []uint8 { return packed[len(packed)-p.Width:] }
