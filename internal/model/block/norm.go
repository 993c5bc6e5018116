package block

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/view"
)

// Norm is RMSNorm or LayerNorm.
type Norm struct {
	Epsilon float64
	// Centered makes it LayerNorm, which has a bias.
	Centered bool
	// GainOffset is added to the stored gain, for families that store it minus one.
	GainOffset float32
	// Scale, unless 0, multiplies the gain. A family folds a constant factor of its logits into it.
	Scale float32
	// GainName is that of the gain's tensor, if it is not "weight".
	GainName string
}

// RMSNorm reads the usual key.
func RMSNorm(c *Config) Norm { return Norm{Epsilon: c.Positive("rms_norm_eps")} }

// LayerNorm reads its epsilon from a key, on whose name no two families agree.
func LayerNorm(c *Config, key string) Norm { return Norm{Epsilon: c.Positive(key), Centered: true} }

// Apply implements Block.
func (n Norm) Apply(b *Builder, x *op.Value) *op.Value {
	o := &op.Norm{Out: &op.Value{Width: x.Width}, In: x, Centered: n.Centered, Gain: n.gain(b, x.Width), Epsilon: float32(n.Epsilon)}
	if n.Centered {
		o.Bias = b.tensor("bias", x.Width)
	}
	b.nameNorm(o)
	b.record(o)
	return o.Out
}

func (n Norm) gain(b *Builder, width int) *op.Tensor {
	stored := b.files.Tensor(b.path(cmp.Or(n.GainName, "weight")), op.Distribution{Mean: 1 - n.GainOffset}, width)
	return view.Affine(view.Affine(stored, 1, n.GainOffset), cmp.Or(n.Scale, 1), 0)
}
