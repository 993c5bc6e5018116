package cpu

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/op"
)

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}

func randomWeight(rows, cols int, format op.Format) *op.Weight {
	return &op.Weight{
		Parts:        []op.Part{{Matrix: &op.Tensor{DType: op.BF16, Rows: rows, Cols: cols, Random: op.Distribution{Deviation: 0.02}}}},
		Quantization: op.Quantization{Format: format, GroupSize: op.DefaultGroupSize},
	}
}

// BenchmarkMatmul times one thread by its own clock, so that it can guide tuning on a busy machine.
// It reports the fastest run, over weights that are larger than the caches.
func BenchmarkMatmul(b *testing.B) {
	const hidden, mlp, layers = 2048, 8192, 8
	for _, format := range []op.Format{op.Unquantized, op.FormatInt8, op.FormatInt4} {
		b.Run(format.String(), func(b *testing.B) {
			table, x := randomWeight(256, hidden, format), &op.Value{Width: hidden}
			program := &op.Program{Ops: []op.Op{&op.Embed{Out: x, Tokens: table, Scale: 1}}}
			for range layers {
				up := &op.Value{Width: mlp}
				program.Ops = append(program.Ops,
					&op.Linear{Out: up, In: x, Weight: randomWeight(mlp, hidden, format)},
					&op.Linear{Out: &op.Value{Width: hidden}, In: up, Weight: randomWeight(hidden, mlp, format)})
			}
			program.Ops = append(program.Ops, &op.Output{In: x, Weight: table})
			config := op.Config{DType: op.BF16, KVDType: op.BF16, Slots: 1, MaxTokens: 256, MaxSeqLen: 256, BlockSize: 16}
			m, err := newBackend(b, Options{Threads: 1}).plan(program, config)
			if err == nil {
				err = m.open(b.Context())
			}
			if err != nil {
				b.Fatal(err)
			}
			b.Cleanup(func() { _ = m.close() })

			for _, rows := range []int{1, 4, 16, 256} {
				b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) { timeLinears(b, m, rows) })
			}
		})
	}
}

func timeLinears(b *testing.B, m *machine, rows int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	m.pass.tokens = make([]place, rows)
	m.embed.run()
	linears, next := m.nodes[1:len(m.nodes)-1], 0
	fastest := time.Hour
	for b.Loop() {
		start := threadTime()
		linears[next].run()
		linears[next+1].run()
		fastest, next = min(fastest, threadTime()-start), (next+2)%len(linears)
	}
	bytes, flops := linears[0].cost()
	b.ReportMetric(2*float64(bytes)/float64(fastest), "GB/s")
	b.ReportMetric(2*float64(flops)/float64(fastest), "GFLOP/s")
}
