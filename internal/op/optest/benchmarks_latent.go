package optest

import "github.com/aloft/aloft/internal/op"

// latentAttention times 16 of DeepSeek's heads: all of V2-Lite's, or those of V3 on one of 8 GPUs.
func latentAttention(w *workload) {
	h := wideLatent.times(16)
	w.repeats = 16
	x := w.input(smallVocab, h.qWidth()+h.Width())
	var out *op.Value
	for range w.repeats {
		out = w.attendLatentWith(x, h, 1, func(rows, cols int) *op.Tensor { return w.matrix(rows, cols, 0.04) })
	}
	w.finish(smallVocab, out)
	w.cost = func(l load) (bytes, flops float64) {
		weights := h.heads * h.Rank * (h.keyDim + h.valueDim)
		numbers := weights + l.rows*(l.context+l.count)*h.Width() + l.tokens()*(x.Width+out.Width)
		pairs := float64(l.tokens()) * (float64(l.context) + float64(l.count+1)/2)
		return float64(numbers * w.config.DType.Size()), 2*pairs*float64(h.qWidth()+out.Width) + float64(2*l.tokens()*weights)
	}
}
