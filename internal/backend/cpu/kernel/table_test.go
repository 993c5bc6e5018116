package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

func withTable(p *GEMM, entry func(code int) int) *GEMM {
	other := *p
	other.Table = &CodeTable{Unit: 1, Scale: op.E8M0}
	for code := range other.Table.Entries {
		other.Table.Entries[code] = int8(entry(code))
	}
	return &other
}

func TestTableGEMMsTakeOtherTables(t *testing.T) {
	eachNativeSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		dotLimit := math.MaxInt8
		if set.Name == "avx2" || set.Name == "avx512" {
			dotLimit = MaxNarrowEntry
		}
		for _, c := range []struct {
			gemm  *GEMM
			limit int
		}{{set.MXFP4, math.MaxInt8}, {set.MXFP4Dot, dotLimit}} {
			p := withTable(c.gemm, func(int) int { return random.IntN(2*c.limit+1) - c.limit })
			for rows := 1; rows <= len(p.Heights); rows++ {
				in := slices.Collect(slices.Chunk(normal(random, rows*3*tableGroup, 0.2), 3*tableGroup))
				tile := newTile(t, set, p, random, in, tableGroup, func() byte { return byte(random.Uint32()) })
				checkAgainstPlainGo(t, fmt.Sprintf("%v, %d rows", p.Table.Entries, rows), p, tile, rows)
			}

			// The largest entries and activations are where a 16-bit sum would saturate or wrap.
			in := [][]float32{slices.Repeat([]float32{1}, tableGroup), slices.Repeat([]float32{-1}, tableGroup)}
			for _, entry := range []int{-c.limit, c.limit} {
				p := withTable(c.gemm, func(int) int { return entry })
				checkAgainstPlainGo(t, fmt.Sprint("all ", entry), p, newTile(t, set, p, random, in, tableGroup, func() byte { return 0 }), len(in))
			}
		}
	})
}

func TestAnMXFP4PanelHoldsEveryCodeAtEveryNormalScale(t *testing.T) {
	p := plainSet().MXFP4
	panel, got, want := make([]byte, p.PanelBytes(tableGroup, tableGroup)), make([]float32, 16), make([]float32, 16)
	const output = 3
	cells := View[uint32](panel)
	cells[output], cells[p.Width+output] = 0x73625140, 0xfbead9c8
	for exponent := 1; exponent < 255; exponent++ {
		p.TableScales(panel)[output] = uint8(exponent)
		for code := range want {
			want[code] = float32(math.Ldexp(float64(op.E2M1.Value(uint8(code))), exponent-127))
		}
		p.ReadRow(got, panel, output, tableGroup)
		checkEqual(t, fmt.Sprint("exponent ", exponent), got, want)
	}
}

func TestAnNVFP4PanelHoldsEveryCodeAtEveryScale(t *testing.T) {
	const group, output = 16, 3
	p := plainSet().MXFP4.WithScales(op.FP8)
	panel, got, want := make([]byte, p.PanelBytes(group, group)), make([]float32, group), make([]float32, group)
	cells := View[uint32](panel)
	cells[output], cells[p.Width+output] = 0x73625140, 0xfbead9c8
	for scale := range uint8(0x7f) {
		p.TableScales(panel)[output] = scale
		for code := range want {
			want[code] = op.E2M1.Value(uint8(code)) * op.E4M3.Value(scale)
		}
		p.ReadRow(got, panel, output, group)
		checkEqual(t, fmt.Sprint("scale ", scale), got, want)
	}
}
