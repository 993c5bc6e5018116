package optest

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

// The cases of the ops that treat each token alone.

// tokenCounts lie on both sides of the sizes at which back ends change kernel or tile.
var tokenCounts = []int{1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 65, 128, 129, 257, 600}

// everyTokenCount runs each count as one row, and the smaller ones as that many rows too.
func (s *script) everyTokenCount() {
	for _, count := range tokenCounts {
		seq := s.start(count)
		seq.run(count)
		s.submit("%d tokens in a row", count)
		release(seq)
		if count == 1 || count > 65 {
			continue
		}
		batch := make([]*sequence, count)
		for i := range batch {
			batch[i] = s.start(1)
			batch[i].run(1)
		}
		s.submit("%d rows of a token", count)
		release(batch...)
	}
}

// raggedRows scores some of the tokens of rows that start anywhere below position 100.
func (s *script) raggedRows() {
	a, b, c, d := s.start(100), s.start(9), s.start(30), s.start(1)
	a.run(1)
	s.submit("one token")
	a.runScoring(40, 3)
	b.runScoring(9, 1)
	c.runScoring(17, 0)
	d.run(1)
	s.submit("partly scored rows")
	d.run(1)
	c.run(13)
	a.run(59)
	s.submit("rows that go on")
	s.generate(2, b, c, d)
}

func embedCases(options Options) []testCase {
	const width = 72
	cases := []testCase{
		{"embed/exact", func(tr *trial) {
			tr.slack = 0
			tr.expose(tr.lookUp(tr.embeddings(width, width)))
			tr.everyTokenCount()
			tr.raggedRows()
		}},
		{"embed/scaled_with_positions", func(tr *trial) {
			tr.expose(tr.embed(op.Embed{
				Tokens:    weightOf(tr.tensor(op.F32, tr.normal(width, width, 0, 0.2)), unquantized),
				Scale:     5.3,
				Positions: weightOf(tr.tensor(op.F16, tr.normal(100, width, 0, 1)), unquantized),
			}))
			tr.raggedRows()
		}},
	}
	for _, format := range options.everyFormat() {
		cases = append(cases, testCase{"embed/tied_" + formatName(format), func(tr *trial) {
			table := weightOf(tr.tensor(op.BF16, tr.embeddings(203, 136)), quantization(format))
			tr.output(op.Output{In: tr.embed(op.Embed{Tokens: table, Scale: 0.125}), Weight: table})
			if format == op.FormatFP8 {
				tr.fp8Noise = 0.03
			}
			tr.raggedRows()
		}})
	}
	return cases
}

func formatName(format op.Format) string {
	if format == op.Unquantized {
		return "unquantized"
	}
	return format.String()
}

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
	// The small rows feel epsilon, and the squares of the large ones overflow float16.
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
		// The second norm reads both results of the first.
		tr.slack *= 2
		norm.Add = tr.linear(op.Linear{In: x, Weight: tr.weight(op.BF16, unquantized, false, c.width, c.width)})
		norm.Add, norm.In = tr.norm(norm)
	}
	out, _ := tr.norm(norm)
	tr.expose(out)
	tr.raggedRows()
	if c.width < 1000 {
		tr.everyTokenCount()
	}
}

type linearCase struct {
	name                  string
	inputs                int
	parts                 []int
	dtype                 op.DType
	quantization          op.Quantization
	activation            op.Activation
	gated, biased, picked bool
}

