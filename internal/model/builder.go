package model

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// builder records ops, and keeps from the model what is about speed alone: additions are folded into
// the norm that follows them, whatever follows the last attention runs only on the rows that are
// scored, and each rank gets its share of the work and the collectives that follow from it.
type builder struct {
	program op.Program
	rank    world.Rank
	// layerStarts has the index of each layer's first op, where a pipeline may be cut.
	layerStarts    []int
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

func newBuilder(rank world.Rank, attentions int) *builder {
	return &builder{rank: rank, attentionsLeft: attentions, picked: map[*op.Value]*op.Value{}}
}

func (b *builder) embed(tokens *op.Weight, scale float64, positions *op.Weight) *value {
	out := &op.Value{Width: tokens.Cols()}
	b.record(&op.Embed{Out: out, Tokens: tokens, Scale: float32(scale), Positions: positions})
	return &value{base: b.trade(op.Keep, out, out.Width, op.OwnTokens)}
}

func (b *builder) startLayer() { b.layerStarts = append(b.layerStarts, len(b.program.Ops)) }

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

func (b *builder) linear(x *value, m matrix) *value {
	return b.activated(x, m, op.Identity, false)
}

func (b *builder) activated(x *value, m matrix, activation op.Activation, gated bool) *value {
	w := m.shard(b.rank)
	out := b.newValue(w.Rows())
	if gated {
		out.Width /= 2
	}
	b.record(&op.Linear{Out: out, In: b.read(x), Weight: w, Activation: activation, Gated: gated})
	if m.split == byInputs {
		out = b.sumOverRanks(out)
	}
	return &value{base: out}
}

// sumOverRanks adds up the parts that the ranks of a tensor group have computed.
func (b *builder) sumOverRanks(part *op.Value) *op.Value {
	if b.rank.TP == 1 {
		return part
	}
	sum := b.newValue(part.Width)
	b.record(&op.Collective{Kind: op.AllReduce, Out: sum, In: part, Ranks: b.rank.TensorGroup()})
	return sum
}

func (b *builder) attention(qkv *value, a attention) *value {
	_, heads := shareOfHeads(a.heads, b.rank, b.rank.Context())
	_, kvHeads := shareOfHeads(a.kvHeads, b.rank, b.rank.Context())
	o := &op.Attention{
		Out: &op.Value{Width: heads * a.headDim}, Heads: heads,
		QKV:   b.trade(op.AllToAllHeads, b.read(qkv), (heads+2*kvHeads)*a.headDim, op.AllTokens),
		Scale: float32(a.scale), SoftCap: float32(a.softCap), HeadNorm: a.headNorm, Rope: a.rope,
	}
	o.Group, o.Layer = b.joinGroup(op.KVGroup{KVHeads: kvHeads, HeadDim: a.headDim, Window: a.window})
	b.record(o)
	out := b.trade(op.AllToAllTokens, o.Out, b.rank.CP*o.Out.Width, op.OwnTokens)
	b.attentionsLeft--
	b.pickAt = len(b.program.Ops)
	return &value{base: out}
}

// trade regroups a value among the ranks of a context group, if there are several. They divide the
// tokens among them, except in attention, where they divide the heads.
func (b *builder) trade(kind op.CollectiveKind, in *op.Value, width int, rows op.RowSet) *op.Value {
	if b.rank.CP == 1 {
		return in
	}
	out := &op.Value{Width: width, Rows: rows}
	b.record(&op.Collective{Kind: kind, Out: out, In: in, Ranks: b.rank.ContextGroup()})
	return out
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
		later := slices.Clone(b.program.Ops[b.pickAt:])
		b.program.Ops, b.picked[v] = b.program.Ops[:b.pickAt], b.newValue(v.Width)
		b.record(&op.Pick{Out: b.picked[v], In: b.trade(op.AllGather, v, v.Width, op.AllTokens)})
		b.pickAt, b.program.Ops = len(b.program.Ops), append(b.program.Ops, later...)
	}
	return b.picked[v]
}

func (b *builder) rows() op.RowSet {
	switch {
	case b.attentionsLeft == 0:
		return op.ScoredTokens
	case b.rank.CP > 1:
		return op.OwnTokens
	default:
		return op.AllTokens
	}
}

func (b *builder) newValue(width int) *op.Value { return &op.Value{Width: width, Rows: b.rows()} }

func (b *builder) record(o op.Op) { b.program.Ops = append(b.program.Ops, o) }
