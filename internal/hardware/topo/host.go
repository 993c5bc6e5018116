package topo

import (
	"runtime"

	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/hardware/native"
)

// CPU describes a machine's processors.
type CPU struct {
	Name         string   `json:"name"`
	Architecture string   `json:"architecture"`
	Threads      int      `json:"threads"`  // that a process may use, within its container's quota
	Features     []string `json:"features"` // those that matter to inference
}

func thisCPU() CPU {
	cpu := CPU{Name: cpuid.CPU.BrandName, Architecture: runtime.GOARCH, Threads: runtime.GOMAXPROCS(0), Features: []string{}}
	for _, feature := range []cpuid.FeatureID{
		cpuid.AVX2, cpuid.AVX512F, cpuid.AVX512VNNI, cpuid.AVX512BF16, cpuid.AMXBF16, cpuid.ASIMD, cpuid.ASIMDDP, cpuid.SVE,
	} {
		if cpuid.CPU.Has(feature) {
			cpu.Features = append(cpu.Features, feature.String())
		}
	}
	return cpu
}

// A Library says whether something that aloft opens at run time was found.
type Library struct {
	Name    string `json:"name"`
	Missing string `json:"missing,omitempty"` // why, and how to get it
}

func findLibraries() []Library {
	var libraries []Library
	for _, wanted := range []native.Library{native.Driver, native.NVRTC, native.CuBLASLt, native.NCCL, native.OpenMPI, native.MPICH} {
		library := Library{Name: wanted.Name}
		if _, err := wanted.Open(); err != nil {
			library.Missing = err.Error()
		}
		libraries = append(libraries, library)
	}
	return libraries
}
