package kernel

import (
	"math"

	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/op"
)

const (
	plainWidth  = 16
	plainHeight = 8
	maxWidth    = 32
)

func plainGEMM(p GEMM) *GEMM {
	p.Width = plainWidth
	for height := 1; height <= plainHeight; height++ {
		p.Heights = append(p.Heights, func(t *Tile) { p.plain(t, height*t.Repeat) })
	}
	return &p
}

// plain is the Go implementation that defines every assembly kernel with p's layout.
func (p *GEMM) plain(t *Tile, rows int) {
	if p.Integer() {
		p.plainInteger(t, rows)
		return
	}
	if p.Grouped() {
		p.plainFP8(t, rows)
		return
	}
	var line [maxWidth]float32
	weights := line[:p.Width]
	for input := range t.Depth {
		for output := range weights {
			weights[output] = p.floatWeight(t.Weights, input, output)
		}
		for row := range rows {
			x := p.floatInput(t.In[row*t.InStride:], input)
			sums := t.Sums[row*t.SumStride:][:len(weights)]
			for output, weight := range weights {
				sums[output] += x * weight
			}
		}
	}
}

func (p *GEMM) plainInteger(t *Tile, rows int) {
	groupBytes, inputBytes := p.PanelBytes(t.Group, t.Group), p.InputBytes(t.Group, t.Group)
	var buffer [MaxGroup]int32
	weights := buffer[:t.Group]
	for g := range t.Depth / t.Group {
		for output := range p.Width {
			scale := p.readGroup(t, weights, t.Weights[g*groupBytes:][:groupBytes], output)
			for row := range rows {
				in := t.In[row*t.InStride+g*inputBytes:][:inputBytes]
				trailer := View[groupTrailer](in[inputBytes-trailerBytes:])[0]
				var dot float32
				switch p.Input {
				case InputInt8:
					dot = dotCodes[int32](View[int8](in), weights)
				case InputInt16:
					dot = dotCodes[int32](View[int16](in), weights)
				case InputRuns:
					dot = dotRuns(View[run](in), weights)
				default:
					dot = dotCodes[float32](View[float32](in), weights)
				}
				t.Sums[row*t.SumStride+output] += dot * (scale * trailer.scale)
			}
		}
	}
}

func dotCodes[Sum int32 | float32, In int8 | int16 | float32](in []In, weights []int32) float32 {
	var dot Sum
	for i, x := range in[:len(weights)] {
		dot += Sum(x) * Sum(weights[i])
	}
	return float32(dot)
}

// ReadRow decodes the first len(dst) weights of one of a panel's outputs.
func (p *GEMM) ReadRow(dst []float32, panel []byte, output, group int) {
	if p.Weights == op.FP8 {
		p.readFP8Row(dst, panel, output, group)
		return
	}
	if !p.Integer() {
		for input := range dst {
			dst[input] = p.floatWeight(panel, input, output)
		}
		return
	}
	var weights [MaxGroup]int32
	t := p.NewTile(group)
	for groupBytes := p.PanelBytes(group, group); len(dst) > 0; panel = panel[groupBytes:] {
		scale, n := p.readGroup(&t, weights[:group], panel[:groupBytes], output), min(group, len(dst))
		if p.Table != nil {
			scale *= p.Table.Unit
		}
		for i, weight := range weights[:n] {
			dst[i] = float32(weight) * scale
		}
		dst = dst[n:]
	}
}

// readGroup returns the scale of one output's group, and sets weights to the integers that it multiplies.
func (p *GEMM) readGroup(t *Tile, weights []int32, packed []byte, output int) (scale float32) {
	cells, mask := View[uint32](packed), uint32(1<<(32/len(p.Shifts))-1)
	for line := range len(weights) / len(p.Shifts) {
		for i, shift := range p.Shifts {
			weights[line*len(p.Shifts)+i] = int32(cells[line*p.Width+output] >> shift & mask)
		}
	}
	if p.Table != nil {
		for i, code := range weights {
			weights[i] = int32(t.Table[code])
		}
		return math.Float32frombits(uint32(p.TableScales(packed)[output])<<t.ScaleShift) * t.ScaleFactor
	}
	scales, zeros := p.GroupScales(packed)
	for i := range weights {
		weights[i] -= int32(zeros[output])
	}
	return scales[output].Float32()
}

// GroupScales returns the scales and zeros that end one group of a panel without a Table.
func (p *GEMM) GroupScales(packed []byte) (scales []float16.Float16, zeros []uint8) {
	end := packed[len(packed)-3*p.Width:]
	return View[float16.Float16](end[:2*p.Width]), end[2*p.Width:]
}

func (p *GEMM) floatWeight(panel []byte, input, output int) float32 {
	switch p.Weights {
	case op.F16:
		return View[float16.Float16](panel)[input*p.Width+output].Float32()
	case op.BF16:
		return fromBF16(View[uint16](panel)[input&^1*p.Width+2*output+input&1])
	default:
		return View[float32](panel)[input*p.Width+output]
	}
}

func (p *GEMM) floatInput(row []byte, input int) float32 {
	if p.Input == InputBF16 {
		return fromBF16(View[uint16](row)[input])
	}
	return View[float32](row)[input]
}

func fromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }
