package cpu

import "github.com/aloft/aloft/internal/op"

// addNorm is an Add and the Norm of its result, or either one alone.
type addNorm struct {
	add  *op.Add
	norm *op.Norm
}

func (o *addNorm) Operands() op.Operands {
	switch {
	case o.add == nil:
		return o.norm.Operands()
	case o.norm == nil:
		return o.add.Operands()
	}
	both := o.norm.Operands()
	both.Reads, both.Writes = o.add.Operands().Reads, op.Fields(&o.add.Out, &o.norm.Out)
	return both
}

// fuse joins each residual add with the norm that follows it, which saves the workers a barrier.
func fuse(program op.Program) (ops []op.Op) {
	var open *addNorm // the last of ops, if it is an add without a norm
	for _, o := range program {
		last := open
		open = nil
		switch o := o.(type) {
		case *op.Add:
			open = &addNorm{add: o}
			ops = append(ops, open)
		case *op.Norm:
			if last != nil && last.add.Out == o.In {
				last.norm = o
			} else {
				ops = append(ops, &addNorm{norm: o})
			}
		default:
			ops = append(ops, o)
		}
	}
	return ops
}
