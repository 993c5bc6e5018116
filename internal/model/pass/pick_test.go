package pass

import (
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// scan stands for a recurrent layer: an op that reads other tokens, and that no pass knows by name.
type scan struct{ out, in *op.Value }

func (s *scan) Operands() op.Operands {
	return op.Operands{Reads: op.Fields(&s.in), Writes: op.Fields(&s.out)}
}

func TestRowsArePickedAfterTheLastOpThatReadsOtherTokens(t *testing.T) {
	x, attended := &op.Value{Width: 24}, &op.Value{Width: 8}
	last := &scan{&op.Value{Width: 8}, attended}
	gate := &op.Mul{Out: &op.Value{Width: 8}, In: last.out, Gate: x.Columns(16, 8)}
	program := pickRows(op.Program{
		&op.Embed{Out: x, In: op.TokenIDs.Value()},
		&op.Attention{Out: attended, Q: x.Columns(0, 8), K: x.Columns(8, 8), V: x.Columns(8, 8)},
		last, gate, &op.Output{In: gate.Out},
	}, nil, nil)

	if program[2] != last || last.in.Rows != op.AllTokens || last.out.Rows != op.AllTokens {
		t.Errorf("op 2 is %T, and the scan reads %+v", program[2], last.in)
	}
	picked := program[4].(*op.Pick)
	if picked.In != x || *gate.Gate != *picked.Out.Columns(16, 8) || gate.Out.Rows != op.ScoredTokens {
		t.Errorf("the gate reads %+v after %+v", gate.Gate, picked)
	}
}
