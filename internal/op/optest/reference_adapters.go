package optest

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

func (r *runner) loadAdapters(loads []op.Load) error {
	for _, load := range loads {
		switch a := load.Adapter; {
		case !within(load.LoRASlot-1, r.config.Adapters):
			return fmt.Errorf("there is no LoRA slot %d", load.LoRASlot)
		case a.DType != r.config.DType || a.Rank() > r.config.AdapterRank:
			return fmt.Errorf("an adapter of rank %d in %v does not fit", a.Rank(), a.DType)
		}
		r.adapters[load.LoRASlot] = load.Adapter
	}
	return nil
}

// adapt adds each row's LoRA terms to the output of a matmul.
func (r *runner) adapt(o *op.Linear, p *pass, sums matrix) {
	if !r.config.Adapts(o) {
		return
	}
	rowsOf := map[*op.Adapter][]int{}
	for row := range sums {
		token := row
		switch o.In.Rows {
		case op.AllTokens:
		case op.ScoredTokens:
			token = p.scored[row]
		case op.OwnTokens:
			token += r.model.Placement.FirstOwnToken(len(p.tokens))
		}
		if adapter := r.adapters[r.slots[p.tokens[token].slot].adapter]; adapter != nil {
			rowsOf[adapter] = append(rowsOf[adapter], row)
		}
	}
	for adapter, rows := range rowsOf {
		var in matrix
		for _, row := range rows {
			in = append(in, p.values[o.In][row])
		}
		column := 0
		for _, part := range o.Weight.Parts {
			if term := adapter.Share(part); term.Rank > 0 {
				a, b := decoded(adapter.DType, term.A, term.Rank), decoded(adapter.DType, term.B, part.Matrix.Rows)
				for i, added := range matmul(matmul(in, a), b) {
					for col, x := range added {
						sums[rows[i]][column+col] += term.Scale * x
					}
				}
			}
			column += part.Matrix.Rows
		}
	}
}

func decoded(dtype op.DType, data []byte, rows int) matrix {
	m := newMatrix(rows, len(data)/rows/dtype.Size())
	for i, row := range m {
		dtype.Decode(row, data[i*len(data)/rows:])
	}
	return m
}
