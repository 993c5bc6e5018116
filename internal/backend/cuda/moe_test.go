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
		held := layout{Quantization: op.Quantization{Format: rapid.SampledFrom(op.Formats).Draw(t, "format")}}
		for _, tiling := range p.expertTilings(moeShape{up: held, down: held}) {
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

// mxfp4Experts records gpt-oss-20b, whose rows have an odd number of k-tiles, and do not fill their last tile.
func mxfp4Experts(t *testing.T) *op.Model {
	t.Helper()
	shape, err := os.ReadFile("../../../bench/shapes/gpt-oss-20b.json")
	if err != nil {
		t.Fatal(err)
	}
	return recordShape(t, shape, op.Unquantized)
}

// windowedConfig has a pool for the full layers, and one for those with a sliding window.
func windowedConfig(dtype op.DType) op.Config {
	config := serverConfig(dtype, dtype)
	config.Blocks = []int{10, 10}
	return config
}

func firstMoE(t *testing.T, p *plan) *moe {
	t.Helper()
	for _, s := range p.stages {
		if m, ok := s.(*moe); ok {
			return m
		}
	}
	t.Fatal("the plan has no MoE layer")
	return nil
}

func TestMXFP4ExpertsKeepTheirSize(t *testing.T) {
	for gpu := range gpus {
		m := firstMoE(t, mustLower(t, mxfp4Experts(t), windowedConfig(op.BF16), gpu))
		if bits := 8 * float64(m.up.bytes()+m.down.bytes()) / (3 * 2880 * 2880); bits > 4.3 {
			t.Errorf("%s holds a weight in %.2f bits, and the checkpoint in 4.25", gpu, bits)
		}
	}
}

func TestOnlySmallBatchesTakeTheExpertGemv(t *testing.T) {
	config := windowedConfig(op.BF16)
	m := firstMoE(t, mustLower(t, mxfp4Experts(t), config, "sm_90a"))
	if !m.suitsGemv(1, 4) || !m.suitsGemv(4, 16) || m.suitsGemv(5, 20) {
		t.Error("expert_gemv must take up to four tokens")
	}
	config.Deterministic = true
	if firstMoE(t, mustLower(t, mxfp4Experts(t), config, "sm_90a")).suitsGemv(1, 4) {
		t.Error("a deterministic runner takes expert_gemv, which sums in an order of its own")
	}
}

func TestMXFP4KernelsCompile(t *testing.T) {
	checkE2M1KernelsCompile(t, mxfp4Experts(t), windowedConfig)
}

func checkE2M1KernelsCompile(t *testing.T, model *op.Model, config func(op.DType) op.Config) {
	t.Helper()
	nvrtc := openNVRTC(t)
	for gpu, dtype := range map[string]op.DType{"sm_80": op.F16, "sm_90a": op.BF16} {
		t.Run(gpu, func(t *testing.T) {
			t.Parallel()
			for spec := range mustLower(t, model, config(dtype), gpu).kernels {
				if strings.Contains(spec.prelude, fmt.Sprintf("#define CODE %d\n", op.E2M1)) {
					checkCompiles(t, nvrtc, gpus[gpu], spec)
				}
			}
		})
	}
}
