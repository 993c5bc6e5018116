package optest

import (
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// The reference refuses a step that reads unwritten KV, which would time a kernel on nonsense.
func TestBenchmarksKeepTheContract(t *testing.T) {
	tiny := scale{
		vocab: 300, hidden: 64, mlp: 96, heads: heads{kv: 1, group: 2, dim: 16, rotated: 16}, coldBytes: 20_000,
		batches:     []load{{1, 1, 0}, {3, 2, 0}},
		prompts:     []load{{2, 9, 0}, {1, 5, 40}},
		generations: []load{{1, 1, 64}, {3, 1, 33}},
		moe:         moeScale{experts: 4, topK: 2, width: 32, hidden: 40, loads: []load{{1, 1, 0}, {3, 2, 0}}},
	}
	for _, bm := range tiny.benchmarks(everything) {
		t.Run(bm.name, func(t *testing.T) {
			w := bm.compile(t, Reference(), op.BF16)
			for _, l := range bm.loads {
				w.run(t, w.warmUp(t, l))
			}
		})
	}
}

func BenchmarkReference(b *testing.B) { Time(b, Reference(), everything) }
