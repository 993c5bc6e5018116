package block

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Rope is a config's description of rotary position embeddings.
type Rope struct {
	// Scaling has the RoPE's type and that type's keys. It may override Base and Fraction. nil is plain RoPE.
	Scaling *config.Object
	Base    float64
	// Fraction is how much of each head is rotated. Unless Partial is set, transformers ignores it in the family,
	// and anything but 1 is refused.
	Fraction float64
	Partial  bool
	// Dims, unless 0, is how many of a head's dimensions are rotated, in place of Fraction.
	Dims int
	// Interleaved is as in op.Rope.
	Interleaved bool
	// Aliases maps the family's own names of RoPE types to the usual ones.
	Aliases map[string]string
}

// ReadRope reads the usual keys.
func ReadRope(c *Config) Rope {
	return Rope{Scaling: RopeScaling(c), Base: c.Positive("rope_theta"), Fraction: c.PositiveOr("partial_rotary_factor", 1)}
}

// RopeScaling returns the object that describes RoPE, under its old name or its new one.
func RopeScaling(c *Config) *config.Object {
	older, newer := c.Object("rope_scaling"), c.Object("rope_parameters")
	if len(older.Keys()) > 0 {
		return older
	}
	return newer
}

// Build computes the frequencies. Some RoPE types change the config's MaxSeqLen.
func (r Rope) Build(c *Config, headDim int) *op.Rope {
	s := r.Scaling
	if s == nil {
		return r.unscaled(c, headDim)
	}
	r.Base, r.Fraction = s.PositiveOr("rope_theta", r.Base), s.PositiveOr("partial_rotary_factor", r.Fraction)
	kind := ropeType(s)
	proportion := r.Fraction
	if kind == "proportional" {
		r.Fraction = 1
	}
	if r.Fraction != 1 && !r.Partial {
		c.Refuse("partial_rotary_factor is not supported for this model_type")
	}
	rope := r.unscaled(c, headDim)
	trained := cmp.Or(c.Count(trainedLengthKey, config.MaxPositions), s.Count(trainedLengthKey, config.MaxPositions), c.MaxSeqLen)
	stretch := float64(c.MaxSeqLen) / float64(trained)

	switch cmp.Or(r.Aliases[kind], kind) {
	case "default":
	case "linear":
		interpolate(rope, s.Positive("factor"), func(int) float64 { return 1 })
	case "proportional":
		scaleProportional(rope, s, proportion)
	case "dynamic":
		c.scaleDynamic(rope, r.Base, s.Positive("factor"))
	case "llama3":
		scaleLlama3(rope, s, trained)
	case "longrope":
		c.scaleLongRope(rope, s, r.Base, trained, s.PositiveOr("factor", stretch))
	case "yarn":
		factor := s.PositiveOr("factor", stretch)
		scaleYaRN(rope, s, trained, factor, r.Base)
		c.MaxSeqLen = max(c.MaxSeqLen, int(min(float64(trained)*factor, config.MaxPositions)))
	default:
		c.Refuse("RoPE type %q is not supported", kind)
		return rope
	}
	s.RefuseUnread(mathematicalRopeKeys)
	return rope
}

func ropeType(scaling *config.Object) string {
	return cmp.Or(config.Get[string](scaling, "rope_type"), config.Get[string](scaling, "type"), "default")
}

// mathematicalRopeKeys change RoPE in other families. Like transformers, aloft passes over any other key,
// such as the attn_factor and finetuned of YaRN's first implementation.
var mathematicalRopeKeys = []string{
	"alpha", "interleaved", "llama_4_scaling_beta", "long_mscale", "mrope_interleaved", "mrope_section", "short_mscale",
	"xdrope_section", FullAttention, SlidingAttention,
}

const trainedLengthKey = "original_max_position_embeddings"

func (r Rope) unscaled(c *Config, headDim int) *op.Rope {
	dims := cmp.Or(r.Dims, int(min(r.Fraction, 2)*float64(headDim)))
	if dims < 2 || dims > headDim || dims%2 != 0 {
		c.RefuseConflict("RoPE cannot rotate %d of a head's %d dimensions", dims, headDim)
		dims = 2
	}
	rope := &op.Rope{Frequencies: make([]float32, dims/2), Interleaved: r.Interleaved, Gain: 1}
	setFrequencies(rope, r.Base, nil)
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

// scaleProportional stops all but the first pairs. Unlike partial RoPE, it keeps the pairing and the frequencies of
// the whole head.
func scaleProportional(rope *op.Rope, r *config.Object, proportion float64) {
	if proportion > 1 {
		r.RefuseConflict("%spartial_rotary_factor is above 1", r.Path())
	}
	clear(rope.Frequencies[int(min(proportion, 1)*float64(len(rope.Frequencies))):])
	interpolate(rope, r.PositiveOr("factor", 1), func(int) float64 { return 1 })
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

	usual := yarnGain(factor, 1)
	if above, below := config.Get[float64](r, "mscale"), config.Get[float64](r, "mscale_all_dim"); above != 0 && below != 0 {
		usual = yarnGain(factor, above) / yarnGain(factor, below)
	}
	rope.Gain = float32(r.PositiveOr("attention_factor", usual))
}

func yarnGain(factor, weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }

// scaleLongRope divides the frequencies by short_factor, or by long_factor once the context is stretched past
// the trained length (arXiv:2402.13753).
func (s *Spec) scaleLongRope(rope *op.Rope, r *config.Object, base float64, trained int, factor float64) {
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
	s.allowStretch(s.MaxSeqLen, func(int) { setFrequencies(rope, base, long) })
	s.MaxSeqLen = min(s.MaxSeqLen, trained)
}

// scaleDynamic is dynamic NTK scaling: the base grows with the context, once that exceeds the trained length.
func (s *Spec) scaleDynamic(rope *op.Rope, base, factor float64) {
	trained, dims := float64(s.MaxSeqLen), float64(2*len(rope.Frequencies))
	s.allowStretch(int(min(trained*factor, config.MaxPositions)), func(seqLen int) {
		growth := factor*float64(seqLen)/trained - (factor - 1)
		setFrequencies(rope, base*math.Pow(growth, dims/(dims-2)), nil)
	})
}

func (s *Spec) allowStretch(longest int, stretch func(seqLen int)) {
	s.longestSeqLen, s.stretches = max(s.longestSeqLen, longest), append(s.stretches, stretch)
}

// LongestSeqLen is the highest value to which Stretch can raise MaxSeqLen.
func (s *Spec) LongestSeqLen() int { return max(s.longestSeqLen, s.MaxSeqLen) }

// Stretch raises MaxSeqLen to seqLen, as far as it can, and gives RoPE the frequencies that
// transformers has for a sequence of that length. They then hold for every sequence, whatever its
// own length, so a cached key never goes stale.
func (s *Spec) Stretch(seqLen int) {
	if seqLen = min(seqLen, s.LongestSeqLen()); seqLen > s.MaxSeqLen {
		s.MaxSeqLen = seqLen
		for _, stretch := range s.stretches {
			stretch(seqLen)
		}
	}
}
