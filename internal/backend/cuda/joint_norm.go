package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

type jointNormParams struct {
	in, shards, out, qGain, kGain cu.Ptr
	epsilon                       float32
	inStride, shardsWidth, shard  int32
}

func (p *plan) emitShardRMS(o *op.ShardRMS) {
	p.addJointNormStage("shard_rms", o.Out, o.In, o.QWidth, jointNormParams{shardsWidth: int32(o.Out.Width), shard: int32(o.Shard)})
}

func (p *plan) emitJointNorm(o *op.JointNorm) {
	p.addJointNormStage("joint_norm", o.Out, o.In, o.QGain.Cols, jointNormParams{
		shards: p.buffers[o.Shards].start, qGain: p.vector(o.QGain), kGain: p.vector(o.KGain), epsilon: o.Epsilon,
		shardsWidth: int32(op.ShardRMSWidth(o.ShardCount)), shard: int32(o.ShardCount),
	})
}

func (p *plan) addJointNormStage(entry string, out, in *op.Value, qWidth int, params jointNormParams) {
	params.in, params.inStride, params.out = p.view(in).start, int32(p.view(in).rowBytes/2), p.buffers[out].start
	s := &tokenStage[jointNormParams]{name: entry, params: params, rowSet: in.Rows, rowBytes: 2 * in.Width}
	s.kernel = need[jointNormParams](p, kernelSpec{file: "joint_norm.cu", entry: entry}, constants{"Q_WIDTH": qWidth, "K_WIDTH": in.Width - qWidth, "THREADS": s.threads()})
	p.stages = append(p.stages, s)
}
