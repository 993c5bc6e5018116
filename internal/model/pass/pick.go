package pass

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// pickRows runs the row-wise ops at the end of a program only for the tokens whose logits are wanted. In a
// prefill those are few, which saves most of the last layer. Rows that a context-parallel group has split are
// gathered first.
func pickRows(program op.Program, contextGroup []int) op.Program {
	cut := len(program)
	for program[cut-1].Operands().RowWise {
		cut--
	}
	r, rest := newRewriter(), program[cut:]
	r.program = slices.Clone(program[:cut])
	for _, o := range rest {
		r.convertReads(o, func(v *op.Value) *op.Value {
			if v.Rows == op.ScoredTokens {
				return v
			}
			if v.Rows == op.OwnTokens {
				v = r.collective(op.AllGather, v, v.Width, op.AllTokens, contextGroup)
			}
			pick := &op.Pick{Out: &op.Value{Width: v.Width, Rows: op.ScoredTokens, DType: v.DType}, In: v}
			r.append(pick)
			return pick.Out
		})
		setRows(o, op.ScoredTokens)
	}
	return append(r.program, rest...)
}
