package engine

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/world"
)

// Scaling k by a power of two and q by its inverse changes nothing in exact arithmetic, and likewise for
// v and the output projection. So an FP8 cache must give the same answers, although k and v leave its range.
func TestAnFP8CacheTakesKeysAndValuesOfAnySize(t *testing.T) {
	dir, tensors := wideLlama(t)
	scale := func(keyExponent, valueExponent int) {
		for name, rows := range tensors {
			exponent := map[string]int{"q_proj": -keyExponent, "k_proj": keyExponent, "v_proj": valueExponent, "o_proj": -valueExponent}[name[strings.LastIndex(name, ".")+1:]]
			for _, row := range rows {
				for i := range row {
					row[i] = float32(math.Ldexp(float64(row[i]), exponent))
				}
			}
		}
		writeSafetensors(t, filepath.Join(dir, "model.safetensors"), tensors)
	}
	for _, layout := range []world.Layout{{}, {TP: 1, PP: 2, CP: 2}} {
		o := Options{KVCacheDType: "fp8", Layout: layout}
		want := answersOf(t, dir, o)
		for _, exponents := range [][2]int{{11, -13}, {-13, 11}} {
			scale(exponents[0], exponents[1])
			answersOf(t, dir, o).mustBeNear(t, exponents, want, 1e-5)
			scale(-exponents[0], -exponents[1])
		}
	}
}

func TestAnFP8CacheIsRefusedForKeysWithLargeBiases(t *testing.T) {
	for bias, refused := range map[float32]bool{1: false, 300: true} {
		dir, tensors := wideLlama(t)
		writeFile(t, filepath.Join(dir, "config.json"), []byte(`{"model_type": "qwen2", `+wideShape+`}`))
		for name, rows := range tensors {
			if strings.HasSuffix(name, "q_proj") || strings.HasSuffix(name, "k_proj") || strings.HasSuffix(name, "v_proj") {
				tensors[name+".bias"] = dense{slices.Repeat([]float32{0.5}, len(rows))}
			}
		}
		tensors["model.layers.4.self_attn.k_proj.bias"][0][11] = bias
		writeSafetensors(t, filepath.Join(dir, "model.safetensors"), tensors)
		if !refused {
			open(t, dir, Options{KVCacheDType: "fp8"})
			continue
		}
		_, err := Open(t.Context(), dir, Options{Device: "cpu", KVCacheDType: "fp8"})
		wantError(t, err, "--kv-cache-dtype fp8", "layers.4", "biases")
		open(t, dir, Options{})
	}
}
