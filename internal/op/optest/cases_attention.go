package optest

import (
	"fmt"
	"math"

	"github.com/aloft/aloft/internal/op"
)

// heads is the shape of an attention layer.
type heads struct {
	kv, group, dim       int // group is the GQA ratio: query heads per KV head
	rotated              int // of each head's numbers
	interleaved          bool
	ropeGain             float32 // 0 stands for 1
	normed, normedValues bool
	softCap              float32
	window               int
	sinks                bool
}

func (h heads) width() int { return h.kv * h.group * h.dim }

// parts are the widths of q, k and v.
func (h heads) parts() []int { return []int{h.width(), h.kv * h.dim, h.kv * h.dim} }

func (h heads) qkvWidth() int { return h.width() + 2*h.kv*h.dim }

// attend records a layer whose scores are sharpness times the usual ones.
func (r *recorder) attend(qkv *op.Value, h heads, sharpness float64) *op.Value {
	kv := h.kv * h.dim
	return r.attendTo(qkv.Columns(0, h.width()), qkv.Columns(h.width(), kv), qkv.Columns(h.width()+kv, kv), h, sharpness)
}

func (r *recorder) attendTo(q, k, v *op.Value, h heads, sharpness float64) *op.Value {
	o := op.Attention{Q: q, K: k, V: v, Heads: h.kv * h.group, Scale: float32(sharpness / math.Sqrt(float64(h.dim))), SoftCap: h.softCap}
	if h.sinks {
		// Most sinks take a large part of the weight. The first takes none, and the weight of the last overflows.
		sinks := r.normal(1, o.Heads, 4, 1.5)
		sinks[0][0], sinks[0][o.Heads-1] = -200, 200
		o.Sinks = r.tensor(op.BF16, sinks)
	}
	if h.normed {
		o.HeadNorm = &op.HeadNorm{QGain: r.gain(op.BF16, h.dim), KGain: r.gain(op.F32, h.dim), Values: h.normedValues, Epsilon: 0.1}
	}
	if h.rotated > 0 {
		o.Rope = &op.Rope{Interleaved: h.interleaved, Gain: max(h.ropeGain, 1)}
		for i := 0; i < h.rotated; i += 2 {
			o.Rope.Frequencies = append(o.Rope.Frequencies, float32(math.Pow(1000, -float64(i)/float64(h.rotated))))
		}
	}
	return r.attention(o, op.StateGroup{KVHeads: h.kv, HeadDim: h.dim, Window: h.window})
}

type attentionCase struct {
	name string
	heads
	blockSize int
	// context is the length of the longest prompt, and crowd the size of the largest batch.
	context, crowd int
	kvDType        op.DType // 0 stands for that of the activations
}