func linearCases(options Options) []testCase {
	// 72, 136 and 200 are multiples of 8 and of no higher power of two.
	one, pair, three := []int{72}, []int{72, 72}, []int{40, 8, 24}
	specs := []linearCase{
		{name: "from_float32", inputs: 136, parts: one, dtype: op.F32},
		{name: "from_float16_with_bias", inputs: 136, parts: one, dtype: op.F16, biased: true},
		{name: "aligned", inputs: 256, parts: []int{128}, dtype: op.BF16},
		{name: "eight_inputs_after_pick", inputs: 8, parts: []int{136}, dtype: op.BF16, picked: true},
		{name: "parts_with_some_biases", inputs: 72, parts: three, dtype: op.BF16, biased: true},
		{name: "silu", inputs: 40, parts: one, dtype: op.BF16, activation: op.SiLU},
		{name: "gelu_with_bias", inputs: 40, parts: one, dtype: op.F32, activation: op.GELU, biased: true},
		{name: "gelu_tanh_with_bias", inputs: 40, parts: one, dtype: op.BF16, activation: op.GELUTanh, biased: true},
		{name: "relu", inputs: 40, parts: one, dtype: op.F16, activation: op.ReLU},
		{name: "gated_silu", inputs: 136, parts: pair, dtype: op.BF16, activation: op.SiLU, gated: true},
		{name: "gated_gelu_tanh_with_biases", inputs: 64, parts: []int{128, 128}, dtype: op.F32, activation: op.GELUTanh, gated: true, biased: true},
	}
	for _, format := range options.Formats {
		q := quantization(format)
		specs = append(specs,
			linearCase{name: format.String() + "_parts_with_some_biases", inputs: 200, parts: three, dtype: op.F16, quantization: q, biased: true},
			linearCase{name: format.String() + "_gated_aligned", inputs: 256, parts: []int{64, 64}, dtype: op.BF16, quantization: q, activation: op.SiLU, gated: true})
		if format == op.FormatFP8 {
			continue
		}
		for _, size := range []int{32, 128} {
			q.GroupSize = size
			specs = append(specs, linearCase{name: fmt.Sprint(format, "_groups_of_", size), inputs: 200, parts: []int{40}, dtype: op.F32, quantization: q})
		}
	}
	if options.Large {
		specs = append(specs, largeLinearCases(options)...)
	}
	var cases []testCase
	for _, c := range specs {
		cases = append(cases, testCase{"linear/" + c.name, c.build})
	}
	return cases
}

func largeLinearCases(options Options) (specs []linearCase) {
	for _, format := range options.everyFormat() {
		name, q := "large_"+formatName(format), quantization(format)
		specs = append(specs,
			linearCase{name: name + "_1024x4096", inputs: 1024, parts: []int{2048, 1024, 1024}, dtype: op.BF16, quantization: q, biased: true},
			linearCase{name: name + "_gated_1024x2816", inputs: 1024, parts: []int{1408, 1408}, dtype: op.BF16, quantization: q, activation: op.SiLU, gated: true})
		q.GroupSize *= 2
		specs = append(specs, linearCase{name: name + "_4096x1024", inputs: 4096, parts: []int{1024}, dtype: op.BF16, quantization: q})
	}
	return specs
}

func (c linearCase) build(tr *trial) {
	w := tr.weight(c.dtype, c.quantization, c.biased, c.inputs, c.parts...)
	if len(w.Parts) == 3 {
		w.Parts[1].Bias = nil
	}
	vocab := w.Rows()
	if c.gated {
		vocab /= 2
		tr.slack *= 2
	}
	x := tr.lookUp(tr.embeddings(vocab, c.inputs))
	if c.picked {
		x = tr.pick(x)
	}
	tr.expose(tr.linear(op.Linear{In: x, Weight: w, Activation: c.activation, Gated: c.gated}))
	tr.everyTokenCount()
	tr.raggedRows()
}

func outputCases(options Options) []testCase {
	const vocab, width = 1001, 40
	cases := []testCase{{"output/soft_cap_and_bias", func(tr *trial) {
		x := tr.lookUp(tr.embeddings(vocab, width))
		tr.output(op.Output{In: x, Weight: tr.weight(op.F32, unquantized, true, width, vocab), SoftCap: 1.5})
		tr.raggedRows()
	}}}
	for _, format := range options.everyFormat() {
		cases = append(cases, testCase{"output/odd_vocabulary_" + formatName(format), func(tr *trial) {
			x := tr.lookUp(tr.embeddings(vocab, width))
			tr.output(op.Output{In: x, Weight: tr.weight(op.BF16, quantization(format), false, width, vocab)})
			tr.everyTokenCount()
		}})
	}
	return cases
}
