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
func qwen30B(t testing.TB, format op.Format) *op.Program {
	t.Helper()
	shape, err := os.ReadFile("../../../bench/shapes/qwen3-30b-a3b.json")
	if err != nil {
		t.Fatal(err)
	}
	return recordShape(t, []byte(strings.Replace(string(shape), `"num_hidden_layers": 48`, `"num_hidden_layers": 2`, 1)), format)
}

func TestMixturesFuseAndShareScratch(t *testing.T) {
	p := mustLower(t, qwen30B(t, op.FormatFP8), serverConfig(op.BF16, op.BF16), "sm_90a")
	var mixtures []*mixture
	for _, s := range p.stages {
		if m, ok := s.(*mixture); ok {
			mixtures = append(mixtures, m)
		}
	}
	if len(mixtures) != 2 || !mixtures[0].residual || !mixtures[1].residual || mixtures[0].mixtureScratch != mixtures[1].mixtureScratch {
		t.Fatalf("mixtures %+v", mixtures)
	}
	for i, e := range mixtures[1].Experts {
		for g, m := range map[*groupedProduct]*matrix{mixtures[1].up: p.matrix(e.Up, true), mixtures[1].down: p.matrix(e.Down, false)} {
			if offset := i * int(g.params.expertBytes); m.start != g.params.weights.Add(offset) || m.rowScales != g.params.rowScales.Add(offset) {
				t.Fatalf("expert %d lies at %+v, and the kernel has %+v", i, m, g.params)
			}
		}
	}
}

func TestOddNumbersOfExpertsAreRefused(t *testing.T) {
	program := recordShape(t, []byte(`{"model_type": "mixtral", "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64,
		"num_attention_heads": 8, "vocab_size": 64, "num_local_experts": 4}`), op.Unquantized)
	if _, err := lower(program, serverConfig(op.BF16, op.BF16), cards["sm_90a"], 0); err == nil || !strings.Contains(err.Error(), "4 experts") {
		t.Errorf("got %v", err)
	}
}

func TestAnyRoutingFitsItsTiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		counts := rapid.SliceOfN(rapid.IntRange(0, 200), 1, 20).Draw(t, "counts")
		for _, s := range groupedShapes {
			var routes, tiles int
			for _, count := range counts {
				routes, tiles = routes+count, tiles+ceilDiv(count, s.tile)
			}
			if most := s.mostTiles(routes, len(counts)); tiles > most || most > groupedShapes[0].mostTiles(routes, len(counts)) {
				t.Fatalf("%d tiles of %d, with blocks for %d", tiles, s.tile, most)
			}
		}
	})
}

func TestMixtureKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, c := range []struct {
		card   string
		dtype  op.DType
		format op.Format
	}{{"sm_80", op.F16, op.FormatInt4}, {"sm_89", op.BF16, op.FormatFP8}, {"sm_90a", op.BF16, op.Unquantized}} {
		t.Run(fmt.Sprint(c.card, "_", c.format), func(t *testing.T) {
			t.Parallel()
			p := mustLower(t, qwen30B(t, c.format), serverConfig(c.dtype, c.dtype), c.card)
			for spec := range p.kernels {
				if spec.file == "route.cu" || spec.file == "grouped_gemm.cu" {
					checkCompiles(t, nvrtc, cards[c.card], spec)
				}
			}
		})
	}
}