func attentionCases(options Options) []testCase {
	specs := []attentionCase{
		{"no_rope", heads{kv: 3, group: 1, dim: 64}, 16, 150, 70, 0},
		{"rope", heads{kv: 2, group: 4, dim: 32, rotated: 32}, 16, 150, 300, 0},
		{"rope", heads{kv: 1, group: 4, dim: 128, rotated: 128}, 64, 140, 70, 0},
		{"rope", heads{kv: 1, group: 32, dim: 12, rotated: 12}, 16, 70, 9, 0},
		{"rope", heads{kv: 1, group: 16, dim: 32, rotated: 32}, 32, 100, 9, 0},
		{"interleaved_rope", heads{kv: 1, group: 8, dim: 64, rotated: 64, interleaved: true}, 32, 100, 9, 0},
		{"partial_rope_with_gain", heads{kv: 1, group: 7, dim: 80, rotated: 20, ropeGain: 1.2}, 16, 70, 9, 0},
		{"partial_interleaved_rope", heads{kv: 2, group: 3, dim: 12, rotated: 8, interleaved: true}, 256, 530, 9, 0},
		{"head_norm", heads{kv: 1, group: 3, dim: 96, rotated: 96, normed: true}, 32, 100, 9, 0},
		{"value_norm", heads{kv: 2, group: 2, dim: 40, rotated: 40, normed: true, normedValues: true}, 16, 70, 9, 0},
		{"wide", heads{kv: 1, group: 3, dim: 512, rotated: 512, normed: true, normedValues: true}, 16, 100, 9, 0},
		{"wide_padded_window_40", heads{kv: 2, group: 1, dim: 300, rotated: 36, window: 40, sinks: true, softCap: 5}, 32, 100, 5, 0},
		{"soft_cap", heads{kv: 2, group: 1, dim: 256, rotated: 256, softCap: 2}, 16, 100, 9, 0},
		{"window_8", heads{kv: 2, group: 1, dim: 32, rotated: 32, window: 8}, 16, 150, 70, 0},
		{"window_100", heads{kv: 1, group: 3, dim: 64, rotated: 64, window: 100}, 32, 400, 70, 0},
		{"sinks", heads{kv: 2, group: 8, dim: 64, rotated: 64, sinks: true}, 32, 300, 70, 0},
		{"sinks_window_128", heads{kv: 1, group: 8, dim: 64, rotated: 64, window: 128, sinks: true}, 16, 300, 9, 0},
		{"sinks_soft_cap", heads{kv: 1, group: 11, dim: 24, softCap: 5, sinks: true}, 16, 100, 9, 0},
		{"long_context", heads{kv: 1, group: 1, dim: 64, rotated: 64}, 64, 2100, 5, 0},
	}
	if options.Large {
		specs = append(specs,
			attentionCase{"large_crowd", heads{kv: 8, group: 4, dim: 128, rotated: 128}, 32, 600, 300, 0},
			attentionCase{"large_context", heads{kv: 2, group: 4, dim: 128, rotated: 128}, 64, 4200, 70, 0},
			attentionCase{"large_window_1000", heads{kv: 1, group: 8, dim: 64, rotated: 64, window: 1000}, 16, 3000, 70, 0},
			attentionCase{"large_context_with_sinks", heads{kv: 1, group: 8, dim: 64, rotated: 64, sinks: true}, 64, 3000, 5, 0},
			attentionCase{"large_wide", heads{kv: 2, group: 8, dim: 512, rotated: 512, normed: true, normedValues: true}, 64, 700, 70, 0},
			attentionCase{"large_group", heads{kv: 2, group: 32, dim: 64, rotated: 64}, 256, 600, 70, 0})
	}
	for _, kv := range options.KVDTypes {
		name := kv.String() + "_cache"
		specs = append(specs,
			attentionCase{name + "_no_rope", heads{kv: 2, group: 3, dim: 32}, 16, 150, 70, kv},
			attentionCase{name + "_rope", heads{kv: 1, group: 4, dim: 128, rotated: 128}, 32, 140, 9, kv},
			attentionCase{name + "_sinks", heads{kv: 1, group: 5, dim: 128, sinks: true}, 16, 150, 9, kv},
			attentionCase{name + "_soft_cap", heads{kv: 1, group: 2, dim: 256, rotated: 256, softCap: 2}, 16, 200, 9, kv},
			attentionCase{name + "_wide", heads{kv: 2, group: 1, dim: 512, rotated: 512, normed: true, normedValues: true}, 16, 100, 9, kv},
			attentionCase{name + "_wide_no_rope", heads{kv: 1, group: 2, dim: 384}, 32, 100, 5, kv},
			attentionCase{name + "_window_40", heads{kv: 2, group: 1, dim: 80, rotated: 40, normed: true, window: 40}, 16, 150, 9, kv})
		if options.Large {
			specs = append(specs, attentionCase{"large_" + name, heads{kv: 2, group: 4, dim: 128, rotated: 128}, 64, 3000, 300, kv})
		}
	}
	cases := []testCase{
		{"attention/scores_that_overflow_exp", overflowingScores},
		{"attention/q_k_and_v_apart", separateProjections},
		{"attention/growing_queries", growingQueries},
		{"attention/nan_in_recycled_blocks", recycledNaN(0)},
	}
	for _, kv := range options.KVDTypes {
		cases = append(cases, testCase{fmt.Sprintf("attention/%v_cache_nan_in_recycled_blocks", kv), recycledNaN(kv)},
			testCase{fmt.Sprintf("attention/%v_cache_large_keys_and_tiny_values", kv), scaledCache(kv, 12, -10)},
			testCase{fmt.Sprintf("attention/%v_cache_tiny_keys_and_large_values", kv), scaledCache(kv, -10, 10)})
	}
	for _, c := range specs {
		name := fmt.Sprintf("attention/%s_head%d_group%d_block%d", c.name, c.dim, c.group, c.blockSize)
		cases = append(cases, testCase{name, c.build})
	}
	return append(cases, sharedKVCases(options)...)
}

// attentionSlack allows for the rounding of q and k, which the softmax magnifies, and of the softmax weights.
const attentionSlack = 8

