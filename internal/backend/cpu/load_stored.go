package cpu

import (
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// loadable dequantizes the weights that the kernels cannot hold exactly: when the activations are float32,
// integer codes whose scales are float32.
func (m *machine) loadable(w *op.Weight) *op.Weight {
	wide := slices.ContainsFunc(w.Parts, func(p op.Part) bool { return p.Stored != nil && p.Stored.Scales.DType == op.F32 })
	if w.Quantization.Format.Integer() && wide && m.config.DType == op.F32 {
		return w.Decoded(m.config.DType)
	}
	return w
}

// rescaled reports whether a part's scales may lie outside the range of float16, in which the kernels hold
// them. A power of two is then factored out of each row's scales, and kept in rowScales.
func (p *part) rescaled() bool {
	return p.stored != nil && p.stored.Zeros != nil && p.stored.Scales.DType != op.F16
}

// rescale divides a row's scales by the power of two that brings the largest to the top of float16's range,
// and returns that power.
func rescale(scales []float32) float32 {
	_, exponent := math.Frexp(float64(max(slices.Max(scales), -slices.Min(scales), 0x1p-100)))
	unit := float32(math.Ldexp(1, exponent-15))
	for i := range scales {
		scales[i] /= unit
	}
	return unit
}

// packStoredCodes is packRows for a part that the checkpoint stores as integer or table codes.
func (k *packer) packStoredCodes(first int) error {
	w, stored := k.weight, k.part.stored
	rows := min(rowsPerPack, k.part.source.Rows-first)
	if rows <= 0 {
		return nil // the scales of the rows that fill up a panel stay 0
	}
	if err := stored.Read(&k.storedRows, first, rows); err != nil {
		return err
	}
	if stored.TensorScales != nil {
		op.F32.Decode(k.part.rowScales[first:][:rows], k.storedRows.TensorScales)
	}
	groupBytes, lines, lineCells := w.PanelBytes(w.group, w.group), w.group/len(w.Shifts), w.LineBytes()/4
	spread := w.spread
	k.raw = resized(k.raw, 4*w.depth/len(w.Shifts))
	k.rows = resized(k.rows, stored.Scales.Cols)
	for row := range rows {
		stored.Scales.DType.Decode(k.rows, k.storedRows.Scales[row*stored.Scales.RowBytes():])
		if k.part.rescaled() {
			k.part.rowScales[first+row] = rescale(k.rows)
		}
		clear(k.raw[copy(k.raw, k.storedRows.Codes[row*stored.Codes.Cols:][:stored.Codes.Cols]):])
		panel, output, words := w.panel(k.part, first/w.Width), first%w.Width+row, kernel.View[uint32](k.raw)
		for col := 0; col < w.depth; col += w.group {
			cells := kernel.View[uint32](panel)[output:]
			for line, word := range words[:lines] {
				cells[line*lineCells] = spread[0][byte(word)] | spread[1][byte(word>>8)] | spread[2][byte(word>>16)] | spread[3][word>>24]
			}
			if group := col / w.quantization.GroupSize; w.Table != nil {
				w.TableScales(panel[:groupBytes])[output] = k.storedRows.Scales[row*stored.Scales.Cols+group]
			} else {
				scales, zeros := w.GroupScales(panel[:groupBytes])
				scales[output] = float16.Fromfloat32(k.rows[group])
				zeros[output] = k.storedRows.Zeros[row*stored.Zeros.Cols+group]
			}
			panel, words = panel[groupBytes:], words[lines:]
		}
	}
	return nil
}

// spreadFor returns, for each byte of a word of stored codes, where its bits go in a kernel's cell.
func spreadFor(shifts []uint32) *[4][256]uint32 {
	spread, bits := new([4][256]uint32), 32/len(shifts)
	for i, shift := range shifts {
		for value := range uint32(256) {
			spread[i*bits/8][value] |= value >> (i * bits % 8) & (1<<bits - 1) << shift
		}
	}
	return spread
}
