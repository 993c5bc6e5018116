package optest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
)

// Time measures ops on backend, with random tensors in the first of options.DTypes. The sizes are
// those of Llama-3.2-1B, or with options.Large of Llama-3.1-8B and of the MoE layer of gpt-oss-20b.
//
// A benchmark's program repeats its op with different weights or KV layers, which keeps them out of
// the processor's caches and spreads the cost of the step. The figures are for one op; GB/s and
// GFLOP/s count the least that it needs, to be held against Backend.Ceilings.
func Time(b *testing.B, backend op.Backend, options Options) {
	b.Helper()
	if len(options.DTypes) == 0 {
		b.Fatal("optest.Options names no DType")
	}
	s := llama1B
	if options.Large {
		s = llama8B
	}
	for _, bm := range s.benchmarks(options) {
		b.Run(bm.name, func(b *testing.B) {
			var w *workload
			for _, l := range bm.loads {
				b.Run(l.String(), func(b *testing.B) {
					if w == nil {
						w = bm.compile(b, backend, options.DTypes[0])
					}
					w.measure(b, l)
				})
			}
			if w != nil {
				if err := w.runner.Close(); err != nil {
					b.Error(err)
				}
			}
		})
	}
}

// load is a step of equal rows, each of count tokens after context positions.
type load struct{ rows, count, context int }

func (l load) tokens() int { return l.rows * l.count }

func (l load) String() string {
	return fmt.Sprintf("rows=%d,count=%d,context=%d", l.rows, l.count, l.context)
}

type benchmark struct {
	name   string
	loads  []load
	record func(*workload)
}

// workload is a benchmark's program, compiled once for all of its loads.
type workload struct {
	recorder
	config op.Config
	runner op.Runner

	repeats  int
	sampling *op.Sampling // nil if the rows score nothing
	cost     func(load) (bytes, flops float64)
}

func (bm benchmark) compile(tb testing.TB, backend op.Backend, dtype op.DType) *workload {
	tb.Helper()
	w := &workload{
		recorder: recorder{random: rand.New(rand.NewPCG(1, 0))},
		config:   op.Config{DType: dtype, KVDType: dtype, BlockSize: 32},
	}
	bm.record(w)
	blocks := 0
	for _, l := range bm.loads {
		w.config.Slots = max(w.config.Slots, l.rows)
		w.config.MaxTokens = max(w.config.MaxTokens, l.tokens())
		w.config.MaxSeqLen = max(w.config.MaxSeqLen, l.context+l.count)
		blocks = max(blocks, l.rows*w.blocksPerRow(l))
	}
	w.config.Blocks = slices.Repeat([]int{blocks}, len(w.model.Groups))
	var err error
	if w.runner, err = backend.Compile(tb.Context(), &w.model, w.config); err != nil {
		tb.Fatal(err)
	}
	return w
}

func (w *workload) blocksPerRow(l load) int {
	return (l.context + l.count + w.config.BlockSize - 1) / w.config.BlockSize
}

func (w *workload) run(tb testing.TB, step *op.Step) {
	err := w.runner.Submit(step)
	if err == nil {
		_, err = w.runner.Wait()
	}
	if err != nil {
		tb.Fatal(err)
	}
}

// warmUp returns a load's step, after it has run once.
func (w *workload) warmUp(tb testing.TB, l load) *op.Step {
	before, timed := w.steps(l)
	for _, step := range append(before, timed) {
		w.run(tb, &step)
	}
	return &timed
}

func (w *workload) measure(b *testing.B, l load) {
	step := w.warmUp(b, l)
	for b.Loop() {
		w.run(b, step)
	}
	each := b.Elapsed().Seconds() / float64(b.N*w.repeats)
	bytes, flops := w.cost(l)
	b.ReportMetric(each*float64(time.Second), "ns/op")
	b.ReportMetric(bytes/each/1e9, "GB/s")
	if flops > 0 {
		b.ReportMetric(flops/each/1e9, "GFLOP/s")
	}
}

// steps returns the steps that bring the slots to a load's context, and the step to time. Only the
// first row's context is computed; the others get copies of its blocks.
func (w *workload) steps(l load) (before []op.Step, timed op.Step) {
	var setUp, copies op.Step
	blocks := int32(w.blocksPerRow(l))
	for slot := range int32(l.rows) {
		setup := op.Setup{Slot: slot, Tokens: make([]int32, l.context+l.count), PromptLen: int32(l.context / 2)}
		for i := range setup.Tokens {
			setup.Tokens[i] = w.random.Int32N(int32(w.model.Vocab()))
		}
		row := op.Row{Slot: slot, Start: int32(l.context), Count: int32(l.count)}
		if w.sampling != nil {
			setup.Sampling, row.Scored, row.Sample = *w.sampling, 1, true
			setup.Sampling.Key = op.NewRandomKey(1, int(slot))
		}
		setUp.Setups, timed.Rows = append(setUp.Setups, setup), append(timed.Rows, row)
		for group := range int32(len(w.model.Groups)) {
			for index := range blocks {
				setUp.Mappings = append(setUp.Mappings, op.Mapping{Slot: slot, Group: group, Index: index, Block: slot*blocks + index})
				if slot > 0 {
					copies.Moves = append(copies.Moves, op.Move{Kind: op.Copy, Group: group, From: index, To: slot*blocks + index})
				}
			}
		}
	}
	before = append(before, setUp)
	for start := 0; start < l.context; start += w.config.MaxTokens {
		count := min(l.context-start, w.config.MaxTokens)
		before = append(before, op.Step{Rows: []op.Row{{Start: int32(start), Count: int32(count)}}})
	}
	return append(before, copies), timed
}
