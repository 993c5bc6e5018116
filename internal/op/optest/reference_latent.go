package optest

import (
	"errors"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// latentAttention expands each latent as it is written, so its cache has every head's key and value.
func (r *runner) latentAttention(o *op.LatentAttention, p *pass) (matrix, error) {
	c, q, kv := r.caches[o.Group], p.view(o.Q).clone(), p.view(o.KV).clone()
	parallel(len(kv), func(i int) { kv[i] = r.expandLatent(o, kv[i], p.tokens[i].position) })
	for i, at := range p.tokens {
		c.write(o.Layer, at, kv[i])
	}

	keyDim, valueDim := o.KeyDim()+c.Latent.RopeDim, o.ValueDim()
	out, errs := newMatrix(len(q), o.Out.Width), make([]error, len(q))
	parallel(len(q), func(i int) {
		var context matrix
		if context, errs[i] = c.read(o.Layer, p.tokens[i]); errs[i] != nil {
			return
		}
		for h := range o.Heads {
			query, key := q[i][h*keyDim:][:keyDim], h*(keyDim+valueDim)
			rotate(query[o.KeyDim():], o.Rope, p.tokens[i].position)
			matrix{query}.round(r.precision)
			scores := make([]float64, len(context))
			for position, kv := range context {
				scores[position] = dot(query, kv[key:]) * float64(o.Scale)
			}
			softmaxSum(out[i][h*valueDim:][:valueDim], scores, context, key+keyDim)
		}
	})
	return out, errors.Join(errs...)
}

// expandLatent returns the key and then the value of each head.
func (r *runner) expandLatent(o *op.LatentAttention, kv []float32, position int32) (heads []float32) {
	latent, ropeKey := kv[:o.Gain.Cols], kv[o.Gain.Cols:]
	normalize(latent, false, o.Epsilon, r.vectors[o.Gain])
	rotate(ropeKey, o.Rope, position)
	matrix{kv}.round(r.config.KVDType)
	for _, h := range o.Heads {
		key := make([]float64, o.KeyDim())
		for i, row := range r.weights[h.Key].rows {
			for col, w := range row {
				key[col] += float64(latent[i]) * float64(w)
			}
		}
		for _, x := range key {
			heads = append(heads, float32(x))
		}
		heads = append(heads, ropeKey...)
		for _, row := range r.weights[h.Value].rows {
			heads = append(heads, float32(dot(latent, row)))
		}
	}
	matrix{heads}.round(r.precision)
	return heads
}

// softmaxSum sets out to the sum of the rows of values, from a column on, weighted by the softmax of their scores.
func softmaxSum(out []float32, scores []float64, values matrix, column int) {
	highest, total, sums := slices.Max(scores), 0.0, make([]float64, len(out))
	for position, row := range values {
		weight := math.Exp(scores[position] - highest)
		total += weight
		for i, x := range row[column:][:len(out)] {
			sums[i] += weight * float64(x)
		}
	}
	for i, x := range sums {
		out[i] = float32(x / total)
	}
}

func latentShapesAgree(p *op.Model, o *op.LatentAttention) bool {
	if o.Group < 0 || o.Group >= len(p.Groups) || len(o.Heads) == 0 {
		return false
	}
	g, heads := p.Groups[o.Group], len(o.Heads)
	isPlain := func(w *op.Weight, rows, cols int) bool {
		return len(w.Parts) == 1 && w.Rows() == rows && w.Cols() == cols && !w.HasBias() && w.Quantization.Format == op.Unquantized
	}
	return g == op.StateGroup{Layers: g.Layers, Latent: g.Latent} && o.Layer >= 0 && o.Layer < g.Layers &&
		*o.Out == op.Value{Width: heads * o.ValueDim()} && isView(o.Q, heads*(o.KeyDim()+g.Latent.RopeDim), op.AllTokens) &&
		isView(o.KV, g.Latent.Width(), op.AllTokens) && isVector(o.Gain, g.Latent.Rank) && 2*len(o.Rope.Frequencies) == g.Latent.RopeDim &&
		!slices.ContainsFunc(o.Heads, func(h op.LatentHead) bool {
			return !isPlain(h.Key, g.Latent.Rank, o.KeyDim()) || !isPlain(h.Value, o.ValueDim(), g.Latent.Rank)
		})
}
