package view

import (
	"runtime"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

func TestViewsReadAnyRunOfRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count, groups := rapid.IntRange(1, 4).Draw(t, "count"), rapid.IntRange(1, 4).Draw(t, "groups")
		rows, cols := 3*count*groups, rapid.OneOf(rapid.IntRange(1, 9), rapid.Just(maxSkippedBytes/4)).Draw(t, "cols")
		stored := &op.Tensor{DType: rapid.SampledFrom([]op.DType{op.F32, op.F16}).Draw(t, "dtype"), Rows: rows, Cols: cols}
		at := func(row, col int) float32 { return float32((row*cols + col) % 2039) } // exact in float16
		stored.Source = op.SourceFunc(func(dst []byte, first int) error {
			for i := range len(dst) / stored.DType.Size() {
				stored.DType.Encode(dst[i*stored.DType.Size():], []float32{at(first, i)})
			}
			return nil
		})

		check := func(view *op.Tensor, want func(row, col int) float32) {
			first := rapid.IntRange(0, view.Rows-1).Draw(t, "first")
			got := make([]float32, rapid.IntRange(0, view.Rows-first).Draw(t, "rows")*view.Cols)
			raw := make([]byte, len(got)*view.DType.Size())
			if err := view.Source.ReadRows(raw, first); err != nil {
				t.Fatal(err)
			}
			view.DType.Decode(got, raw)
			for i, x := range got {
				if row, col := first+i/view.Cols, i%view.Cols; x != want(row, col) {
					t.Fatalf("[%d, %d] is %v, want %v", row, col, x, want(row, col))
				}
			}
		}
		check(SliceRows(stored, count, 2*count), func(row, col int) float32 { return at(count+row, col) })
		check(StrideRows(stored, count, count, 3*count), func(row, col int) float32 {
			return at(count+row+row/count*2*count, col)
		})
		check(Affine(stored, 2, 0.25), func(row, col int) float32 { return 2*at(row, col) + 0.25 })
		check(Transpose(stored), func(row, col int) float32 { return at(col, row) })
	})
}

func TestInterleavedRowsTakeOneRead(t *testing.T) {
	reads := 0
	stored := &op.Tensor{DType: op.Byte, Rows: 200, Cols: 1440, Source: op.SourceFunc(func([]byte, int) error {
		reads++
		return nil
	})}
	if err := StrideRows(stored, 1, 1, 2).Source.ReadRows(make([]byte, 100*1440), 0); err != nil || reads != 1 {
		t.Errorf("%d reads, and the error %v", reads, err)
	}
}

func TestTransposeLetsGoOfItsCopy(t *testing.T) {
	reads := 0
	stored := &op.Tensor{DType: op.F32, Rows: 8, Cols: 8, Source: op.SourceFunc(func([]byte, int) error {
		reads++
		return nil
	})}
	view := Transpose(stored)
	for range 2 {
		if err := view.Source.ReadRows(make([]byte, view.RowBytes()), 0); err != nil {
			t.Fatal(err)
		}
		runtime.GC()
	}
	if reads != 2 {
		t.Errorf("read the tensor %d times, want once before the collection and once after", reads)
	}
}
