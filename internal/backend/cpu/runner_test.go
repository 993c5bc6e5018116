package cpu

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

func randomWeight(cols int, format op.Format, partRows ...int) *op.Weight {
	w := &op.Weight{Quantization: op.Quantization{Format: format, GroupSize: min(op.DefaultGroupSize, format.MaxGroupSize)}}
	for i, rows := range partRows {
		t := &op.Tensor{Name: "matrix", DType: op.BF16, Rows: rows, Cols: cols}
		t.Random = op.Distribution{Deviation: 0.05, Seed: uint64(rows*cols + i)}
		t.Source = t.Numbers() // so that the reference sees the same numbers
		w.Parts = append(w.Parts, op.Part{Matrix: t})
		if format.Code == op.E2M1 || format.GroupedFP8() {
			w.Quantization.GroupSize = format.MaxGroupSize
			w.Parts[i].Stored = randomStored(w.Quantization, t)
		}
	}
	return w
}

const (
	longVocab  = 300
	longPrompt = 2*maxPassTokens + 37
)

// longProgram is one layer, sized to need several segments, blocks and KV tiles, and to leave the last of
// each partly empty.
func longProgram(format op.Format) (*op.Model, op.Config) {
	const hidden, mlp, heads, dim = 136, 2120, 3, 40
	all := func(width int) *op.Value { return &op.Value{Width: width} }
	scored := func(width int) *op.Value { return &op.Value{Width: width, Rows: op.ScoredTokens} }
	x, qkv, mixed := all(hidden), all((heads+2)*dim), all(heads*dim)
	picked, inner, y := scored(heads*dim), scored(mlp), scored(hidden)
	table := randomWeight(hidden, format, longVocab)
	model := &op.Model{
		Groups: []op.StateGroup{{Layers: 1, KVHeads: 1, HeadDim: dim, Window: 300}},
		Main: op.Program{
			&op.Embed{Out: x, In: op.TokenIDs.Value(), Table: table, Scale: 40},
			&op.Linear{Out: qkv, In: x, Weight: randomWeight(hidden, format, heads*dim, dim, dim)},
			&op.Attention{
				Out: mixed, Q: qkv.Columns(0, heads*dim), K: qkv.Columns(heads*dim, dim), V: qkv.Columns((heads+1)*dim, dim),
				Heads: heads, Scale: 0.3, Rope: &op.Rope{Frequencies: []float32{1, 0.1, 0.01}, Gain: 1},
			},
			&op.Pick{Out: picked, In: mixed},
			&op.Linear{Out: inner, In: picked, Weight: randomWeight(heads*dim, format, mlp, mlp), Activation: op.SiLU, Gated: true},
			&op.Linear{Out: y, In: inner, Weight: randomWeight(mlp, format, hidden)},
			&op.Output{In: y, Weight: table},
		},
	}
	return model, op.Config{
		DType: op.BF16, KVDType: op.BF16, Slots: 1, MaxTokens: longPrompt, MaxSeqLen: longPrompt,
		BlockSize: 32, Blocks: []int{ceilDiv(longPrompt, 32)},
	}
}

