package enginefile

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

func TestTheCommandForAnMXFP4PlanOfTensorRTDoesNotQuantizeAgain(t *testing.T) {
	_, err := ParseConfig([]byte(`{"version": "1.0.0", "build_config": {},
		"pretrained_config": {"dtype": "bfloat16", "quantization": {"quant_algo": "W4A16_MXFP4"}}}`))
	if err == nil || !strings.Contains(err.Error(), "aloft build") || strings.Contains(err.Error(), "--quantization") {
		t.Errorf("got %v", err)
	}
}

func TestMXFP4ShardsAreStoredAsCodesAndReopened(t *testing.T) {
	const rows, inputs = 64, 2880
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	numbers := func(w *op.Weight) []byte {
		matrix := w.Decoded(op.F32).Parts[0].Matrix
		raw := make([]byte, matrix.Rows*matrix.RowBytes())
		check(matrix.Source.ReadRows(raw, 0))
		return raw
	}
	programOf := func(w *op.Weight) *op.Model { return &op.Model{Main: op.Program{&op.Linear{Weight: w}}} }
	text, err := config.Parse([]byte(`{"quantization_config": {"quant_method": "mxfp4"}}`))
	check(err)
	q, reader := quant.Read(text, quant.Model{}), checkpoint.NewReader(&checkpoint.Checkpoint{}, op.BF16)

	for _, count := range []int{inputs, inputs / 8} {
		// Each call draws other codes, as the program that an engine is bound to has.
		lastShard := func() *op.Weight {
			part, _ := q.FindStack(reader, "experts.down_proj", 1, rows, inputs)
			part.Matrix = view.SliceCols(part.Matrix, inputs-count, count)
			part.Stored, part.Quantization = quant.SliceInputs(part.Stored, part.Quantization, inputs, inputs-count, count)
			return quant.Join(part)
		}
		written, bound := lastShard(), lastShard()
		file, err := os.Create(filepath.Join(t.TempDir(), RankFile(0)))
		check(err)
		t.Cleanup(func() { check(file.Close()) })
		writer := NewWriter(Header{Quantization: op.FormatMXFP4.Name}, programOf(written), op.BF16)
		_, err = writer.Write(t.Context(), file, func(int64) {})
		check(err)

		info, err := file.Stat()
		check(err)
		rank := &Rank{name: file.Name(), data: io.NewSectionReader(file, 0, info.Size())}
		_, err = rank.readIndex()
		check(err)
		check(rank.Bind(programOf(bound)))
		if bound.Quantization != written.Quantization || !bytes.Equal(numbers(bound), numbers(written)) {
			t.Errorf("%d inputs: the engine holds other weights, in %+v", count, bound.Quantization)
		}
		if bits := 8 * float64(writer.Bytes()) / float64(rows*count); bits > 5.5 {
			t.Errorf("%d inputs: a weight takes %.1f bits", count, bits)
		}
	}
}
