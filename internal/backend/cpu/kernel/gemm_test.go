package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/op"
)

func (s *Set) gemms() map[string]*GEMM {
	return map[string]*GEMM{
		"f32": s.F32, "f16": s.F16, "bf16": s.BF16, "int8": s.Int8, "int4": s.Int4,
		"bf16 dot": s.BF16Dot, "int8 dot": s.Int8Dot, "int4 dot": s.Int4Dot,
		"mxfp4": s.MXFP4, "mxfp4 dot": s.MXFP4Dot, "nvfp4": s.MXFP4.WithScales(op.FP8), "nvfp4 dot": s.MXFP4Dot.WithScales(op.FP8),
		"fp8": s.FP8,
	}
}

const tableGroup = 32

// newTile draws a panel and the sums to add to. An integer panel's codes and zeros come from code.
func newTile(t *testing.T, set *Set, p *GEMM, random *rand.Rand, in [][]float32, group int, code func() byte) *Tile {
	depth := len(in[0])
	if p.Table != nil {
		group = tableGroup / map[op.DType]int{op.E8M0: 1, op.FP8: 2}[p.Table.Scale]
	}
	tile := new(p.NewTile(group))
	tile.Depth, tile.InStride, tile.SumStride = depth, p.InputBytes(depth, group)+4, p.Width+3
	tile.In = fenced(t, make([]byte, len(in)*tile.InStride-4))
	for row, x := range in {
		set.Prepare(p, tile.In[row*tile.InStride:], x, group)
	}
	tile.Sums = fenced(t, normal(random, len(in)*tile.SumStride-3, 1))
	tile.Weights = fenced(t, make([]byte, p.PanelBytes(depth, group)))
	if !p.Grouped() {
		p.Weights.Encode(tile.Weights, normal(random, depth*p.Width, 0.1))
		return tile
	}
	for packed := range slices.Chunk(tile.Weights, p.PanelBytes(group, group)) {
		for i := range packed {
			packed[i] = code()
		}
		if p.Table != nil {
			for i := range p.TableScales(packed) {
				p.TableScales(packed)[i] = uint8(127 - 4 - random.IntN(6))
				if p.Table.Scale == op.FP8 {
					p.TableScales(packed)[i] = uint8(random.IntN(40)) // from 0 through the subnormals to 0.23
				}
			}
			continue
		}
		if p.Weights == op.FP8 {
			copy(p.FP8Scales(packed), normal(random, p.Width, 0.5))
			continue
		}
		scales, zeros := p.GroupScales(packed)
		levels := 1 << (32 / len(p.Shifts))
		for i := range scales {
			scales[i], zeros[i] = float16.Fromfloat32(random.Float32()/float32(levels)), uint8(random.IntN(levels))
		}
	}
	return tile
}

func checkAgainstPlainGo(t *testing.T, what string, p *GEMM, tile *Tile, rows int) {
	t.Helper()
	plain, sums := *tile, tile.Sums
	plain.Sums = slices.Clone(sums)
	p.plain(&plain, rows)
	p.Multiply(tile, rows)
	checkClose(t, what, sums, plain.Sums, 1e-4, 1e-5)
}

func TestGEMMsMatchPlainGo(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for name, p := range set.gemms() {
			for rows := 1; rows <= 3*len(p.Heights)+1; rows++ {
				group := 32 << (rows % 2)
				in := slices.Collect(slices.Chunk(normal(random, rows*3*group, 1), 3*group))
				tile := newTile(t, set, p, random, in, group, func() byte { return byte(random.Uint32()) })
				checkAgainstPlainGo(t, fmt.Sprintf("%s, %d rows", name, rows), p, tile, rows)
			}
		}
	})
}

// The largest codes and activations are where a 16-bit sum would saturate or wrap.
func TestIntegerGEMMsDoNotOverflow(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		in := [][]float32{slices.Repeat([]float32{1}, MaxGroup), slices.Repeat([]float32{-1}, MaxGroup)}
		for _, p := range []*GEMM{set.Int8Dot, set.Int4Dot} {
			for _, code := range []byte{0, math.MaxUint8} {
				tile := newTile(t, set, p, random, in, MaxGroup, func() byte { return code })
				checkAgainstPlainGo(t, fmt.Sprintf("%d codes a cell, all %#x", len(p.Shifts), code), p, tile, len(in))
			}
		}
	})
}

func TestWideKernelsGiveTheSameBits(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for name, p := range set.gemms() {
			for i, wide := range p.Wide {
				in := slices.Collect(slices.Chunk(normal(random, (i+1)*2*MaxGroup, 1), 2*MaxGroup))
				var tile *Tile
				var weights []byte
				var sums, want []float32
				for range wide.Panels {
					tile = newTile(t, set, p, random, in, MaxGroup, func() byte { return byte(random.Uint32()) })
					weights, sums = append(weights, tile.Weights...), append(sums, tile.Sums...)
					p.Multiply(tile, len(in))
					want = append(want, tile.Sums...)
				}
				tile.PanelStride, tile.PanelSumStride = len(tile.Weights), len(tile.Sums)
				tile.Weights, tile.Sums = fenced(t, weights), fenced(t, sums)
				wide.Run(tile)
				checkEqual(t, fmt.Sprintf("%s, %d rows", name, len(in)), tile.Sums, want)
			}
		}
	})
}

func TestHeightChangesNoBit(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for name, p := range set.gemms() {
			in := slices.Repeat([][]float32{normal(random, 2*MaxGroup, 1)}, len(p.Heights))
			tile := newTile(t, set, p, random, in, MaxGroup, func() byte { return byte(random.Uint32()) })
			tile.Repeat = 1
			var want []float32
			for i, kernel := range p.Heights {
				clear(tile.Sums)
				kernel(tile)
				if i == 0 {
					want = slices.Clone(tile.Sums[:p.Width])
				}
				for row := range i + 1 {
					checkEqual(t, fmt.Sprintf("%s, row %d of %d", name, row, i+1), tile.Sums[row*tile.SumStride:][:p.Width], want)
				}
			}
		}
	})
}
