package kernel

import (
	"slices"
	"testing"

	"github.com/klauspost/cpuid/v2"
)

func TestEachProcessorGetsItsFastestSet(t *testing.T) {
	avx2 := []cpuid.FeatureID{cpuid.AVX2, cpuid.FMA3, cpuid.F16C}
	avx512 := slices.Concat(avx2, []cpuid.FeatureID{cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL})
	dots := slices.Concat(avx512, []cpuid.FeatureID{cpuid.AVX512VNNI, cpuid.AVX512BF16})
	for _, c := range []struct {
		name      string
		cpu       cpuid.CPUInfo
		features  []cpuid.FeatureID
		want      string
		oneStream bool
	}{
		{"Zen 3", cpuid.CPUInfo{VendorID: cpuid.AMD, Family: 25}, avx2, "avx2", false},
		{"Zen 4", cpuid.CPUInfo{VendorID: cpuid.AMD, Family: 25}, dots, "avx512-bf16", false},
		{"Zen 5", cpuid.CPUInfo{VendorID: cpuid.AMD, Family: 26}, dots, "avx512-bf16", true},
		{"Alder Lake", cpuid.CPUInfo{VendorID: cpuid.Intel, Family: 6}, append(slices.Clone(avx2), cpuid.AVXVNNI), "avx-vnni", false},
		{"Skylake-SP", cpuid.CPUInfo{VendorID: cpuid.Intel, Family: 6}, avx512, "avx512", false},
		{"Sapphire Rapids", cpuid.CPUInfo{VendorID: cpuid.Intel, Family: 6}, dots, "avx512-vnni", false},
	} {
		c.cpu.Enable(c.features...)
		sets := setsFor(&c.cpu)
		for i, s := range sets {
			want := c.oneStream && i == len(sets)-1
			for _, p := range []*GEMM{s.BF16Dot, s.Int8Dot, s.Int4Dot, s.MXFP4Dot} {
				if oneStream := len(p.Wide) == 0; oneStream != want {
					t.Errorf("%s, %s: reading one stream is %t", c.name, s.Name, oneStream)
				}
			}
		}
		if got := sets[len(sets)-1].Name; got != c.want {
			t.Errorf("%s gets %s, want %s", c.name, got, c.want)
		}
	}
}
