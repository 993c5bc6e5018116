package optest

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// storedCase is a matmul with pre-quantized weights.
type storedCase struct {
	op.Quantization
	scaleType op.DType
	// ordered shuffles the columns, and adds some that have no input.
	ordered bool
	// normed has a norm before the matmul and a gated activation after it, which back ends fuse.
	normed bool
	// experts adds an MoE case with such matrices.
	experts bool
	// clamped gives those experts biases and the clamped SwiGLU.
	clamped bool
	// output adds a case with such an output matrix.
	output bool
	// tiny has scales that float16 cannot hold, and inputs that make up for them.
	// huge has the opposite.
	tiny, huge, large bool
	// wide has enough inputs for split-K, and scales that differ widely, some zero and some negative.
	wide bool
}

func storedCases(options Options) (cases []testCase) {
	in := func(format op.Format, size int) op.Quantization {
		return op.Quantization{Format: format, GroupSize: size}
	}
	specs := []storedCase{
		{Quantization: in(op.FormatFP8, 0), scaleType: op.F32},
		{Quantization: in(op.FormatInt4, 32), scaleType: op.F16, ordered: true, experts: true},
		{Quantization: in(op.FormatInt4, 128), scaleType: op.BF16, tiny: !options.HalfScales},
		{Quantization: in(op.FormatInt8, 128), scaleType: op.BF16, ordered: true, normed: true},
		{Quantization: in(op.FormatInt8, 64), scaleType: op.F32},
		{Quantization: in(op.FormatFP8Groups, 128), scaleType: op.F32, normed: true},
		{Quantization: in(op.FormatFP8Groups, 32), scaleType: op.BF16, experts: true},
		{Quantization: in(op.FormatFP8Blocks, 128), scaleType: op.F32, experts: true},
		{Quantization: in(op.FormatFP8Blocks, 128), scaleType: op.F16, normed: true},
		{Quantization: in(op.FormatFP8Blocks, 64), scaleType: op.F32},
		{Quantization: in(op.FormatMXFP4, 32), scaleType: op.E8M0, tiny: true, experts: true, clamped: true},
		{Quantization: in(op.FormatMXFP4, 32), scaleType: op.E8M0, ordered: true, normed: true, experts: true},
		{Quantization: in(op.FormatNVFP4, 16), scaleType: op.FP8, tiny: true, experts: true, clamped: true, output: true},
		{Quantization: in(op.FormatNVFP4, 16), scaleType: op.FP8, ordered: true, normed: true},
	}
	if options.Large {
		specs = append(specs,
			storedCase{Quantization: in(op.FormatFP8Blocks, 128), scaleType: op.BF16, wide: true},
			storedCase{Quantization: in(op.FormatInt4, 64), scaleType: op.F16, wide: true},
			storedCase{Quantization: in(op.FormatMXFP4, 32), scaleType: op.E8M0, wide: true},
			storedCase{Quantization: in(op.FormatMXFP4, 32), scaleType: op.E8M0, huge: true},
			storedCase{Quantization: in(op.FormatNVFP4, 16), scaleType: op.FP8, wide: true})
	}
	for _, c := range specs {
		like := c.Format
		if like.Code == op.E2M1 {
			like = op.FormatInt4 // a back end may round its activations in the same way
		}
		if !like.GroupedFP8() && !slices.Contains(options.Formats, like) {
			continue
		}
		c.large = options.Large
		name := fmt.Sprintf("stored/%v_groups_of_%d_%v_scales", c.Format, c.GroupSize, c.scaleType)
		if c.ordered {
			name += "_ordered"
		}
		if c.wide {
			name += "_wide"
		}
		if c.huge {
			name += "_huge"
		}
		cases = append(cases, testCase{name, c.build})
		if c.experts {
			cases = append(cases, testCase{name + "_experts", c.withExperts(136, 72, 8)})
		}
		if c.output {
			cases = append(cases, testCase{name + "_output", c.buildOutput})
		}
		if c.clamped && c.large {
			// These have odd numbers of groups and of 64-input tiles, mostly empty experts, and long rows.
			cases = append(cases, testCase{name + "_large_experts", c.withExperts(416, 352, 7)},
				testCase{name + "_many_experts", c.withExperts(160, 96, 150)}, testCase{name + "_wide_experts", c.withExperts(24, 4328, 20)})
		}
	}
	return cases
}

func (c storedCase) build(tr *trial) {
	const outputs = 72
	inputs, gain := 200, 1.0
	if c.wide {
		inputs, tr.fp8Noise = 4360, 0.004 // for the short sums of FP8 tensor cores
	}
	if c.tiny && tr.config.DType != op.F16 {
		gain = 0x1p20
	}
	if c.huge && tr.config.DType != op.F16 {
		gain = 0x1p-35
	}
	w := c.weight(tr, 1/gain, inputs, outputs, outputs)
	for i := range w.Parts {
		w.Parts[i].Bias = tr.bias(op.F32, outputs)
	}
	o := op.Linear{Weight: w}
	if c.normed {
		o.In = tr.norm(op.Norm{In: tr.lookUp(tr.embeddings(outputs, inputs)), Gain: tr.gain(op.F32, inputs), Epsilon: 1e-5})
		o.Activation, o.Gated = op.SiLU, true
		tr.slack *= 2
		c.allowRoundedInputs(tr)
	} else {
		table := tr.embeddings(2*outputs, inputs)
		if c.Format == op.FormatFP8Blocks {
			makeExactInFP8(table)
		}
		o.In = tr.embed(op.Embed{Table: weightOf(tr.tensor(op.BF16, table), unquantized), Scale: float32(gain)})
	}
	tr.expose(tr.linear(o))
	if tr.raggedRows(); c.large {
		tr.everyTokenCount()
	}
}

