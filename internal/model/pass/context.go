package pass

import "github.com/aloft/aloft/internal/op"

// splitTokens is context parallelism in the manner of DeepSpeed-Ulysses. The ranks of the group split the tokens
// for every row-wise op. Attention needs all tokens, so there they split the heads, with an all-to-all on either
// side.
func splitTokens(program op.Program, group []int) op.Program {
	r := newRewriter()
	for _, o := range program {
		attention, attends := o.(*op.Attention)
		switch {
		case attends:
			r.splitHeads(attention, group)
		case o.Operands().RowWise:
			r.convertReads(o, func(v *op.Value) *op.Value {
				if v.Rows == op.OwnTokens {
					return v
				}
				return r.collective(op.Keep, v, v.Width, op.OwnTokens, group)
			})
			setRows(o, op.OwnTokens)
			r.append(o)
		default: // every rank embeds all tokens
			r.append(o)
		}
	}
	return r.program
}

// splitHeads relies on the order of the columns: those for the group's first rank come first.
func (r *rewriter) splitHeads(o *op.Attention, group []int) {
	// What is converted for attention is of no use to a row-wise op that reads the same value.
	newRewriter().convertReads(o, func(v *op.Value) *op.Value {
		return r.collective(op.AllToAllHeads, v, v.Width/len(group), op.AllTokens, group)
	})
	out := o.Out
	o.Out, out.Rows = &op.Value{Width: out.Width / len(group)}, op.OwnTokens
	r.append(o)
	r.append(&op.Collective{Kind: op.AllToAllTokens, Out: out, In: o.Out, Ranks: group})
}
