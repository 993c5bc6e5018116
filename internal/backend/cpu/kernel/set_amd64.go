package kernel

import (
	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/op"
)

// nativeSets builds each set from the one before it, and stops at the first that cannot run.
func nativeSets() (sets []*Set) {
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return sets
	}
	avx2 := Set{
		Name:    "avx2",
		F32:     &Product{Width: 16, Weights: op.F32, Input: InputF32, Kernels: f32AVX2},
		F16:     &Product{Width: 16, Weights: op.F16, Input: InputF32, Kernels: f16AVX2},
		BF16:    &Product{Width: 16, Weights: op.BF16, Input: InputF32, Kernels: bf16AVX2},
		Int8:    &Product{Width: 16, Shifts: byteShifts, Input: InputF32, Kernels: int8AVX2},
		Int4:    &Product{Width: 16, Shifts: nibbleShifts, Input: InputF32, Kernels: int4AVX2},
		Int8Dot: &Product{Width: 16, Shifts: wordShifts, Input: InputInt16, Kernels: int8DotAVX2},
		Int4Dot: &Product{Width: 16, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotAVX2},
		Vector:  avx2Vector(),
	}
	avx2.BF16Dot = avx2.BF16
	sets = append(sets, &avx2)

	if !cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL) {
		return sets
	}
	avx512 := avx2
	avx512.Name = "avx512"
	avx512.F32 = &Product{Width: 32, Weights: op.F32, Input: InputF32, Kernels: f32AVX512}
	avx512.F16 = &Product{Width: 32, Weights: op.F16, Input: InputF32, Kernels: f16AVX512}
	avx512.BF16 = &Product{Width: 32, Weights: op.BF16, Input: InputF32, Kernels: bf16AVX512}
	avx512.Int8Dot = &Product{Width: 32, Shifts: wordShifts, Input: InputInt16, Kernels: int8DotAVX512}
	avx512.Int4Dot = &Product{Width: 32, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotAVX512}
	avx512.BF16Dot = avx512.BF16
	sets = append(sets, &avx512)

	if !cpuid.CPU.Supports(cpuid.AVX512VNNI) {
		return sets
	}
	vnni := avx512
	vnni.Name = "avx512-vnni"
	vnni.Int8Dot = &Product{Width: 32, Shifts: byteShifts, Input: InputInt8, Kernels: int8DotVNNI}
	vnni.Int4Dot = &Product{Width: 32, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotVNNI}
	sets = append(sets, &vnni)

	if !cpuid.CPU.Supports(cpuid.AVX512BF16) {
		return sets
	}
	bf16 := vnni
	bf16.Name = "avx512-bf16"
	bf16.BF16Dot = &Product{Width: 32, Weights: op.BF16, Input: InputBF16, Kernels: bf16DotAVX512}
	return append(sets, &bf16)
}

// wordShifts lets a mask of the even bytes, and a shift of the odd ones, give pairs of neighbours.
var wordShifts = []uint32{0, 16, 8, 24}

func avx2Vector() *Vector {
	v := plainVector()
	v.Add, v.Mul, v.Affine = addAVX2, mulAVX2, affineAVX2
	v.Sum, v.SumSquares = sumAVX2, sumSquaresAVX2
	v.Swish, v.Softmax = swishAVX2, softmaxAVX2
	v.Widen[op.F32], v.Widen[op.F16], v.Widen[op.BF16] = widenF32AVX2, widenF16AVX2, widenBF16AVX2
	v.Narrow[op.F16], v.Narrow[op.BF16] = narrowF16AVX2, narrowBF16AVX2
	v.QuantizeInt8, v.QuantizeInt16 = quantizeInt8AVX2, quantizeInt16AVX2
	v.Transpose, v.FitGroup, v.EncodeGroup = transposeAVX2, fitGroupAVX2, encodeGroupAVX2
	return v
}
