package optest

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// scale is a model's sizes, and the loads that suit the hardware that would run it.
type scale struct {
	vocab, hidden, mlp int
	heads              heads
	// coldBytes is an amount of weights that the hardware's caches cannot hold.
	coldBytes                     int
	batches, prompts, generations []load
	moe                           moeScale
}

var (
	llama1B = scale{
		vocab: 128_256, hidden: 2048, mlp: 8192, heads: heads{kv: 8, group: 4, dim: 64, rotated: 64}, coldBytes: 256 << 20,
		batches:     []load{{1, 1, 0}, {4, 1, 0}, {16, 1, 0}, {1, 128, 0}, {1, 512, 0}},
		prompts:     []load{{1, 512, 0}, {1, 128, 1024}},
		generations: []load{{1, 1, 1024}, {16, 1, 1024}},
		moe:         moeScale{experts: 32, topK: 8, width: 1024, hidden: 512, loads: []load{{1, 1, 0}, {16, 1, 0}, {1, 512, 0}}},
	}
	llama8B = scale{
		vocab: 128_256, hidden: 4096, mlp: 14336, heads: heads{kv: 8, group: 4, dim: 128, rotated: 128}, coldBytes: 2 << 30,
		batches:     []load{{1, 1, 0}, {4, 1, 0}, {16, 1, 0}, {64, 1, 0}, {256, 1, 0}, {1, 2048, 0}},
		prompts:     []load{{1, 2048, 0}, {1, 8192, 0}, {32, 128, 0}, {1, 512, 8192}},
		generations: []load{{1, 1, 1024}, {1, 1, 16384}, {64, 1, 1024}, {256, 1, 1024}},
		moe: moeScale{
			experts: 32, topK: 4, width: 2880, hidden: 2880,
			loads: []load{{1, 1, 0}, {4, 1, 0}, {16, 1, 0}, {64, 1, 0}, {256, 1, 0}, {1, 1024, 0}, {1, 8192, 0}},
		},
	}
)

func (s scale) benchmarks(options Options) []benchmark {
	options = options.beyond(options.DTypes[0])
	all := []benchmark{{"norm", s.batches, s.norm}}
	for _, format := range options.everyFormat() {
		name := "linear/" + formatName(format)
		all = append(all,
			benchmark{name + "/qkv", s.batches, s.linear(format, s.hidden, s.heads.parts()...)},
			benchmark{name + "/out", s.batches, s.linear(format, s.heads.width(), s.hidden)},
			benchmark{name + "/gate_up", s.batches, s.linear(format, s.hidden, s.mlp, s.mlp)},
			benchmark{name + "/down", s.batches, s.linear(format, s.mlp, s.hidden)})
	}
	for _, format := range append(options.everyFormat(), op.FormatMXFP4, op.FormatNVFP4) {
		all = append(all, benchmark{"moe/" + formatName(format), s.moe.loads, s.moeLayers(format)})
	}
	for _, kv := range append(options.DTypes[:1:1], options.KVDTypes...) {
		all = append(all,
			benchmark{fmt.Sprintf("attention/%v/context", kv), s.prompts, s.attention(kv)},
			benchmark{fmt.Sprintf("attention/%v/generation", kv), s.generations, s.attention(kv)})
	}
	return append(all,
		benchmark{"latent/context", s.prompts, latentAttention},
		benchmark{"latent/generation", s.generations, latentAttention},
		benchmark{"output/greedy", s.generations, s.output(op.Sampling{})},
		benchmark{"output/top_p_with_penalties", s.generations, s.output(op.Sampling{
			RepetitionPenalty: 1.1, FrequencyPenalty: 0.1, Temperature: 0.8, TopP: 0.9,
		})},
		benchmark{"output/top_20_reported", s.generations, s.output(op.Sampling{Report: op.Report{LogProb: true, Top: 20}})})
}

// smallVocab keeps the embedding and the LM head cheap when the ops between them are timed.
const smallVocab = 256

func (w *workload) matrix(rows, cols int, deviation float32) *op.Tensor {
	return w.drawn(w.config.DType, rows, cols, 0, deviation)
}

func (w *workload) input(vocab, width int) *op.Value {
	return w.embed(op.Embed{Table: weightOf(w.matrix(vocab, width, 1), unquantized), Scale: 1})
}

func (w *workload) finish(vocab int, v *op.Value) {
	w.output(op.Output{In: v, Weight: weightOf(w.matrix(vocab, v.Width, 0.04), unquantized)})
}

func (s scale) norm(w *workload) {
	w.repeats = 64
	stream := w.input(smallVocab, s.hidden)
	branch := stream
	for range w.repeats {
		stream = w.add(stream, branch)
		branch = w.norm(op.Norm{In: stream, Gain: w.drawn(w.config.DType, 1, s.hidden, 1, 0.1), Epsilon: 1e-5})
	}
	w.finish(smallVocab, branch)
	w.cost = func(l load) (bytes, flops float64) {
		return float64(4 * l.tokens() * s.hidden * w.config.DType.Size()), 0
	}
}

// linear is gated if it has two parts.
func (s scale) linear(format op.Format, inputs int, parts ...int) func(*workload) {
	return func(w *workload) {
		o := op.Linear{In: w.input(smallVocab, inputs)}
		if len(parts) == 2 {
			o.Activation, o.Gated = op.SiLU, true
		}
		bits := format.Bits()
		if format == op.Unquantized {
			bits = 8 * w.config.DType.Size()
		}
		var out *op.Value
		for bytes := 0; bytes < s.coldBytes; bytes += o.Weight.Rows() * inputs * bits / 8 {
			o.Weight = &op.Weight{Quantization: quantization(format)}
			for _, rows := range parts {
				o.Weight.Parts = append(o.Weight.Parts, op.Part{Matrix: w.matrix(rows, inputs, 0.02)})
			}
			out = w.linear(o)
			w.repeats++
		}
		w.finish(smallVocab, out)
		w.cost = func(l load) (bytes, flops float64) {
			size := float64(o.Weight.Rows() * inputs)
			return size*float64(bits)/8 + float64(l.tokens()*(inputs+out.Width)*w.config.DType.Size()), 2 * size * float64(l.tokens())
		}
	}
}

func (s scale) attention(kvDType op.DType) func(*workload) {
	return func(w *workload) {
		w.repeats, w.config.KVDType = 16, kvDType
		qkv := w.input(smallVocab, s.heads.qkvWidth())
		var out *op.Value
		for range w.repeats {
			out = w.attend(qkv, s.heads, 1)
		}
		w.finish(smallVocab, out)
		w.cost = func(l load) (bytes, flops float64) {
			cached := float64(l.rows * (l.context + l.count) * 2 * s.heads.kv * s.heads.dim * kvDType.Size())
			pairs := float64(l.tokens()) * (float64(l.context) + float64(l.count+1)/2)
			return cached + float64(l.tokens()*(s.heads.qkvWidth()+out.Width)*w.config.DType.Size()), 4 * pairs * float64(out.Width)
		}
	}
}

func (s scale) output(sampling op.Sampling) func(*workload) {
	return func(w *workload) {
		w.repeats, w.sampling = 1, &sampling
		w.finish(s.vocab, w.input(s.vocab, s.hidden))
		w.cost = func(l load) (bytes, flops float64) {
			size := float64(s.vocab * s.hidden)
			return size * float64(w.config.DType.Size()), 2 * size * float64(l.rows)
		}
	}
}
