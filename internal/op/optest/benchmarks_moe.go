package optest

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

// moeScale is the sizes of an MoE layer, and its loads.
type moeScale struct {
	experts, topK, width, hidden int
	loads                        []load
}

// moeLayers times a whole layer: the norm, the router, the experts and the residual add. Its router is
// random, so the experts are about equally busy.
func (s scale) moeLayers(format op.Format) func(*workload) {
	return func(w *workload) {
		m, bits := s.moe, format.Bits()
		if format == op.Unquantized {
			bits = 8 * w.config.DType.Size()
		}
		weights := 3 * m.width * m.hidden
		// Rows that sample are decode rows, which a back end may run with less overhead.
		w.sampling = &op.Sampling{}
		// Even one token's experts must outgrow the caches, over all layers.
		w.repeats = max(s.coldBytes/(m.experts*weights*bits/8), 4)

		stream := w.input(smallVocab, m.width)
		var o *op.Experts
		for range w.repeats {
			x := w.norm(op.Norm{In: stream, Gain: w.drawn(w.config.DType, 1, m.width, 1, 0.1), Epsilon: 1e-5})
			o = w.routed(x, w.linear(op.Linear{In: x, Weight: weightOf(w.matrix(m.experts, m.width, 0.02), unquantized)}), m.topK, true)
			for range m.experts {
				o.MLPs = append(o.MLPs, op.Expert{Up: w.expertWeight(format, m.width, m.hidden, m.hidden), Down: w.expertWeight(format, m.hidden, m.width)})
			}
			stream = w.add(stream, o.Out)
		}
		w.finish(smallVocab, stream)
		w.cost = func(l load) (bytes, flops float64) {
			return o.ExpectedActive(l.tokens()) * float64(weights*bits/8), float64(2 * weights * m.topK * l.tokens())
		}
	}
}

// expertWeight draws a matrix with a part for each number of outputs. No back end quantizes to E2M1, so
// such a matrix gets random codes.
func (w *workload) expertWeight(format op.Format, inputs int, outputs ...int) *op.Weight {
	weight := &op.Weight{Quantization: quantization(format)}
	for _, rows := range outputs {
		part := op.Part{Matrix: w.matrix(rows, inputs, float32(1/math.Sqrt(float64(inputs))))}
		if format.Code == op.E2M1 {
			part.Stored = weight.Quantization.Describe(part.Matrix)
			part.Stored.Codes.Source = w.randomBytes(part.Stored.Codes)
			const codeDeviation = 2.9
			part.Stored.Scales.Random.Mean = part.Matrix.Random.Deviation / codeDeviation
			if t := part.Stored.TensorScales; t != nil {
				t.Random.Mean, part.Stored.Scales.Random.Mean = part.Stored.Scales.Random.Mean, 1
				t.Source = t.Numbers()
			}
			part.Stored.Scales.Source = part.Stored.Scales.Numbers()
		}
		weight.Parts = append(weight.Parts, part)
	}
	return weight
}

// randomBytes returns rows that are overlapping slices of one random sample, and so as fast as a copy.
func (w *workload) randomBytes(t *op.Tensor) op.Source {
	sample := make([]byte, t.Rows+t.Cols)
	for i := range sample {
		sample[i] = byte(w.random.Uint32())
	}
	return op.SourceFunc(func(dst []byte, first int) error {
		for row := range len(dst) / t.Cols {
			copy(dst[row*t.Cols:][:t.Cols], sample[first+row:])
		}
		return nil
	})
}
