package cpu

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// load reads and packs every tensor. Rows pass through small buffers, 8 at a time.
func (m *machine) load(ctx context.Context) error {
	for tensor, v := range m.vectors {
		raw := make([]byte, tensor.RowBytes())
		if err := tensor.Numbers().ReadRows(raw, 0); err != nil {
			return fmt.Errorf("reading %s: %w", tensor.Name, err)
		}
		tensor.DType.Decode(v.numbers, raw)
	}

	var done, total int64
	for _, w := range m.weightOrder {
		for _, p := range w.parts {
			total += sourceBytes(p.source)
		}
	}
	packers := make([]packer, m.pool.threads)
	for _, w := range m.weightOrder {
		for _, p := range w.parts {
			source := p.source.Numbers()
			m.pool.run(func(worker, from, to int) {
				k := &packers[worker]
				k.Vector, k.weight, k.part, k.source = m.Vector, w, p, source
				for row := from * w.Width; row < to*w.Width && k.err == nil; row += rowsPerPack {
					k.err = cmp.Or(ctx.Err(), k.packRows(row))
				}
			}, p.panels, atLeast(1))
			for i := range packers {
				if packers[i].err != nil {
					return packers[i].err
				}
			}
			if done += sourceBytes(p.source); m.config.Progress != nil {
				m.config.Progress(done, total)
			}
		}
	}
	return nil
}

func sourceBytes(t *op.Tensor) int64 { return int64(t.Rows) * int64(t.RowBytes()) }

// rowsPerPack is how many weight rows the packing kernels take at a time.
const rowsPerPack = 8

// packer is one thread's buffers for loading.
type packer struct {
	*kernel.Vector
	weight *weight
	part   *part
	source op.Source
	err    error

	raw              []byte
	rows, transposed []float32
	scales           []float32 // of FP8
	group            kernel.WeightGroup
	storedRows       op.StoredRows
}

// packRows packs rowsPerPack rows, starting at first.
func (k *packer) packRows(first int) error {
	if k.part.stored != nil && k.weight.Integer() {
		return k.packStoredCodes(first)
	}
	if err := k.read(first); err != nil {
		return fmt.Errorf("reading %s: %w", k.part.source.Name, err)
	}
	w := k.weight
	panel, output := w.panel(k.part, first/w.Width), first%w.Width
	if w.Integer() {
		k.widen()
		k.quantize(panel, output)
		return nil
	}
	if w.Weights == op.FP8 {
		return k.packFP8(panel, output, first)
	}
	if k.part.source.DType != w.Weights {
		k.widen()
		k.raw = resized(k.raw, len(k.rows)*w.Weights.Size())
		k.Narrow[w.Weights](k.raw, k.rows)
	}
	if w.Weights == op.F16 {
		transposeHalves(kernel.View[uint16](panel)[output:], w.Width, kernel.View[uint16](k.raw))
	} else {
		k.Transpose(panel[4*output:], w.LineBytes(), k.raw)
	}
	return nil
}

// read fills raw with rowsPerPack rows in the source's format. Missing rows and columns are zeros.
func (k *packer) read(first int) error {
	t := k.part.source
	stride, rows := k.weight.depth*t.DType.Size(), min(rowsPerPack, t.Rows-first)
	k.raw = resized(k.raw, rowsPerPack*stride)
	if rows == rowsPerPack && stride == t.RowBytes() {
		return k.source.ReadRows(k.raw, first)
	}
	clear(k.raw)
	for i := range rows {
		if err := k.source.ReadRows(k.raw[i*stride:][:t.RowBytes()], first+i); err != nil {
			return err
		}
	}
	return nil
}

func (k *packer) widen() {
	k.rows = resized(k.rows, rowsPerPack*k.weight.depth)
	k.Widen[k.part.source.DType](k.rows, kernel.Line, k.raw, kernel.Address(k.raw))
}

func (k *packer) quantize(panel []byte, output int) {
	w, g := k.weight, &k.group
	k.transposed = resized(k.transposed, len(k.rows))
	k.Transpose(kernel.View[byte](k.transposed), 4*rowsPerPack, kernel.View[byte](k.rows))

	g.Top, g.Clips = float32(int(1)<<w.quantization.Format.Bits()-1), w.clips
	groupBytes := w.PanelBytes(w.group, w.group)
	for weights := range slices.Chunk(k.transposed, rowsPerPack*w.quantization.GroupSize) {
		g.Weights = weights
		k.FitGroup(g)
		for g.Weights = range slices.Chunk(weights, rowsPerPack*w.group) {
			k.EncodeGroup(panel[4*output:], w.LineBytes(), g, w.Shifts)
			scales, zeros := w.GroupScales(panel[:groupBytes])
			for i := range rowsPerPack {
				scales[output+i], zeros[output+i] = float16.Fromfloat32(g.Scales[i]), uint8(g.Zeros[i])
			}
			panel = panel[groupBytes:]
		}
	}
}

// transposeHalves is kernel.Vector.Transpose for cells of 2 bytes.
func transposeHalves(dst []uint16, stride int, src []uint16) {
	cells := len(src) / rowsPerPack
	for cell := range cells {
		line := dst[cell*stride:][:rowsPerPack]
		for row := range line {
			line[row] = src[row*cells+cell]
		}
	}
}

func resized[T any](scratch []T, n int) []T { return slices.Grow(scratch[:0], n)[:n] }
