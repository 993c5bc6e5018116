package pass

import "github.com/aloft/aloft/internal/op"

// allReduce sums a partial value over the tensor-parallel group when an op needs the whole sum. Ops that are
// linear in it work on the partial value itself, so routed and shared experts take one all-reduce together.
func allReduce(program op.Program, partial map[*op.Value]bool, group []int) op.Program {
	r := newRewriter()
	for _, o := range program {
		if isLinearIn(partial, o) {
			partial[op.Writes(o)[0]] = true
		} else {
			r.convertReads(o, func(v *op.Value) *op.Value {
				if !partial[v] {
					return v
				}
				return r.collective(op.AllReduce, v, v.Width, v.Rows, group)
			})
		}
		r.append(o)
	}
	return r.program
}

// isLinearIn reports whether the ranks' results of an op add up to its result for the whole sums.
func isLinearIn(partial map[*op.Value]bool, o op.Op) bool {
	switch o := o.(type) {
	case *op.Add:
		return partial[o.A] && partial[o.B]
	case *op.Mul:
		return partial[o.In] && !partial[o.Gate.Whole()]
	}
	return false
}
