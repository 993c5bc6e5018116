package plan

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/world"
)

func TestTheLargestLatentModelsAreSized(t *testing.T) {
	for _, c := range []struct {
		shape, gpu string
		layout     world.Layout
		// parameters is the published count, and layers those of the largest stage.
		parameters, layers float64
	}{
		{"deepseek-v3", "h200", world.Layout{TP: 8, PP: 1, CP: 1}, 671e9, 61},
		{"kimi-k2", "h100", world.Layout{TP: 8, PP: 2, CP: 1}, 1026e9, 31},
	} {
		best := answer(t, Question{
			Model: "../../../bench/shapes/" + c.shape + ".json", Machine: named(t, c.gpu, c.layout.Size(), 8), Load: short,
			Options: resolve.Options{Layout: c.layout},
		}).Best
		// Beyond a byte for each parameter, a rank has block scales and the matrices that are not sharded.
		if share := float64(best.WeightBytes) * float64(c.layout.Size()) / c.parameters; share < 1 || share > 1.15 {
			t.Errorf("%s: a rank has %.3f times its share of the parameters", c.shape, share)
		}
		if perToken := float64(best.KVBytes) / float64(best.KVTokens); math.Abs(perToken/(2*576*c.layers)-1) > 0.04 {
			t.Errorf("%s: a token takes %.0f bytes of a rank's cache", c.shape, perToken)
		}
	}
}

func TestAQuantizedCheckpointThatIsTooLargeIsNotToldToQuantize(t *testing.T) {
	q := Question{Model: "../../../bench/shapes/gpt-oss-120b.json", Machine: named(t, "l4", 1, 0), Load: short}
	if _, err := q.Answer(t.Context()); !strings.Contains(fmt.Sprint(err), "; use more devices with --tp-size or --pp-size, or lower") {
		t.Errorf("got %v", err)
	}
}

func TestFP8WeightsArePlannedBesideALatentCache(t *testing.T) {
	// In 16 bits the model has 31 GB.
	best := answer(t, Question{
		Model: "../../../bench/shapes/deepseek-v2-lite.json", Machine: named(t, "l4", 1, 0), Load: short,
		Options: resolve.Options{MaxBatchSize: 16, MaxNumTokens: 1024, MaxSeqLen: 4096},
	}).Best
	if best.Precision != (Precision{"fp8", "auto"}) {
		t.Errorf("the plan is for %v", best.Precision)
	}
}
