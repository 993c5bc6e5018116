package cpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

// moeProgram is sized so that its experts need several segments and blocks.
func moeProgram(format op.Format) (*op.Model, *op.Experts, op.Config) {
	const width, hidden, experts = 1096, 72, 6
	scored := func(width int) *op.Value { return &op.Value{Width: width, Rows: op.ScoredTokens} }
	all, table := &op.Value{Width: width}, randomWeight(width, op.Unquantized, longVocab)
	route := op.NewRoute(scored(experts), 3)
	moe := &op.Experts{Out: scored(width), In: scored(width), IDs: route.IDs, Weights: route.Weights, Activation: op.SiLU}
	for i := range uint64(experts) {
		e := op.Expert{Up: randomWeight(width, format, hidden, hidden), Down: randomWeight(hidden, format, width)}
		for _, part := range slices.Concat(e.Up.Parts, e.Down.Parts) {
			part.Matrix.Random.Seed += i << 32
		}
		moe.MLPs = append(moe.MLPs, e)
	}
	model, config := longProgram(format)
	model.Main = []op.Op{
		&op.Embed{Out: all, In: op.TokenIDs.Value(), Table: table, Scale: 20},
		&op.Pick{Out: moe.In, In: all},
		&op.Linear{Out: route.Scores, In: moe.In, Weight: randomWeight(width, op.Unquantized, experts)},
		route,
		moe,
		&op.Output{In: moe.Out, Weight: table},
	}
	return model, moe, config
}

func TestExpertsMatchTheReferenceAndKeepTheirBits(t *testing.T) {
	for _, format := range []op.Format{op.Unquantized, op.FormatInt4} {
		model, _, config := moeProgram(format)
		run := func(threads int, chunks ...int32) []float32 {
			return promptLogits(t, compile(t, guardedBackend{newBackend(t, Options{Threads: threads})}, model, config), config, chunks...)
		}
		if !slices.Equal(run(3, 1, 2, 3, 4, 5, 6, 7, 8, 150, 33), run(1, longPrompt)) {
			t.Errorf("%v: threads and chunks change the logits", format)
		}

		config.DType = op.F32
		want := promptLogits(t, compile(t, optest.Reference(), model, config), config, longPrompt)
		for i, got := range run(2, longPrompt) {
			if miss := got - want[i]; !(max(miss, -miss) < 2e-5) {
				t.Fatalf("%v: logit %d of position %d is %g, want %g", format, i%longVocab, i/longVocab, got, want[i])
			}
		}
	}
}

func TestAProfileCountsOnlyTheRoutedExperts(t *testing.T) {
	model, moe, config := moeProgram(op.Unquantized)
	config.Profile = true
	r, s := compile(t, newBackend(t, Options{}), model, config), startStep(config, op.Report{})
	s.Rows = []op.Row{{Count: 1, Scored: 1}}
	if _, err := step(r, s); err != nil {
		t.Fatal(err)
	}
	ops := r.Stats().Ops
	got := ops[slices.IndexFunc(ops, func(o op.OpStats) bool { return strings.HasPrefix(o.Name, "experts") })]
	active := int64(moe.TopK() * 3 * moe.In.Width * moe.MLPs[0].Down.Cols())
	if padded := 3 * active; got.FLOPs != 2*active || got.Bytes < 2*active || got.Bytes > padded {
		t.Errorf("%+v, for %d active weights", got, active)
	}
}

func TestStatsSumTheDistinctExpertsOfEachStep(t *testing.T) {
	model, moe, config := moeProgram(op.Unquantized)
	r, s := compile(t, newBackend(t, Options{}), model, config), startStep(config, op.Report{})
	topK, all := int64(moe.TopK()), int64(len(moe.MLPs))
	for _, c := range []struct {
		row             op.Row
		layers, experts int64
	}{
		{op.Row{Count: 1, Scored: 1}, 1, topK},
		{op.Row{Count: 5}, 1, topK}, // the layer runs only on scored tokens, and there are none
		{op.Row{Count: 40, Scored: 40}, 2, topK + all},
	} {
		s.Rows = append(s.Rows, c.row)
		if _, err := step(r, s); err != nil {
			t.Fatal(err)
		}
		if got := r.Stats(); got.MoELayers != c.layers || got.ExpertsRead != c.experts {
			t.Errorf("after %+v: %d experts in %d layers, want %d in %d", c.row, got.ExpertsRead, got.MoELayers, c.experts, c.layers)
		}
		s.Reset()
	}
}

func TestExpertsAllocateNothing(t *testing.T) {
	model, _, config := moeProgram(op.FormatInt4)
	r, s := compile(t, newBackend(t, Options{Threads: 2}), model, config), startStep(config, op.Report{})
	allocations := testing.AllocsPerRun(20, func() {
		s.Rows = append(s.Rows, op.Row{Count: 20, Scored: 20})
		if _, err := step(r, s); err != nil {
			t.Fatal(err)
		}
		s.Reset()
	})
	if allocations > 0 {
		t.Errorf("%v allocations in a step", allocations)
	}
}
