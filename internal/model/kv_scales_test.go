package model_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// No number of a normalized head exceeds √HeadDim, whatever the size of its projection.
func TestNormalizedValuesFillTheRangeOfAnFP8Cache(t *testing.T) {
	m := record(t, filepath.Join(modelsDir, "gemma4"), nil, model.Options{})
	check(t, model.ScaleKVCache(t.Context(), m))
	for i, a := range opsOf[*op.Attention](m) {
		_, scale := a.CacheScales(op.FP8)
		if room := float64(scale) * op.MaxFP8 / math.Sqrt(float64(m.Groups[a.Group].HeadDim)); room < 1 || room > 2.5 {
			t.Errorf("the cache of layer %d saturates at %.3g times the largest possible value", i, room)
		}
	}
}

// A key can be as large as its gain times the root of the width that its norm spans, on whichever rank it lies.
func TestKeysUnderAJointNormCannotSaturateAnFP8Cache(t *testing.T) {
	for _, layout := range []world.Layout{world.Single, {TP: 2, PP: 1, CP: 1}} {
		m := record(t, filepath.Join(modelsDir, "minimax-m2"), nil, model.Options{Rank: world.Rank{Layout: layout}})
		check(t, model.ScaleKVCache(t.Context(), m))
		gain := opsOf[*op.JointNorm](m)[0].KGain
		raw, gains := make([]byte, gain.RowBytes()), make([]float32, gain.Cols)
		check(t, gain.Source.ReadRows(raw, 0))
		gain.DType.Decode(gains, raw)
		scale, _ := opsOf[*op.Attention](m)[0].CacheScales(op.FP8)
		const width = 16
		if room := float64(scale*op.MaxFP8/slices.Max(gains)) / math.Sqrt(2*width); room < 1 || room > 2.5 {
			t.Errorf("under %v the cache saturates at %.3g times the largest possible key", layout, room)
		}
	}
}
