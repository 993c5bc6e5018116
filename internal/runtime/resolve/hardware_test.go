package resolve

import (
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
)

func TestPrecisionByDevice(t *testing.T) {
	int4, fp8 := op.Quantization{Format: op.FormatInt4, GroupSize: 64}, op.Quantization{Format: op.FormatFP8}
	for _, c := range []struct {
		options       Options
		stored, dtype op.DType
		formats       model.Options
	}{
		{Options{Device: "cpu", Quantization: "int4"}, op.F32, op.F32, model.Options{Layers: int4, Output: int4}},
		{Options{Device: "cpu", Quantization: "fp8", DType: "float16"}, op.BF16, op.F16, model.Options{Layers: fp8}},
		{Options{Device: "cuda", Quantization: "int4"}, op.F32, op.BF16, model.Options{Layers: int4}},
		{Options{Device: "cuda"}, op.F16, op.F16, model.Options{}},
	} {
		d := kinds[c.options.Device]
		if dtype, formats := d.dtype(c.options, c.stored), d.weightFormats(c.options); dtype != c.dtype || formats != c.formats {
			t.Errorf("%+v: got %v and %+v", c.options, dtype, formats)
		}
	}
}
