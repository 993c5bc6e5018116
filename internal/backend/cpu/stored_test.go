package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

// randomStored draws E2M1 or FP8 codes, and their scales, from the seed that matrix has when they are read.
func randomStored(q op.Quantization, matrix *op.Tensor) *op.Stored {
	s := q.Describe(matrix)
	fill := func(t *op.Tensor, draw func(element []byte, random *rand.Rand)) {
		t.Source = op.SourceFunc(func(dst []byte, row int) error {
			for bytes := range slices.Chunk(dst, t.RowBytes()) {
				random := rand.New(rand.NewPCG(matrix.Random.Seed, uint64(row)))
				for element := range slices.Chunk(bytes, t.DType.Size()) {
					draw(element, random)
				}
				row++
			}
			return nil
		})
	}
	around := func(t *op.Tensor, mean float32) {
		fill(t, func(element []byte, random *rand.Rand) {
			t.DType.Encode(element, []float32{mean * (0.2 + 1.6*random.Float32())})
		})
	}
	fill(s.Codes, func(code []byte, random *rand.Rand) {
		if code[0] = byte(random.Uint64()); q.Format.Code == op.E4M3 && code[0]&0x7f == 0x7f {
			code[0] = 0 // in place of NaN
		}
	})
	switch {
	case q.Format.Code == op.E4M3:
		around(s.Scales, 4e-4)
	case q.Format.TensorScale:
		around(s.Scales, 100)
		around(s.TensorScales, 1.5e-4)
	default:
		around(s.Scales, 0.02)
	}
	return s
}

func TestCodesKeepTheirSizeInMemory(t *testing.T) {
	const inputs, outputs = 2944, 64
	model, config := longProgram(op.Unquantized)
	for _, config.DType = range []op.DType{op.F32, op.BF16} {
		eachSet(t, func(t *testing.T, set string) {
			m, err := newBackend(t, Options{InstructionSet: set}).plan(model, config)
			if err != nil {
				t.Fatal(err)
			}
			for format, want := range map[op.Format]float64{
				op.FormatMXFP4: 4.25, op.FormatNVFP4: 4.5, op.FormatFP8: 8.25, op.FormatFP8Groups: 8.25, op.FormatFP8Blocks: 8.25,
			} {
				if bits := 8 * float64(m.weight(randomWeight(inputs, format, outputs)).bytes()) / (inputs * outputs); bits != want {
					t.Errorf("with %v activations a weight in %v takes %g bits, want %g", config.DType, format, bits, want)
				}
			}
		})
	}
}

func TestStoredCodesMatchTheReferenceInFloat32AndKeepTheirBits(t *testing.T) {
	for _, format := range []op.Format{op.FormatMXFP4, op.FormatNVFP4, op.FormatFP8Groups} {
		dense, config := longProgram(format)
		sparse, experts, _ := moeProgram(format)
		experts.Activation = op.ClampedSwiGLU
		t.Run(format.Name+"/dense", func(t *testing.T) { checkLogitsAndBits(t, dense, config) })
		t.Run(format.Name+"/experts", func(t *testing.T) { checkLogitsAndBits(t, sparse, config) })
	}
}

func checkLogitsAndBits(t *testing.T, model *op.Model, config op.Config) {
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
				t.Errorf("%s, %v: threads and chunks change the logits", set, config.DType)
			}
			for i := 0; config.DType == op.F32 && i < len(want); i++ {
				if miss := got[i] - want[i]; !(max(miss, -miss) < 2e-5) {
					t.Fatalf("%s: logit %d of position %d is %g, want %g", set, i%longVocab, i/longVocab, got[i], want[i])
				}
			}
		}
	}
}

func TestEveryFP8CodeKeepsItsValue(t *testing.T) {
	const codes, inputs = 256, 32
	table := randomWeight(inputs, op.FormatFP8Groups, codes)
	stored := table.Parts[0].Stored
	stored.Scales.Source, stored.Scales.Random.Mean = nil, 1
	stored.Scales.Source = stored.Scales.Numbers()
	stored.Codes.Source = op.SourceFunc(func(dst []byte, row int) error {
		for i := range dst {
			dst[i] = byte(row + i/inputs)
		}
		return nil
	})
	x := &op.Value{Width: inputs}
	model := &op.Model{Main: op.Program{&op.Embed{Out: x, In: op.TokenIDs.Value(), Table: table, Scale: 1}, &op.Output{In: x, Weight: table}}}
	m, err := newBackend(t, Options{}).plan(model, op.Config{DType: op.F32, KVDType: op.F32, Slots: 1, MaxTokens: 1, MaxSeqLen: 1, BlockSize: 16})
	if err == nil {
		err = m.open(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.close() })
	for code := range codes {
		got, want := make([]float32, 1), op.E4M3.Value(uint8(code))
		if m.weights[table].readRow(got, code); got[0] != want && !(math.IsNaN(float64(got[0])) && math.IsNaN(float64(want))) {
			t.Errorf("the code %#x is %g, want %g", code, got[0], want)
		}
	}
}
