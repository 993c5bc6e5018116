package cuda

import (
	"fmt"
	"path/filepath"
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
