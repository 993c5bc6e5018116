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

// BenchmarkMatmul times one thread by its own clock, so that it can guide tuning on a busy machine.
// It reports the fastest run, over weights that are larger than the caches.
func BenchmarkMatmul(b *testing.B) {
	for _, format := range []op.Format{op.Unquantized, op.FormatInt8, op.FormatInt4, op.FormatMXFP4, op.FormatNVFP4, op.FormatFP8Blocks} {
		b.Run(format.String(), func(b *testing.B) {
			m := matmulMachine(b, format)
			for _, rows := range []int{1, 2, 4, 16, 256} {
				b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) { timeLinears(b, m, rows) })
			}
		})
	}
}

func matmulMachine(b *testing.B, format op.Format) *machine {
	const hidden, mlp, layers = 2048, 8192, 8
	table, x := randomWeight(hidden, format, 256), &op.Value{Width: hidden}
	model := &op.Model{Main: op.Program{&op.Embed{Out: x, In: op.TokenIDs.Value(), Table: table, Scale: 1}}}
	for range layers {
		up := &op.Value{Width: mlp}
		model.Main = append(model.Main,
			&op.Linear{Out: up, In: x, Weight: randomWeight(hidden, format, mlp)},
			&op.Linear{Out: &op.Value{Width: hidden}, In: up, Weight: randomWeight(mlp, format, hidden)})
	}
	model.Main = append(model.Main, &op.Output{In: x, Weight: table})
	config := op.Config{DType: op.BF16, KVDType: op.BF16, Slots: 1, MaxTokens: 256, MaxSeqLen: 256, BlockSize: 16}
	m, err := newBackend(b, Options{Threads: 1}).plan(model, config)
	if err == nil {
		err = m.open(b.Context())
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = m.close() })
	return m
}

func timeLinears(b *testing.B, m *machine, rows int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	m.pass.tokens = make([]tokenRef, rows)
	m.embeds[0].run()
	linears, fastest := m.nodes[1:len(m.nodes)-1], time.Hour
	for next := 0; b.Loop(); next = (next + 2) % len(linears) {
		start := threadTime()
		linears[next].run()
		linears[next+1].run()
		fastest = min(fastest, threadTime()-start)
	}
	bytes, flops := linears[0].cost()
	b.ReportMetric(2*float64(bytes)/float64(fastest), "GB/s")
	b.ReportMetric(2*float64(flops)/float64(fastest), "GFLOP/s")
}
