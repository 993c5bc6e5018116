package cuda

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// HeldAs returns the form that a weight has on a GPU. One whose inputs no gather has put in its
// order is decoded to 16 bits.
func HeldAs(w *op.Weight) op.Quantization {
	if w.Order() != nil {
		return op.Quantization{}
	}
	return w.Quantization
}

// loadPart notes how to load a part's matrix. A stored one travels as one tensor of bytes, whose chunks are read
// straight into pinned memory, in the order that StoredRow of kernels/pack.cu expects.
func (p *plan) loadPart(part op.Part, m *matrix, at placement) {
	if part.Stored == nil {
		p.loadMatrix(part.Matrix, m, at)
		return
	}
	stored := *part.Stored
	switch {
	case m.Format.Scale == op.E8M0:
		stored.Scales = boundedExponents(stored.Scales)
	case m.Format.Integer():
		stored.Scales = scalesIn(op.F16, stored.Scales, 1)
	case m.hasBlockScales():
		stored.Scales = scalesIn(op.F32, stored.Scales, 1)
	case m.Format.GroupedFP8():
		if stored.Scales.Cols == 1 {
			stored.Scales = forEachGroup(stored.Scales, ceilDiv(m.cols, m.GroupSize))
		}
		stored.Scales = scalesIn(op.F16, stored.Scales, fp8ScaleFactor)
		stored.Zeros = &op.Tensor{DType: op.Byte, Cols: stored.Scales.Cols, Source: op.SourceFunc(func(dst []byte, _ int) error {
			clear(dst)
			return nil
		})}
	}
	fields := slices.DeleteFunc([]*op.Tensor{stored.TensorScales, stored.Scales, stored.Zeros, stored.Codes}, func(t *op.Tensor) bool { return t == nil })
	joined := &op.Tensor{Name: part.Matrix.Name, DType: op.Byte, Rows: part.Matrix.Rows}
	for _, t := range fields {
		joined.Cols += t.RowBytes()
	}
	joined.Source = op.SourceFunc(func(dst []byte, first int) error {
		count := len(dst) / joined.Cols
		for _, t := range fields {
			if err := t.Source.ReadRows(dst[:count*t.RowBytes()], first); err != nil {
				return err
			}
			dst = dst[count*t.RowBytes():]
		}
		return nil
	})
	p.loadMatrix(joined, m, at)
	p.loads[len(p.loads)-1].params.cols = int32(part.Matrix.Cols)
}

// forEachGroup repeats each row's one scale.
func forEachGroup(scales *op.Tensor, groups int) *op.Tensor {
	repeated, size := *scales, scales.DType.Size()
	repeated.Cols, repeated.Source = groups, op.SourceFunc(func(dst []byte, first int) error {
		own := make([]byte, len(dst)/groups)
		err := scales.Source.ReadRows(own, first)
		for i := range len(dst) / size {
			copy(dst[i*size:], own[i/groups*size:][:size])
		}
		return err
	})
	return &repeated
}

// maxE8M0 is the scale 2^33, the largest that still fits a bfloat16's exponent with E2M1_SCALE_BIAS of
// kernels/weights.cuh added.
const maxE8M0 = 160

// boundedExponents returns E8M0 scales that fail to read if one is larger than the kernels take.
func boundedExponents(scales *op.Tensor) *op.Tensor {
	bounded := *scales
	bounded.Source = op.SourceFunc(func(dst []byte, first int) error {
		if err := scales.Source.ReadRows(dst, first); err != nil {
			return err
		}
		if largest := slices.Max(dst); largest > maxE8M0 {
			return fmt.Errorf("a scale of 2^%d is too large for a GPU, which takes up to 2^%d", int(largest)-127, maxE8M0-127)
		}
		return nil
	})
	return &bounded
}

// fp8ScaleFactor makes up for reading an FP8 code's bits as a float16's. It also lifts the usual scales
// out of that format's subnormal range.
const fp8ScaleFactor = 256

// scalesIn returns scales times factor, in another type.
func scalesIn(dtype op.DType, scales *op.Tensor, factor float32) *op.Tensor {
	if scales.DType == dtype && factor == 1 {
		return scales
	}
	narrow := *scales
	narrow.DType, narrow.Source = dtype, op.SourceFunc(func(dst []byte, first int) error {
		numbers := make([]float32, len(dst)/dtype.Size())
		raw := make([]byte, len(numbers)*scales.DType.Size())
		if err := scales.Source.ReadRows(raw, first); err != nil {
			return err
		}
		scales.DType.Decode(numbers, raw)
		for i, scale := range numbers {
			if numbers[i] *= factor; math.IsInf(float64(dtype.Round(numbers[i])), 0) {
				return fmt.Errorf("a scale of %v is too large for a GPU, which takes them in %v", scale, dtype)
			}
		}
		dtype.Encode(dst, numbers)
		return nil
	})
	return &narrow
}
