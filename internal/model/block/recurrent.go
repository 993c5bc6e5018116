package block

import (
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/view"
)

// Recurrent is the shape of a gated delta net or a Mamba layer. Each projects its input, passes that through a short
// convolution and a recurrence, and ends with a gate and an output projection.
type Recurrent struct {
	// Neighbouring heads share one of the KeyHeads heads of q and k. Mamba-2 calls those its groups.
	Heads, KeyHeads  int
	KeyDim, ValueDim int
	Taps             int // of the convolution
	Epsilon          float64
}

// maxStateBytes bounds a layer's state for one sequence. Published models have at most 8 MiB.
const maxStateBytes = 1 << 30

func (r Recurrent) check(c *Config) {
	switch {
	case r.Heads%r.KeyHeads != 0:
		c.RefuseConflict("%d heads of the recurrent layers do not divide among %d groups", r.Heads, r.KeyHeads)
	case r.Taps < 2:
		c.RefuseConflict("the convolution of the recurrent layers must span at least 2 positions")
	case 4*r.KeyDim*r.values() > maxStateBytes:
		c.Refuse("a recurrent layer's state would take more than %d bytes", maxStateBytes)
	}
	c.layoutChecks = append(c.layoutChecks, func(l world.Layout) error {
		if l.CP > 1 {
			return invalid.CPSize.Errorf("is %d, and recurrent layers take a sequence's tokens in order, so they cannot be split", l.CP)
		}
		return nil
	})
}

func (r Recurrent) keys() int   { return r.KeyHeads * r.KeyDim }
func (r Recurrent) values() int { return r.Heads * r.ValueDim }

// recurrentShard is one rank's heads of a recurrent layer.
type recurrentShard struct {
	Recurrent
	whole Recurrent
	rank  world.Rank
	state op.State
	// convolved has the whole widths of the parts that pass through the convolution.
	convolved []int
}

// shard divides the heads among a tensor-parallel group. If the heads of q and k are too few for that, as in the
// Mamba-2 layers that have one group, every rank computes the whole layer.
func (r Recurrent) shard(b *Builder, convolved ...int) recurrentShard {
	s := recurrentShard{Recurrent: r, whole: r, rank: b.options.Rank, convolved: convolved}
	if r.KeyHeads%s.rank.TP != 0 {
		s.rank = world.Rank{Layout: world.Single}
	}
	s.Heads, s.KeyHeads = r.Heads/s.rank.TP, r.KeyHeads/s.rank.TP
	shape := op.RecurrentShape{Conv: (s.Taps - 1) * s.convWidth() / s.rank.TP, Matrices: s.KeyDim * s.values()}
	s.state = b.AddLayer(op.StateGroup{Recurrent: shape})
	return s
}

func (s recurrentShard) convWidth() int { return linearLayer{parts: s.convolved}.outputs() }

// own returns the rank's columns of a tensor whose columns are parts of the given widths.
func (s recurrentShard) own(t *op.Tensor, parts ...int) *op.Tensor {
	var columns []int32
	first := 0
	for _, width := range parts {
		own := spanOf(width, 1, s.rank)
		for i := range own.count {
			columns = append(columns, int32(first+own.first+i))
		}
		first += width
	}
	return view.PickCols(t, columns)
}

// perHead finds a vector that has a number for each head.
func (s recurrentShard) perHead(b *Builder, name string) *op.Tensor {
	return renamed(s.own(b.tensor(name, s.whole.Heads), s.whole.Heads), b.engineName(name))
}

// convolve records the convolution of a value that has the rank's columns of each part.
func (s recurrentShard) convolve(b *Builder, in *op.Value, bias bool) *op.Value {
	width, parts, name := s.convWidth(), s.convolved, b.engineName("conv")
	kernel := b.files.Tensor(b.path("conv1d.weight"), op.Distribution{Deviation: 0.5}, width, 1, s.Taps)
	o := &op.Conv{Out: &op.Value{Width: in.Width}, In: in, State: s.state, Kernel: renamed(view.Flatten(s.own(view.Transpose(kernel), parts...)), name)}
	if bias {
		o.Bias = renamed(s.own(b.tensor("conv1d.bias", width), parts...), name+".bias")
	}
	b.record(o)
	return o.Out
}

// rates returns each head's rate of decay, of which checkpoints store the logarithm.
func (s recurrentShard) rates(b *Builder) *op.Tensor {
	return renamed(view.Exp(s.own(b.tensor("A_log", s.whole.Heads), s.whole.Heads)), b.engineName("rate"))
}

// recur records an op that has its values and its parameters already.
func (s recurrentShard) recur(b *Builder, o *op.Recurrence) *op.Value {
	o.Out, o.State, o.KeyHeads = &op.Value{Width: s.values()}, s.state, s.KeyHeads
	b.record(o)
	return o.Out
}

// finish records the gated norm and the output projection.
func (s recurrentShard) finish(b *Builder, norm *op.GatedNorm, width int, bias bool) *op.Value {
	norm.Out, norm.Gain, norm.Epsilon = &op.Value{Width: s.values()}, renamed(norm.Gain, b.engineName("mixer_norm")), float32(s.Epsilon)
	b.record(norm)
	return s.project(b, norm.Out, width, bias)
}

// project records the output projection.
func (s recurrentShard) project(b *Builder, x *op.Value, width int, bias bool) *op.Value {
	projection := linear{layers: oneLayer("out_proj", width), inputs: s.whole.values(), bias: bias}
	out := b.matmul(x, projection.weight(b, MixerOut, spanOf(projection.inputs, 1, s.rank).ofInputs)).Out
	b.Partial[out] = s.rank.TP > 1
	return out
}
