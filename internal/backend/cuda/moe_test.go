package cuda

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

// qwen30B records two layers of Qwen3-30B-A3B's shape.
func qwen30B(t testing.TB, format op.Format) *op.Model {
	t.Helper()
	shape, err := os.ReadFile("../../../bench/shapes/qwen3-30b-a3b.json")
	if err != nil {
		t.Fatal(err)
	}
	return recordShape(t, []byte(strings.Replace(string(shape), `"num_hidden_layers": 48`, `"num_hidden_layers": 2`, 1)), format)
}

func TestMoELayersFuseAndShareScratch(t *testing.T) {
	p := mustLower(t, qwen30B(t, op.FormatFP8), serverConfig(op.BF16, op.BF16), "sm_90a")
	var combines []*rowPass
	for _, s := range p.stages {
		if r, ok := s.(*rowPass); ok && r.experts != nil {
			if combines = append(combines, r); !r.residual || r.norm.kind != rmsNorm {
				t.Errorf("the combine has not taken the residual add and the norm: %+v", r)
			}
		}
	}
	if len(combines) != 2 || combines[0].experts.moeScratch != combines[1].experts.moeScratch {
		t.Fatalf("combines %+v", combines)
	}
}

func TestAnyNumberOfExpertsIsTaken(t *testing.T) {
	for _, experts := range []int{2, 4, 6, 61} {
		model := recordShape(t, fmt.Appendf(nil, `{"model_type": "mixtral", "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64,
			"num_attention_heads": 8, "vocab_size": 64, "num_local_experts": %d}`, experts), op.Unquantized)
		for gpu, h := range gpus {
			if _, err := lower(model, serverConfig(op.BF16, op.BF16), h, 0); err != nil {
				t.Errorf("%d experts on %s: %v", experts, gpu, err)
			}
		}
	}
}

func TestAnyRoutingFitsItsBuffers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		counts := rapid.SliceOfN(rapid.IntRange(0, 600), 1, 20).Draw(t, "counts")
		p := newPlan(op.Config{}, gpus[rapid.SampledFrom([]string{"sm_80", "sm_90a"}).Draw(t, "GPU")], 0)
		for _, tiling := range p.expertTilings(layout{}) {
			var routes, tiles, rows int
			for _, count := range counts {
				routes, tiles, rows = routes+count, tiles+ceilDiv(count, tiling.tile), rows+roundUp(count, tiling.multiple)
			}
			if tiles > tiling.mostTiles(routes, len(counts)) || rows > tiling.mostRows(routes, len(counts)) {
				t.Fatalf("%d tiles and %d rows do not fit %+v", tiles, rows, tiling)
			}
		}
	})
}

func TestMoEKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, c := range []struct {
		gpu    string
		dtype  op.DType
		format op.Format
	}{{"sm_80", op.F16, op.FormatInt4}, {"sm_89", op.BF16, op.FormatFP8}, {"sm_90a", op.BF16, op.FormatFP8}, {"sm_90a", op.F16, op.FormatInt4}} {
		t.Run(fmt.Sprint(c.gpu, "_", c.format), func(t *testing.T) {
			t.Parallel()
			p := mustLower(t, qwen30B(t, c.format), serverConfig(c.dtype, c.dtype), c.gpu)
			for spec := range p.kernels {
				if spec.file == "route.cu" || spec.file == "quantize_routes.cu" || strings.Contains(spec.prelude, "GROUPED 1") ||
					strings.Contains(spec.prelude, "TOP_K 8") {
					checkCompiles(t, nvrtc, gpus[c.gpu], spec)
				}
			}
		})
	}
}
