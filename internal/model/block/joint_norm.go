package block

import (
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/view"
)

// SetJointNorm normalizes all heads of q together, and all heads of k, with the gains q_norm and k_norm.
func (a *Attention) SetJointNorm(c *Config, norm Norm) {
	a.jointNorm = &norm
	c.layoutChecks = append(c.layoutChecks, func(l world.Layout) error {
		if l.CP > 1 {
			return invalid.CPSize.Errorf("is %d, and this model's QK norm spans all heads, which cannot be split that way: use %v", l.CP, invalid.TPSize)
		}
		return nil
	})
}

// normalizeJointly replaces the op's q and k, which lie side by side. Under tensor parallelism that takes a small
// all-reduce. A KV head that several ranks share counts as often as every other, so the mean stays right.
func (a *Attention) normalizeJointly(b *Builder, o *op.Attention) {
	rank := b.options.Rank
	gain := func(module string, heads int) *op.Tensor {
		first, count := shardHeads(heads, rank, 0)
		return renamed(view.SliceCols(a.jointNorm.gain(b.At(module), heads*a.HeadDim), first*a.HeadDim, count*a.HeadDim), b.engineName(module))
	}
	in := o.Q.Columns(0, o.Q.Width+o.K.Width)
	norm := &op.JointNorm{
		Out: &op.Value{Width: in.Width}, In: in, QGain: gain("q_norm", a.Heads), KGain: gain("k_norm", a.KVHeads), Epsilon: float32(a.jointNorm.Epsilon),
	}
	if rank.TP > 1 {
		own := &op.ShardRMS{Out: &op.Value{Width: op.ShardRMSWidth(rank.TP)}, In: in, QWidth: o.Q.Width, Shard: rank.Tensor()}
		b.record(own)
		norm.Shards, norm.ShardCount, b.Partial[own.Out] = own.Out, rank.TP, true
	}
	b.record(norm)
	o.Q, o.K = norm.Out.Columns(0, o.Q.Width), norm.Out.Columns(o.Q.Width, o.K.Width)
}
