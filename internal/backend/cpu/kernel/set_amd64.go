package kernel

import (
	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/op"
)

func nativeSets() []*Set { return setsFor(&cpuid.CPU) }

// setsFor lists the sets that a processor can run, with its fastest last.
func setsFor(cpu *cpuid.CPUInfo) []*Set {
	has := cpu.Supports
	if !has(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	avx2 := avx2Set()
	sets := []*Set{avx2}
	if has(cpuid.AVXVNNI) {
		sets = append(sets, avx2.withVNNI("avx-vnni", int8DotAVXVNNI, int4DotAVXVNNI, tableDotAVXVNNI))
	}
	if !has(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL) {
		return sets
	}
	avx512 := avx512Set()
	if !has(cpuid.AVX512VNNI) {
		return append(sets, avx512)
	}
	vnni := avx512.withVNNI("avx512-vnni", int8DotAVX512VNNI, int4DotAVX512VNNI, tableDotAVX512VNNI)
	if !has(cpuid.AVX512BF16) {
		return append(sets, avx512, vnni)
	}
	bf16 := *vnni
	bf16.Name, bf16.BF16Dot = "avx512-bf16", &GEMM{Width: 32, Weights: op.BF16, Input: InputBF16, Kernels: bf16DotAVX512}
	// VDPBF16PS has half the throughput of the float32 FMAs that it replaces on Intel, and twice on AMD.
	if cpu.VendorID == cpuid.Intel {
		return append(sets, avx512, &bf16, vnni)
	}
	if cpu.Family >= zen5Family {
		bf16.readOneStream()
	}
	return append(sets, avx512, vnni, &bf16)
}

const zen5Family = 26

// readOneStream drops the wide kernels, for a core that reads one stream faster than several.
func (s *Set) readOneStream() {
	for _, p := range []**GEMM{&s.BF16Dot, &s.Int8Dot, &s.Int4Dot, &s.MXFP4Dot} {
		narrow := **p
		narrow.Wide = nil
		*p = &narrow
	}
}

// wordShifts orders a cell's bytes so that masking the even bytes, or shifting down the odd ones, gives two
// consecutive weights as 16-bit numbers.
var wordShifts = []uint32{0, 16, 8, 24}

func avx2Set() *Set {
	bf16 := &GEMM{Width: 16, Weights: op.BF16, Input: InputF32, Kernels: bf16AVX2}
	return &Set{
		Name:     "avx2",
		F32:      &GEMM{Width: 16, Weights: op.F32, Input: InputF32, Kernels: f32AVX2},
		F16:      &GEMM{Width: 16, Weights: op.F16, Input: InputF32, Kernels: f16AVX2},
		BF16:     bf16,
		FP8:      fp8GEMM(16, fp8AVX2),
		Int8:     &GEMM{Width: 16, Shifts: byteShifts, Input: InputF32, Kernels: int8AVX2},
		Int4:     &GEMM{Width: 16, Shifts: nibbleShifts, Input: InputF32, Kernels: int4AVX2},
		MXFP4:    mxfp4GEMM(16, InputF32, tableAVX2),
		BF16Dot:  bf16,
		Int8Dot:  &GEMM{Width: 16, Shifts: byteShifts, Input: InputRuns, Kernels: int8DotAVX2},
		Int4Dot:  &GEMM{Width: 16, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotAVX2},
		MXFP4Dot: mxfp4GEMM(16, InputInt8, tableDotAVX2),
		Vector:   avx2Vector(),
	}
}

// avx512Set has 512-bit forms of the GEMMs that dominate a step, and keeps the other kernels of AVX2.
func avx512Set() *Set {
	s := avx2Set()
	s.Name = "avx512"
	s.F32 = &GEMM{Width: 32, Weights: op.F32, Input: InputF32, Kernels: f32AVX512}
	s.F16 = &GEMM{Width: 32, Weights: op.F16, Input: InputF32, Kernels: f16AVX512}
	s.BF16 = &GEMM{Width: 32, Weights: op.BF16, Input: InputF32, Kernels: bf16AVX512}
	s.BF16Dot, s.FP8 = s.BF16, fp8GEMM(32, fp8AVX512)
	s.Int8Dot = &GEMM{Width: 32, Shifts: wordShifts, Input: InputInt16, Kernels: int8DotAVX512}
	s.Int4Dot = &GEMM{Width: 32, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4DotAVX512}
	s.MXFP4, s.MXFP4Dot = mxfp4GEMM(32, InputF32, tableAVX512), mxfp4GEMM(32, InputInt8, tableDotAVX512)
	return s
}

func (s *Set) withVNNI(name string, int8Dot, int4Dot, tableDot Kernels) *Set {
	vnni := *s
	vnni.Name = name
	vnni.Int8Dot = &GEMM{Width: s.F32.Width, Shifts: byteShifts, Input: InputInt8, Kernels: int8Dot}
	vnni.Int4Dot = &GEMM{Width: s.F32.Width, Shifts: nibbleShifts, Input: InputInt8, Kernels: int4Dot}
	vnni.MXFP4Dot = mxfp4GEMM(s.F32.Width, InputInt8, tableDot)
	return &vnni
}

func avx2Vector() *Vector {
	v := plainVector()
	v.Add, v.Mul, v.Affine, v.Clamp = addAVX2, mulAVX2, affineAVX2, clampAVX2
	v.Sum, v.SumSquares = sumAVX2, sumSquaresAVX2
	v.Sigmoid, v.Softmax = sigmoidAVX2, softmaxAVX2
	v.Widen[op.F32], v.Widen[op.F16], v.Widen[op.BF16] = widenF32AVX2, widenF16AVX2, widenBF16AVX2
	v.Narrow[op.F16], v.Narrow[op.BF16] = narrowF16AVX2, narrowBF16AVX2
	v.QuantizeInt8, v.QuantizeInt16, v.QuantizeRuns = quantizeInt8AVX2, quantizeInt16AVX2, quantizeRunsAVX2
	v.Transpose, v.FitGroup, v.EncodeGroup = transposeAVX2, fitGroupAVX2, encodeGroupAVX2
	return v
}
