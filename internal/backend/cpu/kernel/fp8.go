package kernel

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// An FP8 GEMM has cells of one E4M3 code, and the lines of each group are followed by Width float32 scales. The
// kernels move a code's bits into a float16, which processors convert quickly even if it is subnormal. That
// divides the code by FP8ScaleFactor, and turns NaN into a number.

// FP8ScaleFactor is what the scales in an FP8 GEMM's panels have been multiplied by.
const FP8ScaleFactor = 256

func fp8GEMM(width int, kernels Kernels) *GEMM {
	return &GEMM{Width: width, Weights: op.FP8, Input: InputF32, Kernels: kernels}
}

// FP8Scales returns the scales that end one group of an FP8 GEMM's panel.
func (p *GEMM) FP8Scales(packed []byte) []float32 {
	return View[float32](packed[len(packed)-4*p.Width:])
}

func shiftedFP8(code byte) float32 {
	return math.Float32frombits(uint32(code&0x80)<<24|uint32(code&0x7f)<<20) * (0x1p120 / FP8ScaleFactor)
}

func (p *GEMM) plainFP8(t *Tile, rows int) {
	groupBytes, inputBytes := p.PanelBytes(t.Group, t.Group), p.InputBytes(t.Group, t.Group)
	for g := range t.Depth / t.Group {
		packed := t.Weights[g*groupBytes:][:groupBytes]
		for output, scale := range p.FP8Scales(packed) {
			for row := range rows {
				var dot float32
				for input, x := range View[float32](t.In[row*t.InStride+g*inputBytes:])[:t.Group] {
					dot += x * shiftedFP8(packed[input*p.Width+output])
				}
				t.Sums[row*t.SumStride+output] += dot * scale
			}
		}
	}
}

func (p *GEMM) readFP8Row(dst []float32, panel []byte, output, group int) {
	groupBytes := p.PanelBytes(group, group)
	for input := range dst {
		packed := panel[input/group*groupBytes:][:groupBytes]
		dst[input] = shiftedFP8(packed[input%group*p.Width+output]) * p.FP8Scales(packed)[output]
	}
}
