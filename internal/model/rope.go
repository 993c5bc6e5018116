package model

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// ropeSettings returns the object that describes RoPE, under its old name or its new one.
func ropeSettings(s *config.Object) *config.Object {
	older, newer := s.Object("rope_scaling"), s.Object("rope_parameters")
	if len(older.Keys()) > 0 {
		return older
	}
	return newer
}

// readRope gives all layers the rotation that the usual keys describe.
func (c *Config) readRope(s *config.Object) {
	c.setRope(c.newRope(s, ropeSettings(s), s.Positive("rope_theta"), s.PositiveOr("partial_rotary_factor", 1)))
}

func (c *Config) setRope(rope *op.Rope) {
	for i := range c.layers {
		c.layers[i].rope = rope
	}
}

// newRope reads the RoPE object r, which may override the base and the fraction of each head that is rotated.
// Some RoPE types change MaxSeqLen.
func (c *Config) newRope(s, r *config.Object, base, fraction float64) *op.Rope {
	base, fraction = r.PositiveOr("rope_theta", base), r.PositiveOr("partial_rotary_factor", fraction)
	if fraction != 1 && !c.partialRope {
		s.Refuse("partial_rotary_factor is not supported for this model_type")
	}
	rope := c.plainRope(s, base, int(min(fraction, 2)*float64(c.headDim)))
	trained := cmp.Or(s.Count(trainedLengthKey, config.MaxPositions), r.Count(trainedLengthKey, config.MaxPositions), c.MaxSeqLen)
	stretch := float64(c.MaxSeqLen) / float64(trained)

	switch kind := cmp.Or(config.Get[string](r, "rope_type"), config.Get[string](r, "type"), "default"); {
	case kind == "default":
	case kind == "linear":
		interpolate(rope, r.Positive("factor"), func(int) float64 { return 1 })
	case kind == "dynamic":
		c.scaleDynamic(rope, base, r.Positive("factor"))
	case kind == "llama3":
		scaleLlama3(rope, r, trained)
	case kind == "longrope", c.Family == "phi3" && (kind == "su" || kind == "yarn"):
		c.scaleLongRope(rope, r, base, trained, r.PositiveOr("factor", stretch))
	case kind == "yarn":
		factor := r.PositiveOr("factor", stretch)
		scaleYaRN(rope, r, trained, factor, base)
		c.MaxSeqLen = max(c.MaxSeqLen, int(min(float64(trained)*factor, config.MaxPositions)))
	default:
		s.Refuse("RoPE type %q is not supported", kind)
		return rope
	}
	r.RefuseUnread(mathematicalRopeKeys)
	return rope
}

// mathematicalRopeKeys change RoPE in other families. Like transformers, aloft passes over any other key,
// such as the attn_factor and finetuned of YaRN's first implementation.
var mathematicalRopeKeys = []string{
	"alpha", "interleaved", "llama_4_scaling_beta", "long_mscale", "mrope_interleaved", "mrope_section", "short_mscale",
	"xdrope_section", fullAttention, slidingAttention,
}

const trainedLengthKey = "original_max_position_embeddings"

func (c *Config) plainRope(s *config.Object, base float64, dims int) *op.Rope {
	if dims < 2 || dims > c.headDim || dims%2 != 0 {
		s.RefuseConflict("RoPE cannot rotate %d of a head's %d dimensions", dims, c.headDim)
		dims = 2
	}
	rope := &op.Rope{Frequencies: make([]float32, dims/2), Gain: 1}
	setFrequencies(rope, base, nil)
	return rope
}

// setFrequencies rounds where transformers does, since an error in a frequency grows with the
// position. divisors may be nil.
func setFrequencies(rope *op.Rope, base float64, divisors []float32) {
	for i := range rope.Frequencies {
		period := float32(math.Pow(base, float64(float32(i)/float32(len(rope.Frequencies)))))
		if divisors != nil {
			period *= divisors[i]
		}
		rope.Frequencies[i] = 1 / period
	}
}

// interpolate blends each frequency with itself divided by factor. weight is that of the divided frequency,
// and is clamped to [0, 1].
func interpolate(rope *op.Rope, factor float64, weight func(pair int) float64) {
	for i, f := range rope.Frequencies {
		w := min(max(weight(i), 0), 1)
		rope.Frequencies[i] = float32(float64(f) * (1 - w + w/factor))
	}
}

