package optest

import "github.com/aloft/aloft/internal/op"

// pointwiseCases put Add, Mul and other cheap steps among the neighbours that a back end may, and may not, fuse them with.
func pointwiseCases() []testCase {
	const width = 72
	project := func(tr *trial, x *op.Value, outputs int) *op.Value {
		return tr.linear(op.Linear{In: x, Weight: tr.weight(op.BF16, unquantized, false, x.Width, outputs)})
	}
	norm := func(tr *trial, x *op.Value) *op.Value {
		return tr.norm(op.Norm{In: x, Gain: tr.gain(op.F32, x.Width), Epsilon: 1e-5})
	}
	scaledSum := func(tr *trial, a, b *op.Value, scale float32) *op.Value {
		o := &op.Add{Out: new(*a), A: a, B: b, Scale: tr.tensor(op.BF16, matrix{{scale}})}
		tr.record(o)
		return o.Out
	}
	scaledExperts := func(tr *trial, x *op.Value) *op.Value {
		o := tr.moeOp(x, tr.firstColumns(x, 8), moeShape{experts: 8, topK: 3, hidden: 40, normalized: true})
		o.Scales = tr.tensor(op.BF16, tr.normal(1, 8, 1, 0.75))
		return o.Out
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
		{"add/scaled", func(tr *trial, x *op.Value) *op.Value {
			x = scaledSum(tr, x, project(tr, norm(tr, x), width), 0.375)
			return scaledSum(tr, x, norm(tr, project(tr, norm(tr, x), width)), -1.5)
		}},
		{"add/after_a_norm_of_split_k_partials", func(tr *trial, x *op.Value) *op.Value {
			return norm(tr, scaledSum(tr, x, norm(tr, project(tr, project(tr, x, 2048), width)), 0.75))
		}},
		{"add/after_a_norm_whose_input_is_read_again", func(tr *trial, x *op.Value) *op.Value {
			y := project(tr, x, width)
			return tr.add(tr.add(x, norm(tr, y)), y)
		}},
		{"add/after_a_norm_of_a_sum", func(tr *trial, x *op.Value) *op.Value {
			h := tr.lookUp(tr.embeddings(width, width))
			return tr.add(x, norm(tr, tr.add(h, project(tr, x, width))))
		}},
		{"add/after_a_norm_of_experts", func(tr *trial, x *op.Value) *op.Value {
			experts := func() *op.Value { return norm(tr, scaledExperts(tr, x)) }
			return scaledSum(tr, norm(tr, tr.add(x, experts())), experts(), 0.5)
		}},
		{"norm/groups_between_matmuls", func(tr *trial, x *op.Value) *op.Value {
			return project(tr, tr.norm(op.Norm{In: project(tr, x, width), Gain: tr.gain(op.F32, width/3), Epsilon: 1e-5}), width)
		}},
		{"norm/groups_after_an_add", func(tr *trial, x *op.Value) *op.Value {
			return tr.norm(op.Norm{In: tr.add(x, norm(tr, x)), Centered: true, Gain: tr.gain(op.BF16, 8), Bias: tr.bias(op.BF16, 8), Epsilon: 1e-5})
		}},
		{"moe/scaled_experts", func(tr *trial, x *op.Value) *op.Value { return norm(tr, scaledExperts(tr, x)) }},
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
