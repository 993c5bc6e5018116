package optest

import (
	"cmp"
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// sharedKVCases have two layers that read the KV of an earlier one and write none. The second runs after the pick.
func sharedKVCases(options Options) (cases []testCase) {
	add := func(name string, h heads, kvDType op.DType) {
		cases = append(cases, testCase{fmt.Sprintf("attention/%s_head%d", name, h.dim), sharedKV(h, kvDType)})
	}
	windowed := heads{kv: 2, group: 2, dim: 32, rotated: 32, normed: true, normedValues: true, window: 24}
	add("shared_kv_window_24", windowed, 0)
	add("shared_kv", heads{kv: 1, group: 2, dim: 512, rotated: 512}, 0)
	for _, kv := range options.KVDTypes {
		add(kv.String()+"_cache_shared_kv", windowed, kv)
	}
	return cases
}

// sharedKV also gives the layers that write one view for both k and v.
func sharedKV(h heads, kvDType op.DType) func(*trial) {
	return func(tr *trial) {
		tr.slack, tr.config.KVDType = attentionSlack, cmp.Or(kvDType, tr.config.KVDType)
		if kvDType == op.FP8 {
			tr.fp8Noise = 0.18
		}
		table := func(width int) *op.Value { return tr.lookUp(tr.embeddings(h.width(), width)) }
		write := func() *op.Attention {
			kv := table(h.kv * h.dim)
			tr.attendTo(table(h.width()), kv, kv, h, 1.5)
			o := tr.model.Main[len(tr.model.Main)-1].(*op.Attention)
			o.KeyExponent, o.ValueExponent = -3, 2
			return o
		}
		writer := write()
		write()
		read := func(q *op.Value) *op.Value {
			o := *writer
			if o.Out, o.Q, o.K, o.V = new(*q), q, nil, nil; h.normed {
				o.HeadNorm = &op.HeadNorm{QGain: tr.gain(op.BF16, h.dim), Epsilon: 0.1}
			}
			tr.record(&o)
			return o.Out
		}
		early := tr.pick(read(table(h.width())))
		tr.expose(tr.add(early, read(tr.pick(table(h.width())))))
		tr.litter(3, tr.randomTokens(tr.config.BlockSize))
		tr.everyPhase(70, 9)
		tr.raggedRows()
		if h.window > 0 { // so that long rows cost the reference little
			tr.start(300).runScoring(300, 1)
			tr.start(300).runScoring(300, 200)
			tr.submit("long rows that are partly scored")
		}
	}
}
