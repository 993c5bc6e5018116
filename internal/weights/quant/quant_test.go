package quant

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// Package model tests the other methods, on whole models against transformers.

const (
	stackName = "model.layers.0.mlp.experts.down_proj"
	mxfp4     = `{"quant_method": "mxfp4"}`
	nvfp4     = `{"quant_algo": "NVFP4"}`
)

// methodConfigs has a quantization_config for each type of code, with groups and without.
var methodConfigs = []string{
	mxfp4,
	nvfp4,
	`{"quant_method": "awq", "group_size": 64}`,
	`{"quant_method": "gptq", "bits": 8}`,
	`{"quant_method": "gptq", "group_size": 32, "desc_act": true}`,
	`{"quant_method": "fp8"}`,
	`{"quant_method": "fp8", "weight_block_size": [128, 128]}`,
}

type fataler interface{ Fatal(...any) }

func check(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func read(t fataler, configJSON []byte) *Config {
	whole, err := config.Parse(configJSON)
	check(t, err)
	q := Read(whole, Model{Output: "lm_head"})
	check(t, whole.Err())
	return q
}

func bare(t fataler, quantization string) (*Config, *checkpoint.Reader) {
	return read(t, []byte(`{"quantization_config": `+quantization+`}`)), checkpoint.NewReader(&checkpoint.Checkpoint{}, op.BF16)
}

// openStack opens the files of scripts/mxfp4_answers.py, which hold 3 experts of 5 outputs and 160 inputs.
func openStack(t *testing.T) (*Config, *checkpoint.Reader) {
	files, err := checkpoint.Open("testdata/mxfp4")
	check(t, err)
	t.Cleanup(func() { check(t, files.Close()) })
	return read(t, files.Config), checkpoint.NewReader(files, op.BF16)
}

// findRandom returns a bare config's next matrix, as two stacked experts if the method is for those.
func findRandom(t fataler, q *Config, r *checkpoint.Reader, rows, inputs int) Part {
	part, isMatrix := q.Find(r, stackName, rows, inputs)
	if !isMatrix {
		part, _ = q.FindStack(r, stackName, 2, rows/2, inputs)
	}
	if check(t, r.Err()); part.Stored == nil {
		t.Fatal("the matrix is not quantized")
	}
	return part
}

func rowsOf(t fataler, tensor *op.Tensor) [][]byte {
	raw := make([]byte, tensor.Rows*tensor.RowBytes())
	check(t, tensor.Source.ReadRows(raw, 0))
	return slices.Collect(slices.Chunk(raw, tensor.RowBytes()))
}

func dequantized(p Part) *op.Tensor { return p.Decoded(p.Quantization, op.F32).Matrix }

func TestMXFP4UnpacksAsInTransformers(t *testing.T) {
	q, r := openStack(t)
	part, ok := q.FindStack(r, stackName, 3, 5, 160)
	want := r.Tensor("unpacked", op.Distribution{}, 3, 5, 160)
	if check(t, r.Err()); !ok || q.Format != op.FormatMXFP4 || !part.Valid() || len(r.Unread()) > 0 {
		t.Fatalf("found %v as %+v in a checkpoint of %v, and left %v unread", ok, part.Quantization, q.Format, r.Unread())
	}
	if !slices.EqualFunc(rowsOf(t, dequantized(part)), rowsOf(t, want), bytes.Equal) {
		t.Error("the weights differ from those of transformers")
	}
}

func TestAStackThatContradictsTheConfig(t *testing.T) {
	for _, c := range []struct {
		name                     string
		experts, outputs, inputs int
		want                     string
	}{
		{stackName, 5, 3, 160, "down_proj_blocks has shape [3 5 5 16], but config.json implies [5 3 5 16]"},
		{stackName, 3, 5, 168, "168 inputs, and mxfp4 needs a multiple of 32"},
		{"model.layers.1.mlp.experts.down_proj", 3, 5, 160, "layers.1.mlp.experts.down_proj_blocks is missing"},
	} {
		q, r := openStack(t)
		q.FindStack(r, c.name, c.experts, c.outputs, c.inputs)
		if err := r.Err(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestMXFP4CoversOnlyTheStacksThatAreQuantized(t *testing.T) {
	q, r := openStack(t)
	if _, ok := q.FindStack(r, "unpacked", 3, 5, 160); ok {
		t.Error("a stack that the files hold as numbers is taken for MXFP4")
	}
	q, r = bare(t, `{"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.1.*"]}`)
	if _, ok := q.Find(r, "model.layers.0.mlp.router", 4, 32); ok {
		t.Error("a plain matrix is taken for MXFP4")
	}
	for layer, want := range map[string]bool{"0": true, "1": false, "11": true} {
		if _, ok := q.FindStack(r, "model.layers."+layer+".mlp.experts.down_proj", 2, 4, 32); ok != want {
			t.Errorf("layer %s: quantized is %v", layer, ok)
		}
	}
	q, r = bare(t, `{"quant_method": "awq"}`)
	if _, ok := q.FindStack(r, stackName, 2, 4, 128); ok {
		t.Error("AWQ has no layout for a stack")
	}
}

func TestNVFP4ScalesThatTheFormatLacksAreRefused(t *testing.T) {
	holding := func(dtype op.DType, number float32) *op.Tensor {
		return &op.Tensor{Name: "scale", DType: dtype, Rows: 1, Cols: 1, Source: op.SourceFunc(func(dst []byte, _ int) error {
			dtype.Encode(dst, []float32{number})
			return nil
		})}
	}
	nan := float32(math.NaN())
	for scales, want := range map[*op.Tensor]string{
		unsignedScales(holding(op.FP8, 0)):                "<nil>",
		unsignedScales(holding(op.FP8, op.MaxFP8)):        "<nil>",
		unsignedScales(holding(op.FP8, -1)):               "negative or NaN",
		unsignedScales(holding(op.FP8, nan)):              "negative or NaN",
		tensorScales(holding(op.BF16, 2), 3, reciprocal):  "<nil>",
		tensorScales(holding(op.F32, 0), 3, reciprocal):   "scale is 0, which gives no finite scale",
		tensorScales(holding(op.F32, nan), 3, reciprocal): "no finite scale",
	} {
		if err := scales.Source.ReadRows(make([]byte, scales.Rows*scales.RowBytes()), 0); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	q, r := bare(t, nvfp4)
	if q.Find(r, stackName, 4, 40); !strings.Contains(fmt.Sprint(r.Err()), "40 inputs, and nvfp4 needs a multiple of 16") {
		t.Errorf("40 inputs give %v", r.Err())
	}
}

func TestOnlyNVFP4ActivationsNeedARemark(t *testing.T) {
	for quantization, want := range map[string]int{nvfp4: 1, `{"quant_algo": "W4A16_NVFP4"}`: 0} {
		if q, _ := bare(t, quantization); q.Format != op.FormatNVFP4 || len(q.Remarks) != want {
			t.Errorf("%s is %v, with the remarks %q", quantization, q.Format, q.Remarks)
		}
	}
}

func TestRandomWeightsAreOfTheUsualMagnitudeAndDiffer(t *testing.T) {
	const rows, inputs = 64, 1280
	for _, quantization := range methodConfigs {
		q, r := bare(t, quantization)
		distinct, squares := map[string]bool{}, 0.0
		for range 2 {
			matrix := dequantized(findRandom(t, q, r, rows, inputs))
			all, numbers := rowsOf(t, matrix), make([]float32, inputs)
			if alone := rowsOf(t, view.SliceRows(matrix, 7, 1)); !bytes.Equal(alone[0], all[7]) {
				t.Errorf("%s: a row depends on the rows that are read with it", quantization)
			}
			for _, row := range all {
				distinct[string(row)] = true
				op.F32.Decode(numbers, row)
				for _, x := range numbers {
					squares += float64(x * x)
				}
			}
		}
		ratio := math.Sqrt(squares/(2*rows*inputs)) / float64(checkpoint.RandomMatrix.Deviation)
		if len(distinct) != 2*rows || !(ratio > 0.8 && ratio < 1.25) {
			t.Errorf("%s: %d of %d rows differ, and the weights are %.2f times as large as usual", quantization, len(distinct), 2*rows, ratio)
		}
	}
}

func shardOf(whole Part, first, count int) (shard Part) {
	shard.Matrix = view.SliceCols(whole.Matrix, first, count)
	shard.Stored, shard.Quantization = SliceInputs(whole.Stored, whole.Quantization, whole.Matrix.Cols, first, count)
	return shard
}

func TestShardsHoldTheWeightsOfTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		quantization := rapid.SampledFrom(methodConfigs).Draw(t, "config")
		unit := max(map[string]int{mxfp4: 32, nvfp4: 16}[quantization], 8)
		inputs := unit * rapid.IntRange(1, 90).Draw(t, "units")
		step := rapid.SampledFrom([]int{1, 8, 32}).Filter(func(n int) bool { return n <= inputs }).Draw(t, "step")
		first := step * rapid.IntRange(0, inputs/step-1).Draw(t, "first")
		count := step * rapid.IntRange(1, (inputs-first)/step).Draw(t, "count")
		q, r := bare(t, quantization)
		whole := findRandom(t, q, r, 4, inputs)
		shard := shardOf(whole, first, count)
		order := shard.Stored.Order
		if needless := whole.Stored.Order == nil && step == 32; !shard.Valid() || order != nil && (needless || !order.Covers(count)) {
			t.Fatalf("%+v in the order %v", shard.Quantization, order)
		}
		if !slices.EqualFunc(rowsOf(t, dequantized(shard)), rowsOf(t, view.SliceCols(dequantized(whole), first, count)), bytes.Equal) {
			t.Fatal("the shard has other weights")
		}
	})
}

func TestAShardInsideMXFP4BlocksTakesOnlyTheBlocksThatItTouches(t *testing.T) {
	q, r := bare(t, mxfp4)
	whole := findRandom(t, q, r, 2, 2880)
	for count, blocks := range map[int]int{1440: 45, 720: 23, 360: 12} {
		for first := 0; first < 2880; first += count {
			if s := shardOf(whole, first, count).Stored; s.Codes.Cols != 16*blocks || s.Scales.Cols != blocks {
				t.Errorf("%d inputs from %d take %d bytes and %d scales, want %d blocks", count, first, s.Codes.Cols, s.Scales.Cols, blocks)
			}
		}
	}
}

// BenchmarkRandomCodes reads interleaved rows, as the gate of a bare gpt-oss does, and whole ones.
func BenchmarkRandomCodes(b *testing.B) {
	q, r := bare(b, mxfp4)
	codes := findRandom(b, q, r, 5760, 2880).Stored.Codes
	for name, t := range map[string]*op.Tensor{"whole": codes, "interleaved": view.StrideRows(codes, 0, 1, 2)} {
		b.Run(name, func(b *testing.B) {
			dst := make([]byte, 256*t.RowBytes())
			b.SetBytes(int64(len(dst)))
			for b.Loop() {
				check(b, t.Source.ReadRows(dst, 0))
			}
		})
	}
}
