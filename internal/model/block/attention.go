package block

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// Attention is causal self-attention with GQA, from the projections of q, k and v to the output projection.
type Attention struct {
	Heads, KVHeads, HeadDim int
	// QKV names the three projections, or one module that holds them all. If ByHead, that module's rows go head
	// by head, each with its q, k and v.
	QKV    []string
	ByHead bool
	Out    string
	// Transposed says that the matrices are [inputs, outputs], as in transformers' Conv1D.
	Transposed       bool
	QKVBias, OutBias bool
	// QKNorm, unless nil, normalizes each head of q and k, with the gains q_norm and k_norm.
	QKNorm *Norm
	// NormValues extends QKNorm to each head of v, with no gain.
	NormValues bool
	// KeysAsValues says that there is no projection of v. That of k serves for both, before QKNorm and RoPE.
	KeysAsValues bool
	// Sinks gives each head a learned score that takes part in its softmax.
	Sinks bool
	// Gated multiplies the output by the sigmoid of a gate, which follows each head in the projection of q. It does
	// not work under context parallelism.
	Gated bool
	// SoftCap and QueryGrowth are as in op.Attention.
	SoftCap     float64
	QueryGrowth op.QueryGrowth
	Layers      []AttentionLayer

	jointNorm *Norm // or nil
}

// AttentionLayer is what may differ between the layers that share an Attention.
type AttentionLayer struct {
	Window int      // 0 for full attention
	Rope   *op.Rope // or nil
	Scale  float64  // of q·k
	// SharesKV leaves the layer only a projection of q. It attends to the KV of the last layer to which this block
	// has given any, and must have the same window and RoPE.
	SharesKV bool
}

// ReadAttention reads the heads from the usual keys. The block has Llama's tensor names, and no RoPE yet.
func ReadAttention(c *Config) *Attention {
	return NewAttention(c, c.Size("num_attention_heads", config.MaxHeads), c.Count("num_key_value_heads", config.MaxHeads), c.Count("head_dim", config.MaxHeadDim))
}

// NewAttention is ReadAttention for a family with other keys. A kvHeads of 0 means heads, and a headDim of 0
// means the model's width over heads.
func NewAttention(c *Config, heads, kvHeads, headDim int) *Attention {
	if headDim == 0 && c.Width%heads != 0 {
		c.RefuseConflict("a width of %d does not divide into %d heads", c.Width, heads)
	}
	a := &Attention{
		Heads: heads, KVHeads: cmp.Or(kvHeads, heads), HeadDim: cmp.Or(headDim, c.Width/heads, 1),
		QKV: []string{"q_proj", "k_proj", "v_proj"}, Out: "o_proj", Layers: make([]AttentionLayer, c.Layers),
	}
	if a.Heads%a.KVHeads != 0 {
		c.RefuseConflict("%d attention heads do not divide among %d key-value heads", a.Heads, a.KVHeads)
	}
	a.SetScale(1 / math.Sqrt(float64(a.HeadDim)))
	if c.Heads == 0 {
		c.Heads, c.KVHeads, c.HeadDim = a.Heads, a.KVHeads, a.HeadDim
	}
	c.layoutChecks = append(c.layoutChecks, a.checkLayout)
	return a
}

func (a *Attention) checkLayout(l world.Layout) error {
	ways, option := l.TP*l.CP, invalid.TPSize
	ranks := fmt.Sprintf("%v %d x %v %d ranks", invalid.TPSize, l.TP, invalid.CPSize, l.CP)
	if l.TP == 1 {
		option = invalid.CPSize
	}
	switch {
	case a.Heads%ways != 0:
		return option.Blame(fmt.Errorf("%d attention heads do not divide among %s", a.Heads, ranks))
	case a.KVHeads%ways != 0 && ways%a.KVHeads != 0:
		return option.Blame(fmt.Errorf("%d key-value heads can be neither divided nor copied evenly among %s", a.KVHeads, ranks))
	}
	return nil
}

// SetBias says whether all four projections have biases.
func (a *Attention) SetBias(bias bool) { a.QKVBias, a.OutBias = bias, bias }

// SetScale sets the factor of q·k in all layers.
func (a *Attention) SetScale(scale float64) {
	for i := range a.Layers {
		a.Layers[i].Scale = scale
	}
}

// SetRope gives all layers one rotation.
func (a *Attention) SetRope(c *Config, r Rope) {
	rope := r.Build(c, a.HeadDim)
	for i := range a.Layers {
		a.Layers[i].Rope = rope
	}
}

