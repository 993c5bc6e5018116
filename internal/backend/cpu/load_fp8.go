package cpu

import (
	"bytes"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// fp8RowGroup is the kernels' group size for FP8 that has one scale for a row. Each group repeats that scale.
const fp8RowGroup = 128

// packFP8 packs the rows that read has put in k.raw, as codes with a scale for each group.
func (k *packer) packFP8(panel []byte, output, first int) error {
	w := k.weight
	perRow, err := k.readFP8Scales(first)
	if err != nil {
		return err
	}
	for col := 0; col < w.depth; col += w.group {
		packed := panel[w.PanelBytes(col, w.group):][:w.PanelBytes(w.group, w.group)]
		scales := w.FP8Scales(packed)[output:]
		for row := range rowsPerPack {
			codes := k.raw[row*w.depth+col:][:w.group]
			for input, code := range codes {
				packed[input*w.Width+output+row] = code
			}
			scales[row] = k.scales[row*perRow+min(col/w.group, perRow-1)] * kernel.FP8ScaleFactor
			if bytes.IndexByte(codes, 0x7f) >= 0 || bytes.IndexByte(codes, 0xff) >= 0 {
				scales[row] = float32(math.NaN()) // the kernels would take a NaN code for a number
			}
		}
	}
	return nil
}

// readFP8Scales fills k.scales, and returns how many a row has. It quantizes k.raw unless that has codes already.
func (k *packer) readFP8Scales(first int) (perRow int, err error) {
	stored := k.part.stored
	if stored == nil {
		k.widen()
		k.scales = k.scales[:0]
		for row := range slices.Chunk(k.rows, k.weight.depth) {
			scale := op.FP8Scale(row)
			for i := range row {
				row[i] /= scale
			}
			k.scales = append(k.scales, scale)
		}
		k.raw = resized(k.raw, len(k.rows))
		k.Narrow[op.FP8](k.raw, k.rows)
		return 1, nil
	}
	t := stored.Scales
	k.scales = resized(k.scales, rowsPerPack*t.Cols)
	clear(k.scales)
	if rows := min(rowsPerPack, t.Rows-first); rows > 0 {
		k.storedRows.Scales = resized(k.storedRows.Scales, rows*t.RowBytes())
		err = t.Source.ReadRows(k.storedRows.Scales, first)
		t.DType.Decode(k.scales[:rows*t.Cols], k.storedRows.Scales)
	}
	return t.Cols, err
}

// numbersOf returns the tensor to read a part from. Stored FP8 codes are read like any floating-point tensor.
func numbersOf(part op.Part) *op.Tensor {
	if part.Stored != nil && part.Stored.Codes.DType == op.FP8 {
		return part.Stored.Codes
	}
	return part.Matrix
}
