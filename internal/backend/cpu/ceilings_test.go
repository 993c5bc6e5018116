package cpu

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

func TestCeilings(t *testing.T) {
	eachSet(t, func(t *testing.T, set string) {
		if set == "go" && len(InstructionSets()) > 1 {
			t.Skip("plain Go is slow")
		}
		b := newBackend(t, Options{InstructionSet: set, Threads: 1})
		c, err := b.Ceilings(op.Config{DType: op.BF16})
		if err != nil {
			t.Fatal(err)
		}
		for _, rate := range []float64{c.BytesPerSecond, c.FLOPsPerSecond, c.QuantizedFLOPsPerSecond} {
			if !(rate > 1e6 && rate < 1e14) {
				t.Errorf("%+v are not the rates of one thread", c)
			}
		}
		k := b.kernels
		fmt.Printf("%s, %s: read %.1f GB/s; GFLOP/s f32 %.0f f16 %.0f bf16 %.0f bf16dot %.0f int8 %.0f int4 %.0f\n", b.Device().Name, set, c.BytesPerSecond/1e9,
			b.arithmeticRate(k.F32)/1e9, b.arithmeticRate(k.F16)/1e9, b.arithmeticRate(k.BF16)/1e9, b.arithmeticRate(k.BF16Dot)/1e9, b.arithmeticRate(k.Int8Dot)/1e9, b.arithmeticRate(k.Int4Dot)/1e9)
		if strings.HasSuffix(set, "vnni") {
			for _, format := range []op.Format{op.Unquantized, op.FormatInt8, op.FormatInt4} {
				m := matmulMachine(t, set, format)
				for _, rows := range []int{1, 4, 16, 256} {
					n := 0
					bytes, flops := timeLinears(m, rows, func() bool { n++; return n <= 8 })
					fmt.Printf("  %v rows=%d: %.1f GB/s %.0f GFLOP/s\n", format, rows, bytes, flops)
				}
				_ = m.close()
			}
		}
	})
}