func compile(t *testing.T, b op.Backend, model *op.Model, config op.Config) op.Runner {
	r, err := b.Compile(t.Context(), model, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func step(r op.Runner, s *op.Step) (*op.Result, error) {
	if err := r.Submit(s); err != nil {
		return nil, err
	}
	return r.Wait()
}

// startStep gives slot 0 the long prompt and its blocks.
func startStep(config op.Config, report op.Report) *op.Step {
	random := rand.New(rand.NewPCG(1, 2))
	setup := op.Setup{PromptLen: longPrompt, Sampling: op.Sampling{Report: report}}
	for range longPrompt + 1 {
		setup.Tokens = append(setup.Tokens, random.Int32N(longVocab))
	}
	s := &op.Step{Setups: []op.Setup{setup}}
	for block := range int32(config.Blocks[0]) {
		s.Mappings = append(s.Mappings, op.Mapping{Index: block, Block: block})
	}
	return s
}

// promptLogits runs the long prompt in chunks, and returns the logits of all its positions.
func promptLogits(t *testing.T, r op.Runner, config op.Config, chunks ...int32) (logits []float32) {
	s := startStep(config, op.Report{Logits: true})
	for i, start := 0, int32(0); start < longPrompt; i++ {
		count := min(chunks[i%len(chunks)], longPrompt-start)
		s.Rows = append(s.Rows, op.Row{Start: start, Count: count, Scored: count})
		result, err := step(r, s)
		if err != nil {
			t.Fatal(err)
		}
		for _, score := range result.Scores {
			logits = append(logits, score.Logits...)
		}
		s.Reset()
		start += count
	}
	return logits
}

func TestLongPromptMatchesTheReference(t *testing.T) {
	for _, format := range []op.Format{op.Unquantized, op.FormatInt4} {
		model, config := longProgram(format)
		config.DType, config.KVDType = op.F32, op.F32
		want := promptLogits(t, compile(t, optest.Reference(), model, config), config, longPrompt)
		backend := guardedBackend{newBackend(t, Options{})}
		for i, got := range promptLogits(t, compile(t, backend, model, config), config, longPrompt) {
			if miss := got - want[i]; !(max(miss, -miss) < 2e-5) {
				t.Fatalf("%v: logit %d of position %d is %g, want %g", format, i%longVocab, i/longVocab, got, want[i])
			}
		}
	}
}

func TestThreadsAndChunksChangeNoBit(t *testing.T) {
	for _, set := range InstructionSets()[min(1, len(InstructionSets())-1):] { // plain Go is slow
		for _, format := range []op.Format{op.Unquantized, op.FormatInt8, op.FormatInt4} {
			model, config := longProgram(format)
			run := func(threads int, chunks ...int32) []float32 {
				backend := guardedBackend{newBackend(t, Options{Threads: threads, InstructionSet: set})}
				return promptLogits(t, compile(t, backend, model, config), config, chunks...)
			}
			want := run(1, longPrompt)
			if !slices.Equal(run(4, longPrompt), want) || !slices.Equal(run(3, 1, 2, 3, 4, 5, 6, 7, 8, 150, 33), want) {
				t.Errorf("%s, %v: the logits differ", set, format)
			}
		}
	}
}

func TestAnAbandonedStepKeepsItsMappingsAndSpoilsNoLaterOne(t *testing.T) {
	model, config := longProgram(op.FormatInt4)
	r := compile(t, newBackend(t, Options{Threads: 2}), model, config)
	want := promptLogits(t, compile(t, newBackend(t, Options{}), model, config), config, longPrompt)

	s := startStep(config, op.Report{Logits: true})
	s.Rows, s.Masked = []op.Row{{Count: longPrompt, Scored: longPrompt}}, true // so it cannot end before Mask
	if err := r.Submit(s); err != nil {
		t.Fatal(err)
	}
	r.(op.Abandoner).Abandon()
	if err := r.Mask(make([]op.Mask, longPrompt)); err != nil {
		t.Fatal(err)
	}
	if result, err := r.Wait(); err != nil || !result.Abandoned {
		t.Fatalf("the step was not abandoned (error: %v)", err)
	}

	result, err := step(r, &op.Step{Rows: s.Rows})
	if err != nil || result.Abandoned {
		t.Fatalf("the next step did not run (error: %v)", err)
	}
	for i, score := range result.Scores {
		if !slices.Equal(score.Logits, want[i*longVocab:][:longVocab]) {
			t.Fatalf("the logits of position %d differ", i)
		}
	}
}

func TestStepsAllocateNothing(t *testing.T) {
	model, config := longProgram(op.FormatInt4)
	r := compile(t, newBackend(t, Options{Threads: 2}), model, config)
	s := startStep(config, op.Report{LogProb: true})
	allocations := testing.AllocsPerRun(20, func() {
		s.Rows = append(s.Rows, op.Row{Count: 20, Scored: 1, Sample: true})
		if _, err := step(r, s); err != nil {
			t.Fatal(err)
		}
		s.Reset()
	})
	if allocations > 0 {
		t.Errorf("%v allocations in a step", allocations)
	}
}

func TestStatsCountTheWorkAndTheBlocksInUse(t *testing.T) {
	model, config := longProgram(op.Unquantized)
	used := int64(config.Blocks[0])
	s := startStep(config, op.Report{})
	s.Rows = []op.Row{{Count: 10, Scored: 2}}
	config.Profile, config.Blocks = true, []int{1000}
	b := newBackend(t, Options{})
	r := compile(t, b, model, config)
	if _, err := step(r, s); err != nil {
		t.Fatal(err)
	}

	stats := r.Stats()
	footprint, err := b.Footprint(model, config)
	if want := footprint.WeightBytes + footprint.ScratchBytes + used*footprint.BlockBytes[0]; err != nil || stats.PeakBytes != want {
		t.Errorf("peak of %d bytes, want %d (%v)", stats.PeakBytes, want, err)
	}
	flops := map[string]int64{}
	for _, o := range stats.Ops {
		flops[o.Name] = o.FLOPs
	}
	for name, want := range map[string]int64{"linear 136x200": 2 * 10 * 136 * 200, "linear 120x4240": 2 * 2 * 120 * 4240, "attention": 4 * 55 * 120} {
		if flops[name] != want {
			t.Errorf("%s: %d FLOPs, want %d", name, flops[name], want)
		}
	}
}

type failingSource struct{}

func (failingSource) ReadRows([]byte, int) error { return errors.New("the disk is gone") }

func TestErrorsNameTheirCause(t *testing.T) {
	b := newBackend(t, Options{})
	run := func(ctx context.Context, change func(*op.Weight, *op.Config, *op.Step)) error {
		model, config := longProgram(op.FormatInt8)
		s := startStep(config, op.Report{})
		change(model.Main[0].(*op.Embed).Table, &config, s)
		r, err := b.Compile(ctx, model, config)
		if err != nil {
			return err
		}
		defer r.Close()
		_, err = step(r, s)
		return err
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, unknownSet := New(Options{InstructionSet: "mmx"})
	for want, err := range map[string]error{
		`no instruction set "mmx"`:         unknownSet,
		"context canceled":                 run(cancelled, func(*op.Weight, *op.Config, *op.Step) {}),
		"reading matrix: the disk is gone": run(t.Context(), func(w *op.Weight, _ *op.Config, _ *op.Step) { w.Parts[0].Matrix.Source = failingSource{} }),
		"group size 48":                    run(t.Context(), func(w *op.Weight, _ *op.Config, _ *op.Step) { w.Quantization.GroupSize = 48 }),
		"block size 24":                    run(t.Context(), func(_ *op.Weight, c *op.Config, _ *op.Step) { c.BlockSize = 24 }),
		"token 300 is not in":              run(t.Context(), func(_ *op.Weight, _ *op.Config, s *op.Step) { s.Setups[0].Tokens[3] = longVocab }),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTheEnvironmentChoosesTheInstructionSet(t *testing.T) {
	t.Setenv(InstructionSetVariable, "Go")
	if detail := newBackend(t, Options{Threads: 3}).Device().Detail; detail != "3 threads, go" {
		t.Errorf("got %q", detail)
	}
}
