package block

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// LatentAttention is multi-head latent attention (MLA), from its down-projections to the output projection. Tensor
// parallelism divides its heads. Every rank computes the down-projections, and caches the whole latent.
type LatentAttention struct {
	// Heads, KeyDim, ValueDim and the LatentShape are as in op.LatentAttention.
	Heads, KeyDim, ValueDim int
	op.LatentShape
	// QueryRank, unless 0, is the width of a latent that the queries pass through.
	QueryRank int
	// Bias gives biases to the down-projections and to the output projection.
	Bias  bool
	Rope  *op.Rope
	Scale float64
}

// The matrices of latent attention that no other block has.
const (
	QueryDown  Role = "q_down"
	QueryUp    Role = "q_up"
	LatentDown Role = "kv_down"
)

// latentEpsilon is that of the norms of both latents. transformers does not give them rms_norm_eps.
const latentEpsilon = 1e-6

func latentGain(b *Builder, module string, width int) *op.Tensor {
	return renamed(Norm{}.gain(b.At(module), width), b.engineName(module))
}

// ReadLatentAttention reads the usual keys.
func ReadLatentAttention(c *Config, rope Rope) *LatentAttention {
	a := &LatentAttention{
		Heads: c.Size("num_attention_heads", config.MaxHeads), QueryRank: c.Count("q_lora_rank", config.MaxWidth), Bias: Get[bool](c, "attention_bias"),
		KeyDim: c.Size("qk_nope_head_dim", config.MaxHeadDim), ValueDim: c.Size("v_head_dim", config.MaxHeadDim),
		LatentShape: op.LatentShape{Rank: c.Size("kv_lora_rank", config.MaxHeadDim), RopeDim: c.Size("qk_rope_head_dim", config.MaxHeadDim)},
	}
	if kvHeads := c.Count("num_key_value_heads", config.MaxHeads); kvHeads != 0 && kvHeads != a.Heads {
		c.RefuseConflict("num_key_value_heads is %d, and latent attention gives each of its %d heads a key and a value", kvHeads, a.Heads)
	}
	if a.Heads*c.Layers > maxExpertsInAll { // a head has matrices of its own, as an expert has
		c.Refuse("%d layers of %d heads are more than %d heads in all", c.Layers, a.Heads, maxExpertsInAll)
	}
	c.Heads, c.KVHeads, c.HeadDim, c.Latent = a.Heads, 1, a.Width(), true
	a.Rope, a.Scale = rope.Build(c, a.RopeDim), 1/math.Sqrt(float64(a.KeyDim+a.RopeDim))
	// YaRN's temperature has to reach the numbers that RoPE leaves alone, so these models put it into the scale.
	if weight := config.Get[float64](rope.Scaling, "mscale_all_dim"); weight != 0 && ropeType(rope.Scaling) != "default" {
		a.Scale *= math.Pow(yarnGain(rope.Scaling.Positive("factor"), weight), 2)
	}
	c.layoutChecks = append(c.layoutChecks, a.checkLayout)
	return a
}

func (a *LatentAttention) checkLayout(l world.Layout) error {
	switch {
	case l.CP > 1:
		return invalid.CPSize.Errorf("is %d, and all heads of latent attention share one cache, which cannot be split: use %v", l.CP, invalid.TPSize)
	case a.Heads%l.TP != 0:
		return invalid.TPSize.Blame(fmt.Errorf("%d attention heads do not divide among %v %d ranks", a.Heads, invalid.TPSize, l.TP))
	}
	return nil
}

// Apply implements Block.
func (a *LatentAttention) Apply(b *Builder, x *op.Value) *op.Value {
	first, heads := shardHeads(a.Heads, b.options.Rank, 0)
	o := &op.LatentAttention{
		Out: &op.Value{Width: heads * a.ValueDim}, State: b.AddLayer(op.StateGroup{Latent: a.LatentShape}),
		Gain: latentGain(b, "kv_a_layernorm", a.Rank), Epsilon: latentEpsilon,
		Scale: float32(a.Scale), Rope: a.Rope, Heads: a.upProjections(b, first, heads),
	}
	o.Q, o.KV = a.project(b, x, span{first * (a.KeyDim + a.RopeDim), heads * (a.KeyDim + a.RopeDim)})
	b.record(o)
	return b.rowParallel(o.Out, linear{layers: oneLayer("o_proj", x.Width), inputs: a.Heads * a.ValueDim, bias: a.Bias}, Out)
}

// project computes the rank's own span of the queries, and the latent with its key.
func (a *LatentAttention) project(b *Builder, x *op.Value, own span) (q, kv *op.Value) {
	whole := func(w *op.Weight) *op.Weight { return w }
	queries := linear{layers: oneLayer("q_proj", a.Heads*(a.KeyDim+a.RopeDim)), inputs: x.Width}
	latent := linear{layers: oneLayer("kv_a_proj_with_mqa", a.Width()), inputs: x.Width, bias: a.Bias}
	if a.QueryRank == 0 && !a.Bias { // one matmul does both
		queries.layers = slices.Concat(queries.layers, latent.layers)
		both := b.matmul(x, queries.weight(b, LatentDown, func(w *op.Weight) *op.Weight {
			w.Parts[0] = slicePart(w.Parts[0], own.first, own.count)
			return w
		})).Out
		return both.Columns(0, own.count), both.Columns(own.count, a.Width())
	}
	kv = b.matmul(x, latent.weight(b, LatentDown, whole)).Out
	if a.QueryRank > 0 {
		down := linear{layers: oneLayer("q_a_proj", a.QueryRank), inputs: x.Width, bias: a.Bias}
		norm := &op.Norm{
			Out: &op.Value{Width: a.QueryRank}, In: b.matmul(x, down.weight(b, QueryDown, whole)).Out,
			Gain: latentGain(b, "q_a_layernorm", a.QueryRank), Epsilon: latentEpsilon,
		}
		b.record(norm)
		x, queries.layers[0].name, queries.inputs = norm.Out, "q_b_proj", a.QueryRank
	}
	return b.matmul(x, queries.weight(b, QueryUp, own.ofOutputs)).Out, kv
}

// upProjections cuts kv_b_proj into heads. It is never quantized, since an absorbed key sums over the matrix's
// outputs, and quantization groups its inputs.
func (a *LatentAttention) upProjections(b *Builder, first, count int) (heads []op.LatentHead) {
	each, name := a.KeyDim+a.ValueDim, b.engineName("heads")
	matrix := linear{layers: oneLayer("kv_b_proj", a.Heads*each), inputs: a.Rank}.find(b).Decoded(op.F32).Parts[0].Matrix
	for i := range count {
		weight := func(role string, t *op.Tensor) *op.Weight {
			return named(&op.Weight{Parts: []op.Part{{Matrix: t}}}, fmt.Sprintf("%s.%d.%s", name, i, role))
		}
		row := (first + i) * each
		heads = append(heads, op.LatentHead{
			Key:   weight("key", view.Transpose(view.SliceRows(matrix, row, a.KeyDim))),
			Value: weight("value", view.SliceRows(matrix, row+a.KeyDim, a.ValueDim)),
		})
	}
	return heads
}
