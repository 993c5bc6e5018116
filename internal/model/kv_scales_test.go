package model_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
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
