package model_test

import (
	"errors"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

// errorLimit bounds the distance from the float32 logits, as a multiple of transformers' in the same 16 bits.
const errorLimit = 1.5

// knownLimits are the refusals of a GPU that docs/cuda.md lists.
var knownLimits = regexp.MustCompile(`has 3 experts`)

// The reference rounds every op's result, as a GPU does.
func TestSixteenBitsOfTheReference(t *testing.T) { checkSixteenBits(t, optest.Rounding()) }

func TestSixteenBitsOnAGPU(t *testing.T) {
	gpu, err := cuda.New(cuda.Options{})
	if errors.Is(err, cuda.ErrNoDevice) {
		gputest.NoGPU(t, err)
	}
	check(t, err)
	t.Cleanup(func() { check(t, gpu.Close()) })
	checkSixteenBits(t, gpu)
}

func checkSixteenBits(t *testing.T, backend op.Backend) {
	answers := readAnswers(t)
	for _, dir := range must(filepath.Glob(quantizedDir + "/*"))(t) {
		a := readAnswer(t, filepath.Join(dir, "answer.json"))
		a.Checkpoint, a.Config = must(filepath.Rel(modelsDir, dir))(t), open(t, dir).Config
		answers[filepath.Base(dir)] = a
	}
	for name, a := range answers {
		for _, dtype := range []op.DType{op.BF16, op.F16} {
			t.Run(dtype.String()+"/"+name, func(t *testing.T) {
				t.Parallel()
				program := a.record(t)
				if _, err := backend.Footprint(program, configFor(dtype, a.Tokens)); err != nil && knownLimits.MatchString(err.Error()) {
					t.Skip(err)
				}
				overall := rootMeanSquare
				// A rounding difference can change a token's top-k experts, here or in transformers.
				if len(opsOf[*op.Experts](program)) > 0 {
					overall = median
				}
				ours := a.errorsOf(score(t, backend, program, dtype, a.Tokens))
				ratio := overall(ours) / overall(a.Errors[dtype.String()])
				t.Logf("%.2f times transformers' error", ratio)
				if !(ratio <= errorLimit) || slices.ContainsFunc(ours, math.IsNaN) {
					t.Errorf("by position, the errors are\n%.2g\nand those of transformers\n%.2g", ours, a.Errors[dtype.String()])
				}
			})
		}
	}
}

// errorsOf returns the twin of one of Errors.
func (a answer) errorsOf(logits [][]float32) (byPosition []float64) {
	for position, row := range logits {
		var misses []float64
		for token, want := range a.logitsAt(position) {
			misses = append(misses, float64(row[token]-want))
		}
		byPosition = append(byPosition, rootMeanSquare(misses))
	}
	return byPosition
}

func median(numbers []float64) float64 { return slices.Sorted(slices.Values(numbers))[len(numbers)/2] }

func rootMeanSquare(numbers []float64) (sum float64) {
	for _, x := range numbers {
		sum += x * x
	}
	return math.Sqrt(sum / float64(len(numbers)))
}
