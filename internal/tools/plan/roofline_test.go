package plan

import (
	"math"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

const qwen30B = "../../../bench/shapes/qwen3-30b-a3b.json"

func TestOnlyActiveExpertsAreRead(t *testing.T) {
	files, err := checkpoint.Open(qwen30B)
	if err != nil {
		t.Fatal(err)
	}
	config, err := model.Parse(files.Config)
	if err != nil {
		t.Fatal(err)
	}
	program, err := model.Record(config, files, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	// On a GPU that reads a weight in a second, nothing else counts.
	slow := roofline{Ceilings: op.Ceilings{BytesPerSecond: 2, FLOPsPerSecond: 1e9}, config: op.Config{DType: op.BF16, KVDType: op.BF16}}
	// Qwen gives 3.3 and 30.5 billion, of which the embedding's 0.3 are not read.
	for batch, want := range map[int]float64{1: 3.04e9, 128: 30.2e9} {
		if got := slow.seconds(program, step{tokens: batch, scored: batch, to: 1, rowTokens: 1}); got < want || got > 1.02*want {
			t.Errorf("a batch of %d reads %.3g weights, want %.3g", batch, got, want)
		}
	}
}

func TestEachRowReadsAndWritesItsRecurrentState(t *testing.T) {
	program := &op.Model{Groups: []op.StateGroup{{Layers: 2, KVHeads: 1, HeadDim: 8}, {Layers: 3, Recurrent: op.RecurrentShape{Conv: 2, Matrices: 8}}}}
	slow := roofline{Ceilings: op.Ceilings{BytesPerSecond: 1}}
	for rowTokens, rows := range map[int]float64{1: 100, 50: 2} {
		if got := slow.seconds(program, step{tokens: 100, rowTokens: rowTokens}); got != rows*2*120 {
			t.Errorf("%v rows move %v bytes of a state of 120", rows, got)
		}
	}
}

func TestAMatmulCostsWhatItsFormatDoesOnThatGPU(t *testing.T) {
	const weights = 1 << 14
	for _, c := range []struct {
		capability  int
		format      op.Format
		bytes, rate float64
	}{
		{90, op.FormatMXFP4, 4.25 / 8 / unpackEfficiency, 1},
		{80, op.FormatNVFP4, 4.5 / 8 / unpackEfficiency, 1},
		{90, op.FormatFP8Blocks, 8.25 / 8, 2},
		{89, op.FormatFP8Blocks, 8.25 / 8 / unpackEfficiency, 1},
		{89, op.FormatFP8, 1, 2},
		{80, op.FormatFP8, 8.25 / 8 / unpackEfficiency, 1},
	} {
		w := &op.Weight{Parts: []op.Part{{Matrix: &op.Tensor{Rows: 128, Cols: 128}}}, Quantization: op.Quantization{Format: c.format, GroupSize: c.format.MaxGroupSize}}
		r := roofline{Ceilings: op.Ceilings{BytesPerSecond: 1, FLOPsPerSecond: 1, QuantizedFLOPsPerSecond: 2}, gpu: cuda.GPU{Capability: c.capability}}
		bytes := r.matmul(w, 0, 0) / weights
		r.BytesPerSecond = math.Inf(1)
		if rate := 2 * weights / gemmEfficiency / r.matmul(w, 1, 0); math.Abs(bytes-c.bytes) > 1e-9 || math.Abs(rate-c.rate) > 1e-9 {
			t.Errorf("%v on sm_%d costs %g bytes a weight at %g FLOP/s, want %g at %g", c.format, c.capability, bytes, rate, c.bytes, c.rate)
		}
	}
}

func TestMoETakesTheMemoryOfAllItsExperts(t *testing.T) {
	q := Question{Model: qwen30B, Machine: named(t, "h100", 1, 8), Load: short}
	q.Options.Quantization = "none"
	if got := answer(t, q).Fits[0].WeightBytes; got < 61e9 || got > 61.2e9 {
		t.Errorf("%d bytes for 30.5 billion weights", got)
	}
}
