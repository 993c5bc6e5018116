package optest

import (
	"context"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// Options says what a back end supports, and how much of the table to run.
type Options struct {
	// DTypes are the precisions of activations. Every case runs in each, with a cache of the same type.
	DTypes []op.DType
	// KVDTypes are further types of cache, such as FP8, that work with each of DTypes.
	KVDTypes []op.DType
	// Formats are the weight formats besides op.Unquantized.
	Formats []op.Format
	// PlainEmbeddings says that the back end looks tokens up only in unquantized tables.
	PlainEmbeddings bool
	// HalfScales says that the back end holds the scales of integer formats in float16.
	HalfScales bool
	// Large adds the cases with widths and contexts of thousands, for which the reference wants many cores.
	Large bool
}

// beyond returns o without the weight format and the KV cache type that every back end has at dtype.
func (o Options) beyond(dtype op.DType) Options {
	o.Formats = slices.DeleteFunc(slices.Clone(o.Formats), func(f op.Format) bool { return f == op.Unquantized })
	o.KVDTypes = slices.DeleteFunc(slices.Clone(o.KVDTypes), func(kv op.DType) bool { return kv == dtype })
	return o
}

func (o Options) everyFormat() []op.Format { return append([]op.Format{op.Unquantized}, o.Formats...) }

// Check runs the table of cases on backend, as parallel subtests that end before it returns.
// With -v, each says how much of its tolerance it used.
func Check(t *testing.T, backend op.Backend, options Options) {
	t.Helper()
	if len(options.DTypes) == 0 {
		t.Fatal("optest.Options names no DType")
	}
	for _, dtype := range options.DTypes {
		t.Run(dtype.String(), func(t *testing.T) {
			for _, c := range table(options, dtype) {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					tr := c.newTrial(dtype)
					worst, err := tr.judge(t.Context(), backend)
					if err != nil {
						t.Fatalf("%v\n%s", err, tr.describe())
					}
					t.Logf("worst error %.2g of %.2g allowed", worst, tr.tolerance())
				})
			}
		})
	}
}

func table(options Options, dtype op.DType) []testCase {
	options = options.beyond(dtype)
	return slices.Concat(
		embedCases(options), normCases(options), pointwiseCases(), routeCases(options), jointNormCases(),
		linearCases(options), adapterCases(options), outputCases(options), randomCases(options),
		attentionCases(options), latentCases(options), moeCases(options), modelCases(options), stepCases(options), samplingCases(),
		choiceCases(), recurrentCases(options), storedCases(options),
	)
}

func formatName(format op.Format) string {
	if format == op.Unquantized {
		return "unquantized"
	}
	return format.String()
}

type testCase struct {
	name  string
	build func(*trial)
}

// trial is a case made ready for one precision.
type trial struct {
	recorder
	script
	// slack is the tolerance in units of the precision's rounding error. 0 demands exact logits.
	slack float64
	// fp8Noise is added to the tolerance where computed numbers are rounded to FP8: there the
	// slightest difference can send one to the neighbouring code.
	fp8Noise float64
	// verify, if set, judges the scores instead of the reference.
	verify func([]op.Score) error
}

// singleOpSlack covers the rounding of one op's weights, its result and the logits.
const singleOpSlack = 4

// newTrial seeds the case by its name, so that it keeps its numbers when the table changes.
func (c testCase) newTrial(dtype op.DType) *trial {
	random := rand.New(rand.NewPCG(crc64.Checksum([]byte(c.name), crc64.MakeTable(crc64.ISO)), 0))
	tr := &trial{recorder: recorder{random: random}, slack: singleOpSlack}
	tr.script = newScript(&tr.recorder, dtype)
	c.build(tr)
	tr.shuffleBlocks()
	return tr
}

// tolerance is the largest error of a row of logits, relative to the row's norm.
func (tr *trial) tolerance() float64 {
	// In float32 the order of sums and approximations of exp matter more than rounding does.
	roundoff := map[op.DType]float64{op.F32: 0x1p-18, op.F16: 0x1p-11, op.BF16: 0x1p-8}
	return tr.slack*max(roundoff[tr.config.DType], roundoff[tr.config.KVDType]) + tr.fp8Noise
}

// play runs the script on backend and returns each step's scores.
func (tr *trial) play(ctx context.Context, backend op.Backend) (results [][]op.Score, err error) {
	footprint, err := backend.Footprint(&tr.model, tr.config)
	if err != nil {
		return nil, fmt.Errorf("footprint: %w", err)
	}
	if footprint.WeightBytes <= 0 || len(footprint.BlockBytes) != len(tr.model.Groups) {
		return nil, fmt.Errorf("footprint %+v is not that of a program with weights and %d KV groups", footprint, len(tr.model.Groups))
	}
	runner, err := backend.Compile(ctx, &tr.model, tr.config)
	if err != nil {
		return nil, fmt.Errorf("compile: %w", err)
	}
	defer func() {
		if closeErr := runner.Close(); err == nil && closeErr != nil {
			err = fmt.Errorf("close: %w", closeErr)
		}
	}()

	submitted := 0
	for i := range tr.steps {
		for next := i; next < min(i+tr.inFlight, len(tr.steps)); next++ {
			if next == submitted {
				if err := runner.Submit(&tr.steps[next].Step); err != nil {
					return nil, fmt.Errorf("%s: submit: %w", tr.stepName(next), err)
				}
				submitted++
			}
			// As in the executor, masks come only when the step before has ended.
			if next == i && tr.steps[i].Masked {
				if err := runner.Mask(tr.steps[i].masks); err != nil {
					return nil, fmt.Errorf("%s: mask: %w", tr.stepName(i), err)
				}
			}
		}
		result, err := runner.Wait()
		if err != nil {
			return nil, fmt.Errorf("%s: wait: %w", tr.stepName(i), err)
		}
		// Logits stay as they are: the contract lets a caller keep them.
		scores := slices.Clone(result.Scores)
		for j := range scores {
			scores[j].Top = slices.Clone(scores[j].Top)
		}
		results = append(results, scores)
	}
	return results, nil
}

func (tr *trial) describe() string {
	var ops []string
	for _, o := range tr.model.Main {
		ops = append(ops, opName(o))
	}
	c := tr.config
	return fmt.Sprintf("ops %q, vocabulary %d, KV groups %+v in %v with %v blocks of %d, %d slots, %d tokens a step, %d steps",
		ops, tr.model.Vocab(), tr.model.Groups, c.KVDType, c.Blocks, c.BlockSize, c.Slots, c.MaxTokens, len(tr.steps))
}
