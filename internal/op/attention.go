package op

import "math"

// Attention applies QK norm and RoPE, writes k and v to the paged KV cache, and then attends causally to
// the cache. A token's own k and v are read back as the cache rounded them.
type Attention struct {
	// Out and Q have Heads heads, and K and V have the group's KVHeads. Q, K and V may be views. Without K and
	// V the op writes nothing, and attends to what an earlier op with the same State, Rope and exponents has written.
	// Q and Out may then have only ScoredTokens.
	Out, Q, K, V *Value
	State
	Heads int
	// Scale multiplies q·k. A SoftCap c other than 0 then turns a score s into c·tanh(s/c).
	Scale, SoftCap float32
	// QueryGrowth, unless zero, multiplies q.
	QueryGrowth QueryGrowth
	// Sinks is [1, Heads], or nil. A head's sink is one more score in its softmax, with a value of zero.
	// Neither Scale nor SoftCap applies to it.
	Sinks    *Tensor
	HeadNorm *HeadNorm // or nil
	Rope     *Rope     // or nil
	// An FP8 cache holds k / 2^KeyExponent and v / 2^ValueExponent, saturating at ±MaxFP8. Other
	// caches ignore these. With an FP8 cache, a back end may also round each head of q to FP8.
	KeyExponent, ValueExponent int
}

func (o *Attention) Operands() Operands {
	vectors := []*Tensor{o.Sinks}
	if o.HeadNorm != nil {
		vectors = append(vectors, o.HeadNorm.QGain, o.HeadNorm.KGain)
	}
	return Operands{Reads: Fields(&o.Q, &o.K, &o.V), Writes: Fields(&o.Out), Vectors: vectors, State: &o.State, RowWise: !o.WritesKV()}
}

// WritesKV reports whether the op has keys and values of its own.
func (o *Attention) WritesKV() bool { return o.K != nil }

// CacheScales returns the scales by which a KV cache of type kv divides k and v.
func (o *Attention) CacheScales(kv DType) (key, value float32) {
	if kv != FP8 {
		return 1, 1
	}
	return float32(math.Ldexp(1, o.KeyExponent)), float32(math.Ldexp(1, o.ValueExponent))
}

// QueryGrowth scales a query by its position, which sharpens attention in a long context.
type QueryGrowth struct {
	Beta   float32
	Period int
}

// At returns the factor at a position.
func (g QueryGrowth) At(position int) float32 {
	if g.Beta == 0 {
		return 1
	}
	return 1 + float32(g.Beta*float32(math.Log(float64(1+position/g.Period))))
}

// HeadNorm is QK norm: an RMSNorm of each head of q and k, before RoPE.
type HeadNorm struct {
	// These are [1, HeadDim]. KGain is nil in an op without K.
	QGain, KGain *Tensor
	// Values normalizes each head of v too, with no gain.
	Values  bool
	Epsilon float32
}

// Rope rotates the first 2·len(Frequencies) numbers of each head of q and k. The angle of pair i is
// position × Frequencies[i], computed in float32.
type Rope struct {
	Frequencies []float32
	// Interleaved pairs number 2i with 2i+1. Otherwise i is paired with i+len(Frequencies).
	Interleaved bool
	// Gain multiplies the sine and the cosine.
	Gain float32
}
