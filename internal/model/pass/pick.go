package pass

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// pickRows runs the row-wise ops at the end of a program only for the tokens whose logits are wanted. In a
// prefill those are few, which saves most of the last layer, and all of any last layers that share KV. Rows that a
// context-parallel group has split are gathered first.
func pickRows(program op.Program, layerStarts []op.Op, contextGroup []int) op.Program {
	r := newRewriter()
	var rest op.Program
	r.program, rest = splitAtPick(program, layerStarts)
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

// splitAtPick returns the ops that need all tokens, and the rest. The rest is what follows the last op that reads
// other tokens, and what precedes that op in its layer without feeding it, such as the norm of a parallel MLP.
// Earlier layers keep their ops, since they may belong to another pipeline stage.
func splitAtPick(program op.Program, layerStarts []op.Op) (all, rest op.Program) {
	needed, inEarlierLayer := map[*op.Value]bool{}, false
	for _, o := range slices.Backward(program) {
		inEarlierLayer = inEarlierLayer || len(all) > 0 && slices.Contains(layerStarts, o)
		feeds := slices.ContainsFunc(op.Writes(o), func(v *op.Value) bool { return needed[v] })
		if o.Operands().RowWise && !feeds && !inEarlierLayer {
			rest = append(rest, o)
			continue
		}
		all = append(all, o)
		for _, v := range op.Reads(o) {
			needed[v] = true
		}
	}
	slices.Reverse(all)
	slices.Reverse(rest)
	return all, rest
}
