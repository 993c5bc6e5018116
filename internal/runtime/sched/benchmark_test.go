package sched

import (
	"slices"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// BenchmarkNext builds and commits a step of 2,048 decoding sequences, with prefix caching on and
// the cache full, so that every new block is hashed and evicts another.
func BenchmarkNext(b *testing.B) {
	const sequences, length, steps = 2048, 1024, 800
	const blockSize = 32 // the engine's default
	for _, capacity := range []Capacity{NoEvict, MaxUtilization} {
		b.Run(string(capacity), func(b *testing.B) {
			config := op.Config{Slots: sequences, MaxTokens: sequences * 128, BlockSize: blockSize, Blocks: []int{sequences * length / blockSize}}
			groups := []op.StateGroup{{}}
			s := New(Policy{Capacity: capacity}, config, kv.New(config, groups, true))
			var batch Batch
			step := func() {
				s.Next(&batch, 0)
				for _, q := range batch.Sequences {
					q.Commit()
					q.Append(0)
				}
			}
			var requests int32
			restart := func() {
				for _, q := range batch.Sequences {
					s.Stop(q)
				}
				for i := range sequences {
					prompt := make([]int32, 64+i%64)
					requests++
					prompt[0] = requests
					s.Add(s.NewRequest(Spec{Prompt: prompt, OutputLimit: steps + 2, Samplings: make([]op.Sampling, 1)}))
				}
				step()
			}
			for range 2 {
				restart()
				for range steps {
					step()
				}
			}

			times := make([]time.Duration, 0, 1<<16)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i%steps == 0 {
					b.StopTimer()
					restart()
					b.StartTimer()
				}
				start := time.Now()
				if step(); batch.DecodeRows != sequences {
					b.Fatalf("a step has %d decode rows", batch.DecodeRows)
				}
				times = append(times, time.Since(start))
			}
			// On a busy machine the median is steadier than the mean.
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2]), "p50-ns/op")
		})
	}
}
