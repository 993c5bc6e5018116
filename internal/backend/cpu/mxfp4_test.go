package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

// randomMXFP4 draws codes and scales from the seed that matrix has when they are read.
func randomMXFP4(q op.Quantization, matrix *op.Tensor) *op.Stored {
	s := q.Describe(matrix)
	for t, draw := range map[*op.Tensor]func(bits uint64) byte{
		s.Codes:  func(bits uint64) byte { return byte(bits) },
		s.Scales: func(bits uint64) byte { return byte(127 - 5 - bits>>8%4) },
	} {
		t.Source = op.SourceFunc(func(dst []byte, row int) error {
			for bytes := range slices.Chunk(dst, t.Cols) {
				random := rand.NewPCG(matrix.Random.Seed, uint64(row))
				for i := range bytes {
					bytes[i] = draw(random.Uint64())
				}
				row++
			}
			return nil
		})
	}
	return s
}

func TestMXFP4StaysFourBitsInMemory(t *testing.T) {
	const inputs, outputs = 2880, 64
	model, config := longProgram(op.Unquantized)
	for _, config.DType = range []op.DType{op.F32, op.BF16} {
		eachSet(t, func(t *testing.T, set string) {
			m, err := newBackend(t, Options{InstructionSet: set}).plan(model, config)
			if err != nil {
				t.Fatal(err)
			}
			if bits := 8 * float64(m.weight(randomWeight(inputs, op.FormatMXFP4, outputs)).bytes()) / (inputs * outputs); bits != 4.25 {
				t.Errorf("with %v activations a weight takes %g bits", config.DType, bits)
			}
		})
	}
}

func TestMXFP4MatchesTheReferenceInFloat32AndKeepsItsBits(t *testing.T) {
	dense, config := longProgram(op.FormatMXFP4)
	sparse, experts, _ := moeProgram(op.FormatMXFP4)
	experts.Activation = op.ClampedSwiGLU
	for _, name := range []string{"dense", "experts"} {
		model := dense
		if name == "experts" {
			model = sparse
		}
		config.DType, config.KVDType = op.F32, op.F32
		want := promptLogits(t, compile(t, optest.Reference(), model, config), config, longPrompt)
		for _, set := range InstructionSets()[min(1, len(InstructionSets())-1):] { // plain Go is slow
			for _, config.DType = range []op.DType{op.F32, op.BF16} {
				run := func(threads int, chunks ...int32) []float32 {
					backend := guardedBackend{newBackend(t, Options{Threads: threads, InstructionSet: set})}
					return promptLogits(t, compile(t, backend, model, config), config, chunks...)
				}
				got := run(1, longPrompt)
				if !slices.Equal(run(3, 1, 2, 3, 4, 5, 6, 7, 8, 150, 33), got) {
					t.Errorf("%s, %s, %v: threads and chunks change the logits", name, set, config.DType)
				}
				for i := 0; config.DType == op.F32 && i < len(want); i++ {
					if miss := got[i] - want[i]; !(max(miss, -miss) < 2e-5) {
						t.Fatalf("%s, %s: logit %d of position %d is %g, want %g", name, set, i%longVocab, i/longVocab, got[i], want[i])
					}
				}
			}
		}
	}
}
