package optest

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

type linearCase struct {
	name                  string
	inputs                int
	parts                 []int
	dtype                 op.DType
	quantization          op.Quantization
	activation            op.Activation
	gated, biased, picked bool
	// lastDType, if set, is the format of the last part alone.
	lastDType op.DType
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
		{name: "parts_in_two_dtypes", inputs: 40, parts: []int{24, 48}, dtype: op.BF16, lastDType: op.F32},
		{name: "silu", inputs: 40, parts: one, dtype: op.BF16, activation: op.SiLU},
		{name: "gelu_with_bias", inputs: 40, parts: one, dtype: op.F32, activation: op.GELU, biased: true},
		{name: "gelu_tanh_with_bias", inputs: 40, parts: one, dtype: op.BF16, activation: op.GELUTanh, biased: true},
		{name: "relu", inputs: 40, parts: one, dtype: op.F16, activation: op.ReLU},
		{name: "gated_silu", inputs: 136, parts: pair, dtype: op.BF16, activation: op.SiLU, gated: true},
		{name: "gated_gelu_tanh_with_biases", inputs: 64, parts: []int{128, 128}, dtype: op.F32, activation: op.GELUTanh, gated: true, biased: true},
		{name: "gated_clamped_swiglu", inputs: 136, parts: pair, dtype: op.BF16, activation: op.ClampedSwiGLU, gated: true, biased: true},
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
	for _, format := range options.everyFormat() {
		if options.Large {
			c := linearCase{inputs: 60_008, parts: []int{24}, dtype: op.BF16, quantization: quantization(format), biased: true}
			cases = append(cases, testCase{"linear/large_" + formatName(format) + "_few_tokens_of_60008", c.buildFewTokens})
		}
	}
	return cases
}

// buildFewTokens is for activations so wide that a GPU's shared memory holds only some of them.
func (c linearCase) buildFewTokens(tr *trial) {
	c.record(tr)
	for count := 1; count <= 4; count++ {
		tr.start(count).run(count)
		tr.submit("%d tokens", count)
	}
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
	c.record(tr)
	tr.everyTokenCount()
	tr.raggedRows()
}

func (c linearCase) record(tr *trial) {
	w := tr.weight(c.dtype, c.quantization, c.biased, c.inputs, c.parts...)
	if len(w.Parts) == 3 {
		w.Parts[1].Bias = nil
	}
	if last := len(c.parts) - 1; c.lastDType != 0 {
		w.Parts[last].Matrix = tr.tensor(c.lastDType, tr.projection(c.parts[last], c.inputs))
	}
	vocab := w.Rows()
	if c.gated {
		vocab /= 2
		tr.slack *= 2
	}
	x := tr.lookUp(inputsFor(c.activation, tr.embeddings(vocab, c.inputs)))
	if c.picked {
		x = tr.pick(x)
	}
	tr.expose(tr.linear(op.Linear{In: x, Weight: w, Activation: c.activation, Gated: c.gated}))
}

// inputsFor scales every second row so that about a quarter of the sums pass the limit of a clamped activation.
func inputsFor(activation op.Activation, rows matrix) matrix {
	for i := 1; i < len(rows) && activation == op.ClampedSwiGLU; i += 2 {
		for col := range rows[i] {
			rows[i][col] *= 8
		}
	}
	return rows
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
