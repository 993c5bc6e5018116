package optest

import (
	"math"

	"github.com/aloft/aloft/internal/op"
)

func meanSquare(x []float32) float64 { return dot(x, x) / float64(len(x)) }

func shardRMS(o *op.ShardRMS, in matrix) matrix {
	out := newMatrix(len(in), o.Out.Width)
	for i, row := range in {
		out[i][2*o.Shard], out[i][2*o.Shard+1] = float32(math.Sqrt(meanSquare(row[:o.QWidth]))), float32(math.Sqrt(meanSquare(row[o.QWidth:])))
	}
	return out
}

func (r *runner) jointNorm(o *op.JointNorm, in, shards matrix) matrix {
	out := in.clone()
	for i, row := range out {
		for part, gain := range []*op.Tensor{o.QGain, o.KGain} {
			x := row[part*o.QGain.Cols:][:gain.Cols]
			squares := meanSquare(x)
			if o.Shards != nil {
				squares = 0
				for shard := range o.ShardCount {
					squares += math.Pow(float64(shards[i][2*shard+part]), 2) / float64(o.ShardCount)
				}
			}
			for col, g := range r.vectors[gain] {
				x[col] = float32(float64(x[col]) / math.Sqrt(squares+float64(o.Epsilon)) * float64(g))
			}
		}
	}
	return out
}

func jointNormShapesAgree(o op.Op) bool {
	if o, ok := o.(*op.ShardRMS); ok {
		return isView(o.In, o.In.Width, o.Out.Rows) && o.QWidth > 0 && o.QWidth < o.In.Width && o.Out.Width >= 2*(o.Shard+1)
	}
	n := o.(*op.JointNorm)
	return isView(n.In, n.Out.Width, n.Out.Rows) && isVector(n.QGain, n.QGain.Cols) && isVector(n.KGain, n.Out.Width-n.QGain.Cols) &&
		(n.Shards == nil || *n.Shards == op.Value{Width: op.ShardRMSWidth(n.ShardCount), Rows: n.Out.Rows})
}
