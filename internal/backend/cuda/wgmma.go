package cuda

import (
	"fmt"
	"strings"

	"github.com/aloft/aloft/internal/op"
)

// wgmma is one shape of Hopper's matrix instruction, c[64×n] += a · b. Inline PTX must name each
// of up to 128 registers, so the function that wraps it is written here.
type wgmma struct {
	name  string
	n     int
	dtype op.DType
	// aInRegisters takes a as four registers, not as the descriptor of a tile in shared memory.
	aInRegisters bool
	// transposeB reads b as [k][n].
	transposeB bool
}

func (w wgmma) source() string {
	var operands int
	next := func(count int) string {
		names := make([]string, count)
		for i := range names {
			names[i] = fmt.Sprint("%", operands+i)
		}
		operands += count
		return strings.Join(names, ",")
	}
	sums := make([]string, w.n/2)
	for i := range sums {
		sums[i] = fmt.Sprintf(`"+f"(c[%d])`, i)
	}
	c := "{" + next(len(sums)) + "}"

	var a, aParameter, aBinding, transposes string
	if w.aInRegisters {
		a, aParameter, aBinding = "{"+next(4)+"}", "const unsigned (&a)[4]", `"r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])`
		transposes = ", " + literal(w.transposeB)
	} else {
		a, aParameter, aBinding = next(1), "unsigned long long a", `"l"(a)`
		transposes = ", 0, " + literal(w.transposeB)
	}
	if w.dtype == op.FP8 {
		transposes = ""
	}
	b, accumulate := next(1), next(1)
	number := map[op.DType]string{op.F16: "f16", op.BF16: "bf16", op.FP8: "e4m3"}[w.dtype]
	instruction := fmt.Sprintf("wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%s.%[3]s %s, %s, %s, p, 1, 1%s",
		w.n, 32/w.dtype.Size(), number, c, a, b, transposes)
	return fmt.Sprintf(`__forceinline__ void %s(float (&c)[%d], %s, unsigned long long b, int accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %s, 0; %s; }" : %s : %s, "l"(b), "r"(accumulate));
}
`, w.name, len(sums), aParameter, accumulate, instruction, strings.Join(sums, ", "), aBinding)
}
