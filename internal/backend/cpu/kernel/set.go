// Package kernel holds the CPU back end's inner loops: generated assembly for each instruction set, and the
// plain Go implementations that define what it computes.
//
// Kernels run on one thread and do not check their arguments. They are short, because Go cannot preempt
// assembly. A kernel's result for one row never depends on the other rows that it is given.
package kernel

import "github.com/aloft/aloft/internal/op"

//go:generate go -C _gen run . -out ../kernels_amd64.s -stubs ../kernels_amd64.go -tables ../tables_amd64.go -pkg kernel
//go:generate go -C _gen run ./neon

// Set is the kernels for one instruction set.
type Set struct {
	Name string
	// These GEMMs are named for the format of their weights, and take float32 activations.
	F32, F16, BF16, FP8, Int8, Int4, MXFP4 *GEMM
	// These are faster, and may round the activations: to bfloat16, or to integers in groups.
	BF16Dot, Int8Dot, Int4Dot, MXFP4Dot *GEMM
	*Vector
}

// Vector is the pointwise, reduction and packing kernels. A destination may be one of the sources.
type Vector struct {
	// Add and Mul combine len(dst) numbers of a and b.
	Add, Mul func(dst, a, b []float32)
	// Affine sets dst to x·scale + shift.
	Affine func(dst, x []float32, scale, shift float32)
	// Clamp sets dst to x, limited to [low, high]. A NaN stays a NaN.
	Clamp func(dst, x []float32, low, high float32)
	// Sum and SumSquares reduce x.
	Sum, SumSquares func(x []float32) float32
	// Sigmoid sets dst to sigmoid(linear·x + cubic·x³). SiLU, tanh and the tanh GELU are built from it.
	Sigmoid func(dst, x []float32, linear, cubic float32)
	// Softmax is one step of online softmax. It turns scores into weights relative to the highest score so
	// far, and rescales the state's sums and the output accumulator acc to match. Both lengths are
	// multiples of 8. A score of -Inf changes nothing.
	Softmax func(state *Softmax, scores, acc []float32)

	// Widen, indexed by the format of src, converts lines of Line numbers to float32, and puts them stride
	// numbers apart. It prefetches as many bytes as it reads, from next on.
	Widen [op.FP8 + 1]func(dst []float32, stride int, src []byte, next uintptr)
	// Narrow, indexed by the format of dst, rounds whole lines of float32 to that format.
	Narrow [op.FP8 + 1]func(dst []byte, src []float32)
	// These write whole groups of src in the Input forms that they are named for.
	QuantizeInt8, QuantizeInt16, QuantizeRuns func(dst []byte, src []float32, group int)

	// Transpose moves the 4-byte cell c of each of the 8 rows in src to dst[c·stride + 4·row].
	// A row is a multiple of 8 cells long.
	Transpose func(dst []byte, stride int, src []byte)
	// FitGroup finds the scales and zeros of op.Format.QuantizeGroup.
	FitGroup func(g *WeightGroup)
	// EncodeGroup writes the group's codes as cells, in the way that GEMM.Shifts describes.
	EncodeGroup func(dst []byte, stride int, g *WeightGroup, shifts []uint32)
}

// Line is the number of elements that conversions work on at a time.
const Line = 16

// Sets lists the instruction sets that this processor runs, from plain Go to the fastest.
func Sets() []*Set { return append([]*Set{plainSet()}, nativeSets()...) }

func plainSet() *Set {
	bf16 := plainGEMM(GEMM{Weights: op.BF16, Input: InputF32})
	return &Set{
		Name:     "go",
		F32:      plainGEMM(GEMM{Weights: op.F32, Input: InputF32}),
		F16:      plainGEMM(GEMM{Weights: op.F16, Input: InputF32}),
		BF16:     bf16,
		FP8:      plainGEMM(*fp8GEMM(plainWidth, Kernels{})),
		Int8:     plainGEMM(GEMM{Shifts: byteShifts, Input: InputF32}),
		Int4:     plainGEMM(GEMM{Shifts: nibbleShifts, Input: InputF32}),
		MXFP4:    plainGEMM(*mxfp4GEMM(plainWidth, InputF32, Kernels{})),
		BF16Dot:  bf16,
		Int8Dot:  plainGEMM(GEMM{Shifts: byteShifts, Input: InputInt16}),
		Int4Dot:  plainGEMM(GEMM{Shifts: nibbleShifts, Input: InputInt16}),
		MXFP4Dot: plainGEMM(*mxfp4GEMM(plainWidth, InputInt16, Kernels{})),
		Vector:   plainVector(),
	}
}
