package op_test

import (
	"math"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// The expected values are the tables of the OCP Microscaling Formats specification, version 1.0.
func TestMXFP4DecodesAsSpecified(t *testing.T) {
	q := op.Quantization{Format: op.FormatMXFP4, GroupSize: 32}
	scaleBytes, scales := []byte{127, 130, 1, 0, 252}, []float32{1, 8, 0x1p-126, 0x1p-127, 0x1p125}
	values := []float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}
	codes := slices.Repeat([]byte{0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe}, 2*len(scales))

	part := op.Part{Matrix: &op.Tensor{Rows: 1, Cols: 32 * len(scales)}}
	part.Stored = q.Describe(part.Matrix)
	for tensor, data := range map[*op.Tensor][]byte{part.Stored.Codes: codes, part.Stored.Scales: scaleBytes} {
		if tensor.RowBytes() != len(data) {
			t.Fatalf("%s has rows of %d bytes, want %d", tensor.Name, tensor.RowBytes(), len(data))
		}
		tensor.Source = op.SourceFunc(func(dst []byte, _ int) error {
			copy(dst, data)
			return nil
		})
	}
	raw, got := make([]byte, 4*part.Matrix.Cols), make([]float32, part.Matrix.Cols)
	if err := part.Decoded(q, op.F32).Matrix.Source.ReadRows(raw, 0); err != nil {
		t.Fatal(err)
	}
	op.F32.Decode(got, raw)
	for col, x := range got {
		if want := values[col%16] * scales[col/32]; x != want {
			t.Errorf("column %d is %g, want %g", col, x, want)
		}
	}
	if op.E8M0.Decode(got[:1], []byte{255}); !math.IsNaN(float64(got[0])) {
		t.Errorf("the scale 255 is %g, want NaN", got[0])
	}
}

// Engine files hold these names.
func TestFormatsKeepTheirNamesAndGroupSizes(t *testing.T) {
	want := map[string][]int{
		"fp8": {0}, "int8": {32, 64, 128}, "int4": {32, 64, 128}, "fp8-groups": {32, 64, 128}, "fp8-blocks": {32, 64, 128}, "mxfp4": {32},
		"nvfp4": {16},
	}
	if len(op.Formats) != len(want) {
		t.Errorf("the formats are %v", op.Formats)
	}
	for _, format := range op.Formats {
		var sizes []int
		for size := -1; size <= 256; size++ {
			if (op.Quantization{Format: format, GroupSize: size}).Valid() {
				sizes = append(sizes, size)
			}
		}
		if !slices.Equal(sizes, want[format.String()]) {
			t.Errorf("%v takes the group sizes %v, want %v", format, sizes, want[format.String()])
		}
	}
}