// SetWindows gives a sliding window to the layers that layer_types names or, without that key, to those that
// the family's own rule selects.
func (a *Attention) SetWindows(c *Config, window int, slides func(layer int) bool) {
	usual := func(layer int) string {
		if slides(layer) {
			return SlidingAttention
		}
		return FullAttention
	}
	for i, kind := range c.LayerTypes("layer_types", usual, FullAttention, SlidingAttention) {
		if kind == SlidingAttention {
			a.Layers[i].Window = window
		}
	}
}

// SetOneWindow is for the families in which all layers have the same sliding window. It refuses a layer_types
// that says otherwise, since transformers ignores that key in their masks but obeys it in its cache.
func (a *Attention) SetOneWindow(c *Config, window int) {
	a.SetWindows(c, window, EveryLayer)
	if slices.ContainsFunc(a.Layers, func(l AttentionLayer) bool { return l.Window != window }) {
		c.Refuse("layer_types with layers that lack the window is not supported for this model_type")
	}
}

// EveryLayer is a rule for SetWindows.
func EveryLayer(int) bool { return true }

// Apply implements Block. Under context parallelism the two projections cover the heads of the rank's whole
// group and the op only the rank's own, and package pass puts an all-to-all on either side of it.
func (a *Attention) Apply(b *Builder, x *op.Value) *op.Value {
	rank, layer := b.options.Rank, a.Layers[b.layer]
	firstHead, heads := shardHeads(a.Heads, rank, rank.Context())
	_, kvHeads := shardHeads(a.KVHeads, rank, rank.Context())
	qWidth, kvWidth := heads*a.HeadDim, kvHeads*a.HeadDim
	keys := qWidth
	if a.Gated {
		keys += qWidth
	}

	in, out := a.projections(x.Width, layer)
	qkv := b.matmul(x, in.weight(b, QKV, byHeads(a.HeadDim, rank))).Out
	o := &op.Attention{
		Out: &op.Value{Width: rank.CP * qWidth},
		Q:   qkv.Columns(0, qWidth), Heads: heads, Scale: float32(layer.Scale), SoftCap: float32(a.SoftCap), Rope: layer.Rope,
		QueryGrowth: a.QueryGrowth,
	}
	if a.QKNorm != nil {
		o.HeadNorm = a.headNorm(b, layer)
	}
	if a.Sinks {
		o.Sinks = renamed(view.SliceCols(b.tensor("sinks", a.Heads), firstHead, heads), b.engineName("sinks"))
	}
	if layer.SharesKV {
		b.skip(a.QKV[1], a.QKV[2], "k_norm") // checkpoints keep these, though nothing reads them
	} else {
		if o.K, o.V = qkv.Columns(keys, kvWidth), qkv.Columns(keys, kvWidth); !a.KeysAsValues {
			o.V = qkv.Columns(keys+kvWidth, kvWidth)
		}
		state := op.StateGroup{KVHeads: kvHeads, HeadDim: a.HeadDim}
		if layer.Window < b.spec.MaxSeqLen { // a longer window masks nothing, and would only cost a state group
			state.Window = layer.Window
		}
		b.lastKV[a] = b.AddLayer(state)
	}
	if a.jointNorm != nil {
		a.normalizeJointly(b, o)
	}
	o.State = b.lastKV[a]
	b.record(o)
	if a.Gated {
		return b.rowParallel(b.Gate(o.Out, op.Sigmoid, qkv.Columns(qWidth, qWidth)), out, Out)
	}
	return b.rowParallel(o.Out, out, Out)
}

func (a *Attention) headNorm(b *Builder, layer AttentionLayer) *op.HeadNorm {
	gain := func(module string) *op.Tensor {
		return renamed(a.QKNorm.gain(b.At(module), a.HeadDim), b.engineName(module))
	}
	n := &op.HeadNorm{QGain: gain("q_norm"), Epsilon: float32(a.QKNorm.Epsilon)}
	if !layer.SharesKV {
		n.KGain, n.Values = gain("k_norm"), a.NormValues
	}
	return n
}

// projections gives the first weight those of the parts q, gate, k and v that the layer has.
func (a *Attention) projections(width int, layer AttentionLayer) (qkv, out linear) {
	q, kv := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	qkv = linear{layers: layersOf(a.QKV, q, kv, kv), inputs: width, bias: a.QKVBias, transposed: a.Transposed}
	if layer.SharesKV {
		qkv.layers = qkv.layers[:1]
	} else if a.KeysAsValues {
		qkv.layers = qkv.layers[:2]
	}
	if a.Gated {
		qkv.layers[0].parts = []int{q, q}
	}
	if a.ByHead || a.Gated {
		qkv.layers[0].groups = a.Heads
	}
	return qkv, linear{layers: oneLayer(a.Out, width), inputs: q, bias: a.OutBias, transposed: a.Transposed}
}
