package plan

import (
	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/op"
)

// gpuSpec is a GPU model, with the figures of its datasheet.
type gpuSpec struct {
	name string
	// reported matches the name that the driver gives it.
	reported string
	cuda.GPU
	memoryMiB                 int64 // as nvidia-smi shows it
	gbPerS, tflops, fp8TFLOPS float64
	// The links' rates are in one direction. A GPU without NVLink has 0.
	nvlinkGBPerS, pcieGBPerS float64
}

func chip(capability, multiprocessors, sharedKiB int) cuda.GPU {
	return cuda.GPU{Capability: capability, Multiprocessors: multiprocessors, SharedBytes: sharedKiB << 10}
}

// h100 is the one GPU that has been measured.
var h100 = gpuSpec{"h100", `H100 80GB HBM3`, chip(90, 132, 227), 81559, 3350, 989, 1979, 450, 64}

var gpuSpecs = []gpuSpec{
	{"a10", `A10$`, chip(86, 72, 99), 23028, 600, 125, 0, 0, 32},
	{"a100", `A100.*80GB`, chip(80, 108, 163), 81920, 2039, 312, 0, 300, 32},
	{"a100-40gb", `A100.*40GB`, chip(80, 108, 163), 40960, 1555, 312, 0, 300, 32},
	{"b200", `\bB200$`, chip(100, 148, 227), 183359, 8000, 2250, 4500, 900, 64},
	h100,
	{"h100-pcie", `H100 PCIe`, chip(90, 114, 227), 81559, 2000, 756, 1513, 0, 64},
	{"h200", `\bH200$`, chip(90, 132, 227), 143771, 4800, 989, 1979, 450, 64},
	{"l4", `L4$`, chip(89, 58, 99), 23034, 300, 121, 242, 0, 32},
	{"l40s", `L40S`, chip(89, 142, 99), 46068, 864, 362, 733, 0, 32},
	{"rtx4090", `RTX 4090$`, chip(89, 128, 99), 24564, 1008, 165, 330, 0, 32},
}

// These bytes are unavailable on an idle H100 when an engine starts. Other GPUs are assumed to lose as many.
const (
	driverBytes  = 440 << 20
	contextBytes = 520 << 20
)

// ceilings returns the peak rates measured on the H100, scaled by the ratio of the two GPUs' datasheet figures.
func (c gpuSpec) ceilings() op.Ceilings {
	return op.Ceilings{
		BytesPerSecond:          3078e9 * c.gbPerS / h100.gbPerS,
		FLOPsPerSecond:          795e12 * c.tflops / h100.tflops,
		QuantizedFLOPsPerSecond: 1513e12 * c.fp8TFLOPS / h100.fp8TFLOPS,
	}
}

// GPUNames lists the names that Named takes.
func GPUNames() (names []string) {
	for _, c := range gpuSpecs {
		names = append(names, c.name)
	}
	return names
}
