package optest

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

func jointNormCases() (cases []testCase) {
	for _, c := range []struct{ q, k, shards int }{{72, 24, 1}, {1096, 136, 1}, {72, 24, 2}, {40, 8, 5}} {
		cases = append(cases, testCase{fmt.Sprintf("joint_norm/%d_and_%d_in_%d_shards", c.q, c.k, c.shards), func(tr *trial) {
			// The shards lie side by side, each with its own size of q and of k. The squares of the first overflow float16.
			width := c.q + c.k
			table := tr.embeddings(width, c.shards*width)
			for token, row := range table {
				for col := range row {
					row[col] *= []float32{512, 1024, 128}[(2*(col/width)+min(col%width/c.q, 1))%3] / float32(int(1)<<(token%2*10))
				}
			}
			x := tr.lookUp(table)
			o := &op.JointNorm{
				Out: &op.Value{Width: width}, In: x.Columns((c.shards-1)*width, width), QGain: tr.gain(op.BF16, c.q), KGain: tr.gain(op.F32, c.k), Epsilon: 0.25,
			}
			for shard := 0; shard < c.shards && c.shards > 1; shard++ {
				rms := &op.ShardRMS{Out: &op.Value{Width: op.ShardRMSWidth(c.shards)}, In: x.Columns(shard*width, width), QWidth: c.q, Shard: shard}
				if tr.record(rms); shard == 0 {
					o.Shards, o.ShardCount = rms.Out, c.shards
				} else {
					o.Shards = tr.add(o.Shards, rms.Out)
				}
			}
			tr.record(o)
			tr.expose(o.Out)
			tr.raggedRows()
		}})
	}
	return cases
}
