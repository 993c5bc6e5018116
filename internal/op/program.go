package op

import "math"

// Program is a recorded model, from an Embed to an Output, or one rank's shard of it. Every Value is
// written by one op, before any op reads it.
type Program struct {
	Ops []Op
	// Groups are the same on all ranks, except for their Layers, which may be 0.
	Groups    []StateGroup
	Placement Placement
}

// Vocab is the number of logits at one position.
func (p *Program) Vocab() int {
	if output, ok := p.Ops[len(p.Ops)-1].(*Output); ok {
		return output.Weight.Rows()
	}
	return p.Placement.Vocab
}

// Value is a matrix of activations, identified by its pointer. The number of rows changes with every step,
// and may be zero.
type Value struct {
	Width int
	Rows  RowSet
}

// RowSet says which of a step's tokens a Value has rows for.
type RowSet uint8

const (
	// AllTokens is every token of the step, row after row.
	AllTokens RowSet = iota
	// ScoredTokens is the last Row.Scored tokens of each row.
	ScoredTokens
	// OwnTokens is the range of AllTokens that Program.Placement gives to this rank.
	OwnTokens
	// RowSets is the number of row sets.
	RowSets = iota
)

// Op is one of *Embed, *Norm, *Linear, *MoE, *Attention, *Pick, *Output and *Collective.
type Op interface {
	// Reads and Writes list the op's values, for planning memory.
	Reads() []*Value
	Writes() []*Value
}

// Embed computes Out = Tokens[token] * Scale + Positions[position].
type Embed struct {
	Out       *Value
	Tokens    *Weight
	Scale     float32
	Positions *Weight // nil unless the model learned its positions
}

// Norm adds a branch to the residual stream and normalizes the sum:
//
//	Sum = In + Add
//	Out = normalize(Sum) * Gain + Bias
//
// Add and Sum are both nil when there is nothing to add.
type Norm struct {
	Out, Sum *Value
	In, Add  *Value
	// Centered subtracts the mean first, which turns RMSNorm into LayerNorm.
	Centered bool
	Gain     *Tensor
	Bias     *Tensor // or nil
	Epsilon  float32
}

// Linear computes Out = Activation(In × Weightᵀ + bias). When Gated, the weight has two equal
// parts and Out = Activation(gate) * up.
type Linear struct {
	Out, In    *Value
	Weight     *Weight
	Activation Activation
	Gated      bool
}

// Activation is a pointwise function.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	SiLU
	GELU
	GELUTanh
	ReLU
	// ClampedSwiGLU is only for gated matmuls, and replaces Activation(gate) * up as a whole. With
	// g = min(gate, SwiGLULimit) and u = up clamped to ±SwiGLULimit, it is (u + 1) · g · sigmoid(SwiGLUAlpha · g).
	ClampedSwiGLU
)

// The constants of ClampedSwiGLU.
const (
	SwiGLULimit = 7
	SwiGLUAlpha = 1.702
)

// Attention applies QK norm and RoPE, writes k and v to the paged KV cache, and then attends causally to
// the cache. A token's own k and v are read back as the cache rounded them.
type Attention struct {
	Out *Value // Heads × HeadDim wide
	QKV *Value // Heads of q, then KVHeads of k, then KVHeads of v
	// Group indexes Program.Groups, and Layer counts within that group.
	Group, Layer int
	Heads        int
	// Scale multiplies q·k. A SoftCap c other than 0 then turns a score s into c·tanh(s/c).
	Scale, SoftCap float32
	HeadNorm       *HeadNorm // or nil
	Rope           *Rope     // or nil
	// An FP8 cache holds k / 2^KeyExponent and v / 2^ValueExponent, saturating at ±MaxFP8. Other
	// caches ignore these. With an FP8 cache, a back end may also round each head of q to FP8.
	KeyExponent, ValueExponent int
}

// CacheScales returns the scales by which a KV cache of type kv divides k and v.
func (o *Attention) CacheScales(kv DType) (key, value float32) {
	if kv != FP8 {
		return 1, 1
	}
	return float32(math.Ldexp(1, o.KeyExponent)), float32(math.Ldexp(1, o.ValueExponent))
}

// HeadNorm is QK norm: an RMSNorm of each head of q and k, before RoPE.
type HeadNorm struct {
	QGain, KGain *Tensor // [1, HeadDim]
	Epsilon      float32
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

// Pick copies the ScoredTokens out of AllTokens. It follows the last attention, so that the rest
// of the model runs only for the positions whose logits are wanted.
type Pick struct {
	Out, In *Value
}

// Output computes the logits of ScoredTokens, and from them the step's Result. Back ends work
// through the rows in tiles, so that tokens × vocabulary never exists at once.
type Output struct {
	In     *Value
	Weight *Weight
	// A SoftCap c other than 0 turns a logit l into c·tanh(l/c).
	SoftCap float32
}

func (*Embed) Reads() []*Value        { return nil }
func (o *Embed) Writes() []*Value     { return []*Value{o.Out} }
func (o *Norm) Reads() []*Value       { return withOptional(o.In, o.Add) }
func (o *Norm) Writes() []*Value      { return withOptional(o.Out, o.Sum) }
func (o *Linear) Reads() []*Value     { return []*Value{o.In} }
func (o *Linear) Writes() []*Value    { return []*Value{o.Out} }
func (o *Attention) Reads() []*Value  { return []*Value{o.QKV} }
func (o *Attention) Writes() []*Value { return []*Value{o.Out} }
func (o *Pick) Reads() []*Value       { return []*Value{o.In} }
func (o *Pick) Writes() []*Value      { return []*Value{o.Out} }
func (o *Output) Reads() []*Value     { return []*Value{o.In} }
func (*Output) Writes() []*Value      { return nil }

func withOptional(value, optional *Value) []*Value {
	if optional == nil {
		return []*Value{value}
	}
	return []*Value{value, optional}
}
