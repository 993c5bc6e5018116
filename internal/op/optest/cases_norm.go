package optest

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

type normCase struct {
	name                          string
	width                         int
	dtype                         op.DType
	centered, biased, add, picked bool
}

func normCases(options Options) []testCase {
	specs := []normCase{
		{name: "rms", width: 136, dtype: op.BF16},
		{name: "rms_with_bias_after_pick", width: 1024, dtype: op.F16, biased: true, picked: true},
		{name: "rms_with_add", width: 72, dtype: op.F32, add: true},
		{name: "centered", width: 520, dtype: op.BF16, centered: true},
		{name: "centered_with_bias_and_add", width: 128, dtype: op.F32, centered: true, biased: true, add: true},
		{name: "centered_with_add_after_pick", width: 40, dtype: op.F16, centered: true, add: true, picked: true},
	}
	if options.Large {
		specs = append(specs,
			normCase{name: "large_rms_with_add", width: 4096, dtype: op.BF16, add: true},
			normCase{name: "large_centered", width: 5128, dtype: op.BF16, centered: true, biased: true})
	}
	var cases []testCase
	for _, c := range specs {
		cases = append(cases, testCase{"norm/" + c.name, c.build})
	}
	return cases
}

func (c normCase) build(tr *trial) {
	// Epsilon matters in the small rows, and the squares of the large ones overflow float16.
	table := tr.normal(c.width, c.width, 0.5, 1)
	for i, row := range table {
		for col := range row {
			row[col] *= float32(math.Ldexp(1, i%15-6))
		}
	}
	x := tr.lookUp(exact(table))
	if c.picked {
		x = tr.pick(x)
	}
	norm := op.Norm{In: x, Centered: c.centered, Gain: tr.gain(c.dtype, c.width), Epsilon: 1e-3}
	if c.biased {
		norm.Bias = tr.bias(c.dtype, c.width)
	}
	if c.add {
		// The second add reads both the sum that the first norm was fused with and that norm's result.
		tr.slack *= 2
		norm.In = tr.add(x, tr.linear(op.Linear{In: x, Weight: tr.weight(op.BF16, unquantized, false, c.width, c.width)}))
		norm.In = tr.add(norm.In, tr.norm(norm))
	}
	tr.expose(tr.norm(norm))
	tr.raggedRows()
	if c.width < 1000 {
		tr.everyTokenCount()
	}
}