func (c storedCase) buildOutput(tr *trial) {
	const vocab, width = 150, 80
	tr.output(op.Output{In: tr.lookUp(tr.embeddings(vocab, width)), Weight: c.weight(tr, 1, width, vocab)})
	if tr.raggedRows(); c.large {
		tr.everyTokenCount()
	}
}

func (c storedCase) withExperts(width, hidden, experts int) func(*trial) {
	return func(tr *trial) { c.buildExperts(tr, width, hidden, experts) }
}

// buildExperts gives each expert an order of its own, if any.
func (c storedCase) buildExperts(tr *trial, width, hidden, experts int) {
	activation := op.SiLU
	if c.clamped {
		activation = op.ClampedSwiGLU
	}
	x := tr.lookUp(inputsFor(activation, tr.embeddings(width, width)))
	o := tr.routed(x, tr.firstColumns(x, experts), 3, true)
	o.Activation = activation
	for range experts {
		o.MLPs = append(o.MLPs, op.Expert{Up: c.weight(tr, 1, width, hidden, hidden), Down: c.weight(tr, 1, hidden, width)})
	}
	if c.clamped {
		tr.addBiases(o.MLPs)
	}
	tr.expose(o.Out)
	tr.slack *= 3
	c.allowRoundedInputs(tr)
	if tr.raggedRows(); c.large {
		tr.everyTokenCount()
	}
}

func (c storedCase) allowRoundedInputs(tr *trial) {
	if c.Format == op.FormatFP8Blocks {
		tr.fp8Noise = 0.15
	}
}

// makeExactInFP8 gives rows that stay as they are when they are rounded to FP8 under their own scales.
func makeExactInFP8(rows matrix) {
	const scale = 0x1p-6
	for i, row := range rows {
		for col, x := range row {
			row[col] = op.FP8.Round(x/scale) * scale
		}
		row[i%len(row)] = op.MaxFP8 * scale
	}
}

func (c storedCase) weight(tr *trial, gain float64, inputs int, outputs ...int) *op.Weight {
	const fillers = 56
	var order op.Order
	if c.ordered {
		for _, input := range tr.random.Perm(inputs + fillers) {
			order = append(order, int32(max(input-fillers, op.NoInput)))
		}
	}
	w := &op.Weight{Quantization: c.Quantization}
	for _, rows := range outputs {
		stored := tr.stored(c.Quantization, c.scaleType, rows, order.Cols(inputs), gain)
		stored.Order = order
		if c.wide && !c.Format.Integer() {
			stored.Scales = tr.scattered(stored.Scales)
		}
		w.Parts = append(w.Parts, op.Part{Matrix: &op.Tensor{Name: "stored", DType: op.BF16, Rows: rows, Cols: inputs}, Stored: stored})
	}
	return w
}

// scattered returns scales of which neighbours differ by large factors, or in sign, or are zero.
func (r *recorder) scattered(scales *op.Tensor) *op.Tensor {
	factors := []float32{1, 1, 4, 0x1p-5, 0x1p-12, -1, 0}
	rows, _ := readTensor(scales) // from memory
	for _, row := range rows {
		for i := range row {
			row[i] *= factors[r.random.IntN(len(factors))]
			if scales.DType == op.FP8 {
				row[i] = max(row[i], -row[i])
			}
		}
	}
	clear(rows[1])
	return r.tensor(scales.DType, rows)
}

// stored draws every code and zero point that the format has. Its scales make the matmul amplify by gain.
func (r *recorder) stored(q op.Quantization, scaleType op.DType, rows, cols int, gain float64) *op.Stored {
	s := q.Describe(&op.Tensor{Name: "stored", Rows: rows, Cols: cols})
	fill := func(t *op.Tensor, draw func() byte) {
		data := make([]byte, t.Rows*t.Cols)
		for i := range data {
			data[i] = draw()
		}
		t.Source = op.SourceFunc(func(dst []byte, first int) error {
			copy(dst, data[first*t.Cols:][:len(dst)])
			return nil
		})
	}
	levels := 1 << q.Format.Bits()
	deviation := 0.4 * float64(levels)
	if q.Format.Code == op.E4M3 {
		fill(s.Codes, func() byte { return byte(r.random.IntN(127) | r.random.IntN(2)<<7) }) // all but NaN
	} else {
		fill(s.Codes, func() byte { return byte(r.random.IntN(256)) })
	}
	if s.Zeros != nil {
		fill(s.Zeros, func() byte { return byte(r.random.IntN(levels)) })
	}
	if q.Format.Code == op.E2M1 {
		deviation = 2 // it is 2.9, and E8M0 rounds the scales down
	}
	scale := gain / deviation / math.Sqrt(float64(cols))
	if !q.Format.TensorScale {
		s.Scales = r.tensor(scaleType, r.normal(rows, s.Scales.Cols, scale, scale/4))
		return s
	}
	// A row's scales lie near one another, and those of all rows reach from FP8's subnormals to its largest number.
	scales, tensorScales := newMatrix(rows, s.Scales.Cols), newMatrix(rows, 1)
	for i, row := range scales {
		usual := math.Exp2(17*r.random.Float64() - 8)
		for group := range row {
			row[group] = float32(usual * (0.5 + r.random.Float64()))
		}
		tensorScales[i][0] = float32(0.7 * scale / usual)
	}
	s.Scales, s.TensorScales = r.tensor(scaleType, scales), r.tensor(op.F32, tensorScales)
	return s
}
