package optest

import "github.com/aloft/aloft/internal/op"

// pointwiseCases put Add and Mul among the neighbours that a back end may, and may not, fuse them with.
func pointwiseCases() []testCase {
	const width = 72
	project := func(tr *trial, x *op.Value, outputs int) *op.Value {
		return tr.linear(op.Linear{In: x, Weight: tr.weight(op.BF16, unquantized, false, x.Width, outputs)})
	}
	norm := func(tr *trial, x *op.Value) *op.Value {
		return tr.norm(op.Norm{In: x, Gain: tr.gain(op.F32, x.Width), Epsilon: 1e-5})
	}
	programs := []struct {
		name   string
		record func(tr *trial, x *op.Value) *op.Value
	}{
		{"add/to_itself", func(tr *trial, x *op.Value) *op.Value {
			y := project(tr, x, width)
			return tr.add(y, y)
		}},
		{"add/to_the_input_of_its_matmul", func(tr *trial, x *op.Value) *op.Value {
			return tr.add(x, project(tr, norm(tr, x), width))
		}},
		{"add/parallel_branches", func(tr *trial, x *op.Value) *op.Value {
			h := norm(tr, x)
			x = tr.add(x, project(tr, h, width))
			return tr.add(project(tr, h, width), x)
		}},
		{"add/operands_that_are_read_again", func(tr *trial, x *op.Value) *op.Value {
			y := project(tr, project(tr, x, 40), width)
			return tr.add(tr.add(project(tr, tr.add(x, y), width), x), y)
		}},
		{"add/after_a_norm", func(tr *trial, x *op.Value) *op.Value {
			return project(tr, norm(tr, tr.add(x, norm(tr, project(tr, x, width)))), width)
		}},
		{"add/shared_expert", func(tr *trial, x *op.Value) *op.Value {
			h := tr.lookUp(tr.embeddings(width, width))
			shared := tr.mul(op.Mul{In: project(tr, h, width), Gate: project(tr, h, 1), Activation: op.Sigmoid})
			return tr.add(x, tr.add(shared, tr.moe(h, tr.firstColumns(h, 8), moeShape{experts: 8, topK: 2, hidden: 40})))
		}},
		{"mul/by_a_view", func(tr *trial, x *op.Value) *op.Value {
			return tr.mul(op.Mul{In: x, Gate: project(tr, x, 3*width).Columns(width, width), Activation: op.Sigmoid})
		}},
		{"mul/by_one_column_after_pick", func(tr *trial, x *op.Value) *op.Value {
			x = tr.pick(x)
			return tr.mul(op.Mul{In: x, Gate: x.Columns(13, 1), Activation: op.SiLU})
		}},
	}
	var cases []testCase
	for _, p := range programs {
		cases = append(cases, testCase{p.name, func(tr *trial) {
			tr.slack *= 3
			tr.expose(p.record(tr, tr.lookUp(tr.embeddings(width, width))))
			tr.everyTokenCount()
			tr.raggedRows()
		}})
	}
	return cases
}
