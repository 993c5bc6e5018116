package model

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// builder records ops, and keeps from the model two things that are about speed alone: additions are
// folded into the norm that follows them, and whatever follows the last attention runs only on the
// rows that are scored.
type builder struct {
	program        op.Program
	attentionsLeft int
	// pickAt is the index after the last attention and the picks so far.
	pickAt   int
	picked   map[*op.Value]*op.Value
	lastNorm *norm
}

// value is an activation: base, plus addend if that is not nil.
type value struct{ base, addend *op.Value }

// norm is the parameters of an op.Norm.
type norm struct {
	gain, bias *op.Tensor
	centered   bool
	epsilon    float64
}

// attention is the parameters of an op.Attention, and the shape of its cache.
type attention struct {
	heads, kvHeads, headDim int
	window                  int
	scale, softCap          float64
	headNorm                *op.HeadNorm
	rope                    *op.Rope
}

func newBuilder(attentions int) *builder {
	return &builder{attentionsLeft: attentions, picked: map[*op.Value]*op.Value{}}
}

func (b *builder) embed(tokens *op.Weight, scale float64, positions *op.Weight) *value {
	out := b.newValue(tokens.Cols())
	b.record(&op.Embed{Out: out, Tokens: tokens, Scale: float32(scale), Positions: positions})
	return &value{base: out}
}

func (b *builder) add(x, y *value) *value {
	return &value{base: b.read(x), addend: b.read(y)}
}

func (b *builder) norm(x *value, n *norm) *value {
	if n == nil {
		return x
	}
	o := &op.Norm{
		Out: b.newValue(x.base.Width), In: b.pick(x.base),
		Centered: n.centered, Gain: n.gain, Bias: n.bias, Epsilon: float32(n.epsilon),
	}
	if x.addend != nil {
		o.Add, o.Sum = b.pick(x.addend), b.newValue(x.base.Width)
		*x = value{base: o.Sum}
	}
	b.record(o)
	b.lastNorm = n
	return &value{base: o.Out}
}

func (b *builder) linear(x *value, w *op.Weight) *value {
	return b.activated(x, w, op.Identity, false)
}

func (b *builder) activated(x *value, w *op.Weight, activation op.Activation, gated bool) *value {
	out := b.newValue(w.Rows())
	if gated {
		out.Width /= 2
	}
	b.record(&op.Linear{Out: out, In: b.read(x), Weight: w, Activation: activation, Gated: gated})
	return &value{base: out}
}

func (b *builder) attention(qkv *value, a attention) *value {
	o := &op.Attention{
		Out: b.newValue(a.heads * a.headDim), QKV: b.read(qkv), Heads: a.heads,
		Scale: float32(a.scale), SoftCap: float32(a.softCap), HeadNorm: a.headNorm, Rope: a.rope,
	}
	o.Group, o.Layer = b.joinGroup(op.KVGroup{KVHeads: a.kvHeads, HeadDim: a.headDim, Window: a.window})
	b.record(o)
	b.attentionsLeft--
	b.pickAt = len(b.program.Ops)
	return &value{base: o.Out}
}

func (b *builder) output(x *value, w *op.Weight, softCap float64) {
	b.record(&op.Output{In: b.read(x), Weight: w, SoftCap: float32(softCap)})
}

// joinGroup adds a layer to the KV group of that shape.
func (b *builder) joinGroup(shape op.KVGroup) (group, layer int) {
	group = slices.IndexFunc(b.program.Groups, func(g op.KVGroup) bool {
		g.Layers = 0
		return g == shape
	})
	if group < 0 {
		group = len(b.program.Groups)
		b.program.Groups = append(b.program.Groups, shape)
	}
	layer = b.program.Groups[group].Layers
	b.program.Groups[group].Layers++
	return group, layer
}

// read returns x as one op.Value. Only a norm can add, so a sum that no norm reads, as between two
// parallel branches, costs a norm whose own result is dropped.
func (b *builder) read(x *value) *op.Value {
	if x.addend != nil {
		b.norm(x, b.lastNorm)
	}
	return b.pick(x.base)
}

// pick returns v with the rows that the next op works on.
func (b *builder) pick(v *op.Value) *op.Value {
	if v.Rows == b.rows() {
		return v
	}
	if b.picked[v] == nil {
		b.picked[v] = b.newValue(v.Width)
		b.program.Ops = slices.Insert(b.program.Ops, b.pickAt, op.Op(&op.Pick{Out: b.picked[v], In: v}))
		b.pickAt++
	}
	return b.picked[v]
}

func (b *builder) rows() op.RowSet {
	if b.attentionsLeft == 0 {
		return op.ScoredTokens
	}
	return op.AllTokens
}

func (b *builder) newValue(width int) *op.Value { return &op.Value{Width: width, Rows: b.rows()} }

func (b *builder) record(o op.Op) { b.program.Ops = append(b.program.Ops, o) }