// scaleLlama3 lowers the frequencies of the pairs that make few rotations within the trained length.
func scaleLlama3(rope *op.Rope, r *config.Object, trained int) {
	few, many := r.Positive("low_freq_factor"), r.Positive("high_freq_factor")
	if many <= few {
		r.RefuseConflict("%shigh_freq_factor must be above low_freq_factor", r.Path())
	}
	interpolate(rope, r.Positive("factor"), func(pair int) float64 {
		turns := float64(trained) * float64(rope.Frequencies[pair]) / (2 * math.Pi)
		return (many - turns) / (many - few)
	})
}

// scaleYaRN lowers the low frequencies with a ramp over the pairs' indexes, and scales up the attention
// logits (arXiv:2309.00071).
func scaleYaRN(rope *op.Rope, r *config.Object, trained int, factor, base float64) {
	pairs := float64(len(rope.Frequencies))
	pairThatTurns := func(turns float64) float64 {
		return pairs * math.Log(float64(trained)/(2*math.Pi*turns)) / math.Log(base)
	}
	first, last := pairThatTurns(r.PositiveOr("beta_fast", 32)), pairThatTurns(r.PositiveOr("beta_slow", 1))
	if r.Raw("truncate") == nil || config.Get[bool](r, "truncate") { // null is false
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, 2*pairs-1)
	interpolate(rope, factor, func(pair int) float64 { return (float64(pair) - first) / cmp.Or(last-first, 0.001) })

	gain := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }
	usual := gain(1)
	if above, below := config.Get[float64](r, "mscale"), config.Get[float64](r, "mscale_all_dim"); above != 0 && below != 0 {
		usual = gain(above) / gain(below)
	}
	rope.Gain = float32(r.PositiveOr("attention_factor", usual))
}

// scaleLongRope divides the frequencies by short_factor, or by long_factor once the context is stretched past
// the trained length (arXiv:2402.13753).
func (c *Config) scaleLongRope(rope *op.Rope, r *config.Object, base float64, trained int, factor float64) {
	divisors := func(key string) []float32 {
		list := config.Get[[]float32](r, key)
		if len(list) != len(rope.Frequencies) || slices.Min(list) <= 0 {
			r.RefuseConflict("%s%s must hold %d numbers above 0", r.Path(), key, len(rope.Frequencies))
			return nil
		}
		return list
	}
	short, long := divisors("short_factor"), divisors("long_factor")
	setFrequencies(rope, base, short)
	rope.Gain = float32(r.PositiveOr("attention_factor", math.Sqrt(1+math.Log(max(factor, 1))/math.Log(float64(trained)))))
	c.allowStretch(c.MaxSeqLen, func(int) { setFrequencies(rope, base, long) })
	c.MaxSeqLen = min(c.MaxSeqLen, trained)
}

// scaleDynamic is dynamic NTK scaling: the base grows with the context, once that exceeds the trained length.
func (c *Config) scaleDynamic(rope *op.Rope, base, factor float64) {
	trained, dims := float64(c.MaxSeqLen), float64(2*len(rope.Frequencies))
	c.allowStretch(int(min(trained*factor, config.MaxPositions)), func(seqLen int) {
		growth := factor*float64(seqLen)/trained - (factor - 1)
		setFrequencies(rope, base*math.Pow(growth, dims/(dims-2)), nil)
	})
}

func (c *Config) allowStretch(longest int, stretch func(seqLen int)) {
	c.longestSeqLen, c.stretches = max(c.longestSeqLen, longest), append(c.stretches, stretch)
}

// LongestSeqLen is the highest value to which Stretch can raise MaxSeqLen.
func (c *Config) LongestSeqLen() int { return max(c.longestSeqLen, c.MaxSeqLen) }

// Stretch raises MaxSeqLen to seqLen, as far as it can, and gives RoPE the frequencies that
// transformers has for a sequence of that length. They then hold for every sequence, whatever its
// own length, so a cached key never goes stale.
func (c *Config) Stretch(seqLen int) {
	if seqLen = min(seqLen, c.LongestSeqLen()); seqLen > c.MaxSeqLen {
		c.MaxSeqLen = seqLen
		for _, stretch := range c.stretches {
			stretch(seqLen)
		}
	}
}
