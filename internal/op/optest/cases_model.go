package optest

import (
	"github.com/aloft/aloft/internal/op"
)

// model is a small transformer, recorded as the real families are.
type model struct {
	vocab, hidden, mlp int
	layers             []heads
	// gpt2 has learned positions, layer norm, biases, a plain MLP and tied embeddings.
	gpt2   bool
	format op.Format
	// moeShape, unless zero, replaces the MLP with an MoE.
	moeShape moeShape
}

var (
	llamaHeads = heads{kv: 2, group: 2, dim: 32, rotated: 32}
	smallLlama = model{vocab: 251, hidden: 128, mlp: 136, layers: []heads{llamaHeads, llamaHeads}}

	gpt2Heads = heads{kv: 3, group: 1, dim: 32}
	smallGPT2 = model{vocab: 251, hidden: 96, mlp: 192, layers: []heads{gpt2Heads, gpt2Heads}, gpt2: true}

	largeHeads = heads{kv: 2, group: 4, dim: 128, rotated: 128}
	largeLlama = model{vocab: 4001, hidden: 1024, mlp: 2816, layers: []heads{largeHeads, largeHeads}}

	// twoGroups has KV groups that differ in layers, shape and window.
	twoGroups = model{vocab: 101, hidden: 64, mlp: 72, layers: []heads{
		llamaHeads, {kv: 1, group: 2, dim: 64, rotated: 64, normed: true, window: 24}, llamaHeads,
	}}
)

func (m model) in(format op.Format) model {
	m.format = format
	return m
}

func (m model) record(tr *trial) {
	const positions = 256
	dtype := op.BF16
	if m.gpt2 {
		dtype = op.F32
	}
	weight := func(inputs int, outputs ...int) *op.Weight {
		return tr.weight(dtype, quantization(m.format), m.gpt2, inputs, outputs...)
	}
	var stream *op.Value
	norm := func() *op.Value {
		o := op.Norm{In: stream, Gain: tr.gain(dtype, m.hidden), Epsilon: 1e-5, Centered: m.gpt2}
		if m.gpt2 {
			o.Bias = tr.bias(dtype, m.hidden)
		}
		return tr.norm(o)
	}

	// With small embeddings the layers dominate the residual stream, so their faults show in the logits.
	embed := op.Embed{Table: weightOf(tr.tensor(dtype, tr.normal(m.vocab, m.hidden, 0, 0.125)), unquantized), Scale: 1}
	stream = tr.embed(embed)
	head := embed.Table
	if m.gpt2 {
		table := weightOf(tr.tensor(dtype, tr.normal(positions, m.hidden, 0, 0.125)), unquantized)
		stream = tr.add(stream, tr.embed(op.Embed{In: op.Positions.Value(), Table: table, Scale: 1}))
	} else {
		head = weight(m.hidden, m.vocab)
	}
	for i, h := range m.layers {
		mixed := tr.attend(tr.linear(op.Linear{In: norm(), Weight: weight(m.hidden, h.parts()...)}), h, 1.5)
		if i == len(m.layers)-1 {
			mixed, stream = tr.pick(mixed), tr.pick(stream)
		}
		stream = tr.add(stream, tr.linear(op.Linear{In: mixed, Weight: weight(h.width(), m.hidden)}))
		if m.moeShape.experts > 0 {
			x := norm()
			stream = tr.add(stream, tr.moe(x, tr.linear(op.Linear{In: x, Weight: weight(m.hidden, m.moeShape.experts)}), m.moeShape))
			continue
		}
		up := op.Linear{In: norm(), Activation: op.SiLU, Gated: true}
		if m.gpt2 {
			up.Activation, up.Gated, up.Weight = op.GELUTanh, false, weight(m.hidden, m.mlp)
		} else {
			up.Weight = weight(m.hidden, m.mlp, m.mlp)
		}
		stream = tr.add(stream, tr.linear(op.Linear{In: tr.linear(up), Weight: weight(m.mlp, m.hidden)}))
	}
	tr.output(op.Output{In: norm(), Weight: head})

	tr.slack = 8 * float64(len(m.layers))
	if m.format == op.FormatFP8 {
		tr.fp8Noise += 0.18
	}
	if tr.config.KVDType == op.FP8 {
		tr.fp8Noise += 0.15
	}
}

func (m model) build(tr *trial) {
	m.record(tr)
	tr.litter(2, tr.randomTokens(tr.config.BlockSize))
	tr.everyPhase(70, 20)

	// Most requests want no logits, and back ends have fast paths for those.
	var quiet []*sequence
	for i := range 3 {
		seq := tr.startWith(tr.randomTokens(5+i), 5+i, op.Sampling{Report: op.Report{LogProb: i == 0}})
		seq.runScoring(5+i, 1)
		quiet = append(quiet, seq)
	}
	tr.submit("prompts that report no logits")
	tr.decode(3, quiet...)
	tr.decode(3, quiet[1:]...)
}

func modelCases(options Options) []testCase {
	cases := []testCase{{"model/two_kv_groups", twoGroups.build}}
	for _, format := range options.everyFormat() {
		cases = append(cases,
			testCase{"model/llama_" + formatName(format), smallLlama.in(format).build},
			testCase{"model/gpt2_" + formatName(format), smallGPT2.in(format).build})
		if options.Large {
			cases = append(cases, testCase{"model/large_llama_" + formatName(format), largeLlama.in(format).build})
		}
	}
	for _, kv := range options.KVDTypes {
		cases = append(cases, testCase{"model/llama_" + kv.String() + "_cache", withCache(kv, smallLlama.build)})
	}
	return cases
}

func withCache(kv op.DType, build func(*trial)) func(*trial) {
	return func(tr *trial) {
		tr.config.KVDType = kv
		build(tr)
	}
}
