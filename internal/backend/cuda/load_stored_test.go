package cuda

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

func lowerQuantized(t *testing.T, name, gpu string) *plan {
	t.Helper()
	files, err := checkpoint.Open(filepath.Join("../../../testdata/quantized", name, "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	config, err := model.Parse(files.Config)
	if err != nil {
		t.Fatal(err)
	}
	recorded, err := model.Record(config, files, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return mustLower(t, recorded, serverConfig(op.BF16, op.BF16), gpu)
}

func TestCodesStayCodesOnAGPU(t *testing.T) {
	for name, want := range map[string]string{
		"awq":                   "int4 int4 int4 int4",
		"compressed-act-order":  "gather int4 gather int4 gather int4 gather int4",
		"compressed-fp8-blocks": "fp8-groups fp8-groups fp8-groups fp8-groups",
		"compressed-nvfp4":      "nvfp4 fp8-groups nvfp4 nvfp4",
		"modelopt-fp8":          "fp8-groups fp8-groups fp8-groups fp8-groups",
	} {
		var got []string
		for _, s := range lowerQuantized(t, name, "sm_80").stages {
			switch s := s.(type) {
			case *tokenStage[gatherParams]:
				got = append(got, s.name)
			case *matmul:
				got = append(got, s.Format.String())
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %s", name, got, want)
		}
	}
}

func TestKernelsForStoredCodesCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, gpu := range []string{"sm_80", "sm_90a"} {
		compiled := map[string]bool{}
		for _, name := range []string{"compressed-fp8-blocks", "compressed-act-order"} {
			for spec := range lowerQuantized(t, name, gpu).kernels {
				if wanted := spec.entry == "gather" || strings.Contains(spec.prelude, "#define HAS_GROUPS 1\n") && strings.Contains(spec.prelude, fmt.Sprintf("#define CODE %d\n", op.E4M3)); !wanted || compiled[spec.entry] {
					continue
				}
				compiled[spec.entry] = true
				if _, log, err := nvrtc.Compile(spec.source(), kernelFiles(), newCompiler(nvrtc, gpus[gpu], Options{}).options); err != nil || log != "" {
					t.Errorf("%s for %s: %v %s", spec.entry, gpu, err, log)
				}
			}
		}
		if !compiled["gather"] || !compiled["gemv"] || !compiled["gemm"] || !compiled["pack_matrix"] {
			t.Errorf("%s: compiled only %v", gpu, compiled)
		}
	}
}

// nvfp4Shape records one layer of Qwen3-30B-A3B, with all its matrices and the output matrix in NVFP4.
func nvfp4Shape(t *testing.T) *op.Model {
	t.Helper()
	return recordShape(t, []byte(`{"model_type": "qwen3_moe", "num_hidden_layers": 1, "hidden_size": 2048, "vocab_size": 1024,
		"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128, "intermediate_size": 6144, "moe_intermediate_size": 768,
		"num_experts": 128, "num_experts_per_tok": 8, "quantization_config": {"quant_algo": "NVFP4"}}`), op.Unquantized)
}

func TestNVFP4ExpertsKeepTheirSize(t *testing.T) {
	for gpu := range gpus {
		m := firstMoE(t, mustLower(t, nvfp4Shape(t), serverConfig(op.BF16, op.BF16), gpu))
		if bits := 8 * float64(m.up.bytes()+m.down.bytes()) / (3 * 2048 * 768); bits != 4.5 {
			t.Errorf("%s holds a weight in %g bits, and the checkpoint in 4.5", gpu, bits)
		}
	}
}

func TestNVFP4KernelsCompile(t *testing.T) {
	checkE2M1KernelsCompile(t, nvfp4Shape(t), func(dtype op.DType) op.Config { return serverConfig(dtype, dtype) })
}

// The op table checks weight-only FP8 on a GPU, so it is enough that the pack kernel gets the same bytes.
func TestWithoutFP8InstructionsARowsScaleCoversEachOfItsGroups(t *testing.T) {
	loaded := func(q op.Quantization) []byte {
		part := op.Part{Matrix: &op.Tensor{Rows: 3, Cols: 328}}
		part.Stored = q.Describe(part.Matrix)
		part.Stored.Codes.Random.Deviation = 50
		part.Stored.Codes.Source = part.Stored.Codes.Numbers()
		part.Stored.Scales.Source = op.SourceFunc(func(dst []byte, _ int) error {
			for row, scales := range slices.Collect(slices.Chunk(dst, part.Stored.Scales.RowBytes())) {
				op.F32.Encode(scales, slices.Repeat([]float32{0.01 * float32(row+1)}, part.Stored.Scales.Cols))
			}
			return nil
		})
		p := newPlan(serverConfig(op.BF16, op.BF16), gpus["sm_80"], 0)
		m := p.matrix(&op.Weight{Parts: []op.Part{part}, Quantization: q}, false)
		all := make([]byte, part.Matrix.Rows*p.loads[0].tensor.RowBytes())
		if err := p.loads[0].tensor.Source.ReadRows(all, 0); err != nil {
			t.Fatal(err)
		}
		return fmt.Append(all, m.Quantization)
	}
	if !bytes.Equal(loaded(op.Quantization{Format: op.FormatFP8}), loaded(op.Quantization{Format: op.FormatFP8Groups, GroupSize: 128})) {
		t.Error("FP8 with a scale for each row loads differently from the same weights in groups")
	}
}

func TestExponentsTooLargeForTheKernelsAreRefused(t *testing.T) {
	for exponent, says := range map[byte]string{0: "", 160: "", 161: "a scale of 2^34 is too large", 255: "too large"} {
		scales := &op.Tensor{DType: op.E8M0, Rows: 1, Cols: 3, Source: op.SourceFunc(func(dst []byte, _ int) error {
			copy(dst, []byte{127, exponent, 127})
			return nil
		})}
		err := boundedExponents(scales).Source.ReadRows(make([]byte, 3), 0)
		if (err == nil) != (says == "") || !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("the scale byte %d gives %v, want %q", exponent, err, says)
		}
	}
}
