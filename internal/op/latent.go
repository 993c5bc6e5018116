package op

import (
	"slices"

	"github.com/aloft/aloft/internal/invalid"
)

// LatentAttention is multi-head latent attention (MLA, arXiv:2405.04434). The cache holds one latent vector and one
// rotated key for each position, which all heads share. Head h attends causally, with
//
//	query = [q, rotate(rope q)]
//	key   = [latent × Heads[h].Key, rotate(rope key)]
//	value = latent × Heads[h].Valueᵀ
//
// A back end may instead absorb the two matrices into the queries and the output, and attend to the latents themselves.
type LatentAttention struct {
	// Each head of Q has KeyDim numbers and then the group's RopeDim. KV has the latent, before its RMSNorm, and then
	// the key that RoPE rotates. Both may be views. Each head of Out has ValueDim numbers.
	Out, Q, KV *Value
	State
	Heads []LatentHead
	// Gain and Epsilon are those of the latent's RMSNorm.
	Gain    *Tensor
	Epsilon float32
	// Scale multiplies query·key.
	Scale float32
	// Rope covers all of RopeDim.
	Rope *Rope
}

// LatentHead is one head's up-projections. They have one part each, no bias and no quantization.
type LatentHead struct {
	// Key is [Rank, KeyDim], and Value is [ValueDim, Rank].
	Key, Value *Weight
}

// LatentShape is what the cache of a LatentAttention holds for a position.
type LatentShape struct{ Rank, RopeDim int }

// Width is how many numbers that is.
func (s LatentShape) Width() int { return s.Rank + s.RopeDim }

// CheckCacheType refuses a type of KV cache that the model's state cannot have.
func (m *Model) CheckCacheType(kv DType) error {
	if kv == FP8 && slices.ContainsFunc(m.Groups, func(g StateGroup) bool { return g.Latent != LatentShape{} }) {
		return invalid.KVCacheDType.Errorf("fp8 is not supported for multi-head latent attention (MLA)")
	}
	return nil
}

func (o *LatentAttention) Operands() Operands {
	weights := make([]*Weight, 0, 2*len(o.Heads))
	for _, h := range o.Heads {
		weights = append(weights, h.Key, h.Value)
	}
	return Operands{Reads: Fields(&o.Q, &o.KV), Writes: Fields(&o.Out), Weights: weights, Vectors: []*Tensor{o.Gain}, State: &o.State}
}

// KeyDim is how many numbers of a head's query and key RoPE leaves alone.
func (o *LatentAttention) KeyDim() int { return o.Heads[0].Key.Cols() }

// ValueDim is the size of a head's value.
func (o *LatentAttention) ValueDim() int { return o.Heads[0].Value.Rows() }