func (c attentionCase) build(tr *trial) {
	tr.slack, tr.config.BlockSize = attentionSlack, c.blockSize
	table := tr.embeddings(c.width(), c.qkvWidth())
	if c.kvDType != 0 {
		tr.config.KVDType = c.kvDType
	}
	if c.kvDType == op.FP8 {
		if c.rotated > 0 {
			tr.fp8Noise = 0.18 // for q too
		}
		makeQueriesExactInFP8(table, c.heads)
		// Some of v lies past MaxFP8, unless it is normalized.
		for _, row := range table {
			for col := c.qkvWidth() - c.kv*c.dim; col < len(row); col++ {
				row[col] *= 256
			}
		}
	}
	tr.expose(tr.attend(tr.lookUp(table), c.heads, 1.5))
	tr.litter(3, tr.randomTokens(c.blockSize))
	tr.everyPhase(c.context, c.crowd)
}

// makeQueriesExactInFP8 keeps the tolerance tight whether or not a back end rounds q.
func makeQueriesExactInFP8(table matrix, h heads) {
	for _, row := range table {
		matrix{row[:h.width()]}.round(op.FP8)
	}
}

// scaledCache has k and v that fit FP8's range only after scaling by the op's exponents.
func scaledCache(kvDType op.DType, keyExponent, valueExponent int) func(*trial) {
	return func(tr *trial) {
		h := heads{kv: 2, group: 2, dim: 64}
		table := tr.embeddings(h.width(), h.qkvWidth())
		makeQueriesExactInFP8(table, h)
		for _, row := range table {
			for col, x := range row {
				exponent := []int{-keyExponent, -keyExponent, keyExponent, valueExponent}[col/(h.kv*h.dim)]
				row[col] = float32(math.Ldexp(float64(x), exponent))
			}
		}
		tr.slack, tr.config.KVDType = attentionSlack, kvDType
		out := tr.attend(tr.lookUp(table), h, 1.5)
		o := tr.model.Main[len(tr.model.Main)-1].(*op.Attention)
		o.KeyExponent, o.ValueExponent = keyExponent, valueExponent
		tr.expose(out)
		tr.everyPhase(150, 5)
	}
}

// separateProjections has q, k and v in values of different widths.
func separateProjections(tr *trial) {
	h := heads{kv: 2, group: 3, dim: 32, rotated: 32}
	kv := h.kv * h.dim
	table := func(width int) *op.Value { return tr.lookUp(tr.embeddings(h.width(), width)) }
	tr.slack = attentionSlack
	tr.expose(tr.attendTo(table(h.width()+8).Columns(8, h.width()), table(kv), table(3*kv).Columns(kv, kv), h, 1.5))
	tr.everyPhase(100, 9)
}

func growingQueries(tr *trial) {
	h := heads{kv: 2, group: 3, dim: 32, rotated: 32}
	out := tr.attend(tr.lookUp(tr.embeddings(h.width(), h.qkvWidth())), h, 1)
	tr.model.Main[len(tr.model.Main)-1].(*op.Attention).QueryGrowth = op.QueryGrowth{Beta: 0.4, Period: 23}
	tr.slack = attentionSlack
	tr.expose(out)
	tr.everyPhase(100, 9)
}

func overflowingScores(tr *trial) {
	const sharpness = 40
	h := heads{kv: 2, group: 2, dim: 64}
	tr.slack = sharpness
	tr.expose(tr.attend(tr.lookUp(tr.embeddings(h.width(), h.qkvWidth())), h, sharpness))
	tr.everyPhase(150, 5)
}

// recycledNaN leaves NaN in all the KV that must not be read. A kernel that masked by multiplying by zero
// would let one failed sequence corrupt the next owner of its blocks.
func recycledNaN(kvDType op.DType) func(*trial) {
	return func(tr *trial) {
		h := heads{kv: 2, group: 2, dim: 64, window: 40}
		table := tr.embeddings(h.width(), h.qkvWidth())
		makeQueriesExactInFP8(table, h)
		poison(table[0])
		tr.slack = attentionSlack
		if kvDType != 0 {
			tr.config.KVDType = kvDType
		}
		tr.expose(tr.attend(tr.lookUp(table), h, 1.5))
		tr.litter(12, make([]int32, tr.config.BlockSize))

		// The prompts outlast the script, so that token 0 is never sampled.
		a, b := tr.start(100), tr.start(100)
		for _, counts := range [][2]int{{1, 21}, {1, 1}, {5, 50}, {1, 1}, {70, 3}, {1, 1}} {
			a.run(counts[0])
			b.run(counts[1])
			tr.submit("rows of %d tokens", counts)
		}
	}
}

func poison(row []float32) {
	for i := range row {
		row[i] = float32(math.NaN())
	}
}
