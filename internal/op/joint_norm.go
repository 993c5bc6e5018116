package op

// JointNorm is QK norm across heads: one RMSNorm of all of a token's q, and another of all of its k.
type JointNorm struct {
	// In, which may be a view, and Out are q and then k.
	Out, In *Value
	// QGain and KGain are as wide as q and k.
	QGain, KGain *Tensor
	Epsilon      float32
	// Shards, unless nil, says that q and k are equal shards of the vectors to normalize. It is the sum of the
	// results of every shard's ShardRMS.
	Shards     *Value
	ShardCount int
}

func (o *JointNorm) Operands() Operands {
	return Operands{Reads: Fields(&o.In, &o.Shards), Writes: Fields(&o.Out), Vectors: []*Tensor{o.QGain, o.KGain}, RowWise: true}
}

// ShardRMS puts the root mean squares of q and of k into the columns 2·Shard and 2·Shard+1 of Out, and zeros into the
// others. An all-reduce then gathers all shards' without rounding, and unlike sums of squares they cannot overflow float16.
type ShardRMS struct {
	// In, which may be a view, is q and then k.
	Out, In       *Value
	QWidth, Shard int
}

func (o *ShardRMS) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), RowWise: true}
}

// ShardRMSWidth is the width of that op's result, in whole 16 bytes as a GPU needs.
func ShardRMSWidth(shards int) int { return (2*shards + 7) / 8 * 8 }
