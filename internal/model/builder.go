package model

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// builder records ops and applies the optimizations, so that the model's code holds only its mathematics. It
// fuses each residual add into the next norm, runs the ops after the last attention only on the rows that
// need logits, and gives each rank its shard of the work and the collectives that sharding needs.
type builder struct {
	program op.Program
	rank    world.Rank
	// layerStarts has the index of each layer's first op, where a pipeline may be cut.
	layerStarts    []int
	attentionsLeft int
	// pickAt is the index at which the next op.Pick is inserted: after the last attention and earlier picks.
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
	return &value{base: b.contextCollective(op.Keep, out, out.Width, op.OwnTokens)}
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
		out = b.allReduce(out)
	}
	return &value{base: out}
}

// allReduce sums the partial results of the ranks of a tensor-parallel group.
func (b *builder) allReduce(part *op.Value) *op.Value {
	if b.rank.TP == 1 {
		return part
	}
	sum := b.newValue(part.Width)
	b.record(&op.Collective{Kind: op.AllReduce, Out: sum, In: part, Ranks: b.rank.TensorGroup()})
	return sum
}

func (b *builder) attention(qkv *value, a attention) *value {
	_, heads := shardHeads(a.heads, b.rank, b.rank.Context())
	_, kvHeads := shardHeads(a.kvHeads, b.rank, b.rank.Context())
	o := &op.Attention{
		Out: &op.Value{Width: heads * a.headDim}, Heads: heads,
		QKV:   b.contextCollective(op.AllToAllHeads, b.read(qkv), (heads+2*kvHeads)*a.headDim, op.AllTokens),
		Scale: float32(a.scale), SoftCap: float32(a.softCap), HeadNorm: a.headNorm, Rope: a.rope,
	}
	o.Group, o.Layer = b.joinGroup(op.StateGroup{KVHeads: kvHeads, HeadDim: a.headDim, Window: a.window})
	b.record(o)
	out := b.contextCollective(op.AllToAllTokens, o.Out, b.rank.CP*o.Out.Width, op.OwnTokens)
	b.attentionsLeft--
	b.pickAt = len(b.program.Ops)
	return &value{base: out}
}

// contextCollective redistributes a value among the ranks of a context-parallel group, if there are several.
// Those ranks split the tokens, except in attention, where they split the heads.
func (b *builder) contextCollective(kind op.CollectiveKind, in *op.Value, width int, rows op.RowSet) *op.Value {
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
func (b *builder) joinGroup(shape op.StateGroup) (group, layer int) {
	group = slices.IndexFunc(b.program.Groups, func(g op.StateGroup) bool {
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

// read returns x as one op.Value. Residual adds exist only fused into a norm, so an add that no norm follows,
// as between two parallel branches, costs an extra norm whose output is unused.
func (b *builder) read(x *value) *op.Value {
	if x.addend != nil {
		b.norm(x, b.lastNorm)
	}
	return b.pick(x.base)
}

// pick returns v with the rows that the next op works on. After the last attention it inserts an op.Pick,
// which keeps only the rows that need logits.
func (b *builder) pick(v *op.Value) *op.Value {
	if v.Rows == b.rows() {
		return v
	}
	if b.picked[v] == nil {
		later := slices.Clone(b.program.Ops[b.pickAt:])
		b.program.Ops, b.picked[v] = b.program.Ops[:b.pickAt], b.newValue(v.Width)
		b.record(&op.Pick{Out: b.picked[v], In: b.contextCollective(op.AllGather, v, v.Width, op.AllTokens)})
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
