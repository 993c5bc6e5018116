package kernel

import (
	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/op"
)

func nativeSets() []*Set {
	neon := &Set{
		Name:   "neon",
		F32:    &GEMM{Width: 16, Weights: op.F32, Input: InputF32, Kernels: f32NEON},
		F16:    &GEMM{Width: 16, Weights: op.F16, Input: InputF32, Kernels: f16NEON},
		BF16:   &GEMM{Width: 16, Weights: op.BF16, Input: InputF32, Kernels: bf16NEON},
		FP8:    fp8GEMM(16, fp8NEON),
		Int8:   &GEMM{Width: 16, Shifts: byteShifts, Input: InputF32, Kernels: int8NEON},
		Int4:   &GEMM{Width: 16, Shifts: nibbleShifts, Input: InputF32, Kernels: int4NEON},
		MXFP4:  mxfp4GEMM(16, InputF32, tableNEON),
		Vector: neonVector(),
	}
	neon.BF16Dot, neon.Int8Dot, neon.Int4Dot, neon.MXFP4Dot = neon.BF16, neon.Int8, neon.Int4, neon.MXFP4
	if !cpuid.CPU.Supports(cpuid.ASIMDDP) {
		return []*Set{neon}
	}
	dot := *neon
	dot.Name = "neon-dot"
	dot.Int8Dot = &GEMM{Width: 16, Shifts: byteShifts, Input: InputInt8, Kernels: int8DotNEON}
	dot.Int4Dot = &GEMM{Width: 16, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotNEON}
	dot.MXFP4Dot = mxfp4GEMM(16, InputInt8, tableDotNEON)
	return []*Set{neon, &dot}
}

func neonVector() *Vector {
	v := plainVector()
	v.Sigmoid, v.Softmax = sigmoidNEON, softmaxNEON
	v.Widen[op.F32], v.Widen[op.F16], v.Widen[op.BF16] = widenF32NEON, widenF16NEON, widenBF16NEON
	v.Narrow[op.F16], v.Narrow[op.BF16] = narrowF16NEON, narrowBF16NEON
	v.QuantizeInt8 = quantizeInt8NEON
	v.FitGroup, v.EncodeGroup = fitGroupNEON, encodeGroupNEON
	return v
}
