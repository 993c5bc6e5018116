package optest

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

func (r *runner) attention(o *op.Attention, q, k, v matrix, tokens []tokenRef) (matrix, error) {
	c, qkv := r.caches[o.Group], make(matrix, len(tokens))
	parallel(len(tokens), func(i int) {
		if qkv[i] = slices.Clone(q[i]); o.WritesKV() {
			qkv[i] = slices.Concat(q[i], k[i], v[i])
		}
		r.prepareHeads(o, qkv[i], tokens[i].position)
	})
	for i, at := range tokens {
		if o.WritesKV() {
			c.write(o.Layer, at, qkv[i][o.Out.Width:])
		}
	}

	out := newMatrix(len(tokens), o.Out.Width)
	errs := make([]error, len(tokens))
	parallel(len(tokens), func(i int) {
		var context matrix
		if context, errs[i] = c.read(o.Layer, tokens[i]); errs[i] == nil {
			r.attend(o, c.StateGroup, out[i], qkv[i], context, o.Scale*o.QueryGrowth.At(int(tokens[i].position)))
		}
	})
	for i, err := range errs {
		if err != nil {
			return nil, fmt.Errorf("slot %d at position %d: %w", tokens[i].slot, tokens[i].position, err)
		}
	}
	return out, nil
}

// followsWriter reports whether an earlier op has written the KV that o reads, in the form that o expects.
func followsWriter(o *op.Attention, earlier op.Program) bool {
	return slices.ContainsFunc(earlier, func(other op.Op) bool {
		w, ok := other.(*op.Attention)
		return ok && w.WritesKV() && w.State == o.State && reflect.DeepEqual(w.Rope, o.Rope) &&
			w.KeyExponent == o.KeyExponent && w.ValueExponent == o.ValueExponent
	})
}

// prepareHeads normalizes and rotates one token's heads, and rounds any k and v for the cache.
func (r *runner) prepareHeads(o *op.Attention, qkv []float32, position int32) {
	g := r.model.Groups[o.Group]
	for h := range len(qkv) / g.HeadDim {
		head := qkv[h*g.HeadDim:][:g.HeadDim]
		if h >= o.Heads+g.KVHeads {
			if o.HeadNorm != nil && o.HeadNorm.Values {
				normalize(head, false, o.HeadNorm.Epsilon, slices.Repeat([]float32{1}, g.HeadDim))
			}
			continue
		}
		if o.HeadNorm != nil {
			gain := o.HeadNorm.QGain
			if h >= o.Heads {
				gain = o.HeadNorm.KGain
			}
			normalize(head, false, o.HeadNorm.Epsilon, r.vectors[gain])
		}
		if o.Rope != nil {
			rotate(head, o.Rope, position)
		}
	}
	matrix{qkv}.round(r.precision)
	keyScale, valueScale := o.CacheScales(r.config.KVDType)
	for i, x := range qkv[o.Out.Width:] {
		scale := keyScale
		if i >= g.KVHeads*g.HeadDim {
			scale = valueScale
		}
		qkv[o.Out.Width+i] = r.config.KVDType.Round(x/scale) * scale
	}
}

func rotate(head []float32, rope *op.Rope, position int32) {
	for pair, frequency := range rope.Frequencies {
		i, j := pair, pair+len(rope.Frequencies)
		if rope.Interleaved {
			i, j = 2*pair, 2*pair+1
		}
		sin, cos := math.Sincos(float64(float32(position) * frequency))
		x, y := float64(head[i])*float64(rope.Gain), float64(head[j])*float64(rope.Gain)
		head[i], head[j] = float32(x*cos-y*sin), float32(x*sin+y*cos)
	}
}

// attend computes one token's output from its context, which has k and then v for each position.
func (r *runner) attend(o *op.Attention, g op.StateGroup, out, q []float32, context matrix, scale float32) {
	scores, mix := make([]float64, len(context)), make([]float64, g.HeadDim)
	for h := range o.Heads {
		kvHead := h / (o.Heads / g.KVHeads)
		k, v := kvHead*g.HeadDim, (g.KVHeads+kvHead)*g.HeadDim
		for position, kv := range context {
			scores[position] = softCap(dot(q[h*g.HeadDim:][:g.HeadDim], kv[k:])*float64(scale), o.SoftCap)
		}
		highest, total := slices.Max(scores), 0.0
		if o.Sinks != nil {
			sink := float64(r.vectors[o.Sinks][h])
			highest = max(highest, sink)
			total = math.Exp(sink - highest)
		}
		clear(mix)
		for position, kv := range context {
			weight := math.Exp(scores[position] - highest)
			total += weight
			for i, x := range kv[v:][:len(mix)] {
				mix[i] += weight * float64(x)
			}
		}
		for i, x := range mix {
			out[h*g.HeadDim+i] = float32(x / total)
		}
	}
}
