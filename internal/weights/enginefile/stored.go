package enginefile

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// A checkpoint that was quantized already may mix formats: each matrix keeps its own, which the index lists
// under the name of its first part.

type matrixFormat struct {
	Quantization string `json:"quantization"`
	GroupSize    int    `json:"group_size"`
}

func formatKey(w *op.Weight) string { return w.Parts[0].Matrix.Name }
func orderName(w *op.Weight) string { return formatKey(w) + ".order" }

// describe returns the tensors that hold a part of a weight.
func describe(q op.Quantization, matrix *op.Tensor, order op.Order) *op.Stored {
	ordered := *matrix
	ordered.Cols = order.Cols(matrix.Cols)
	stored := q.Describe(&ordered)
	stored.Order = order
	return stored
}

// addStored copies a weight's codes as they are.
func (w *Writer) addStored(weight *op.Weight) {
	q, order := weight.Quantization, weight.Order()
	w.formats[formatKey(weight)] = matrixFormat{q.Format.String(), q.GroupSize}
	for _, part := range weight.Parts {
		to := describe(q, part.Matrix, order).Tensors()
		for i, from := range part.Stored.Tensors() {
			to[i].DType = from.DType
			w.add(from, op.Quantization{}, to[i])
		}
	}
	if order != nil {
		t := &op.Tensor{Name: orderName(weight), DType: op.Int32, Rows: 1, Cols: len(order)}
		t.Source = op.SourceFunc(func(dst []byte, _ int) error {
			_, err := binary.Encode(dst, binary.LittleEndian, []int32(order))
			return err
		})
		w.add(t, op.Quantization{}, t)
	}
}

// quantizationOf returns the format that the index gives a weight of a quantized checkpoint.
func (r *Rank) quantizationOf(w *op.Weight) (op.Quantization, error) {
	listed, ok := r.Formats[formatKey(w)]
	if !ok {
		return op.Quantization{}, nil
	}
	for _, format := range op.Formats {
		if q := (op.Quantization{Format: format, GroupSize: listed.GroupSize}); format.Name == listed.Quantization && q.Valid() {
			return q, nil
		}
	}
	return op.Quantization{}, fmt.Errorf("%s: %q in groups of %d is not supported", r.name, listed.Quantization, listed.GroupSize)
}

// bindCodes gives a weight's parts their codes.
func (r *Rank) bindCodes(w *op.Weight) error {
	order, err := r.readOrder(w)
	for i := 0; i < len(w.Parts) && err == nil; i++ {
		s := describe(w.Quantization, w.Parts[i].Matrix, order)
		err = cmp.Or(r.bind(s.Codes, s.Codes.DType), r.bind(s.Scales, w.Quantization.Format.ScaleTypes()...))
		for _, t := range []*op.Tensor{s.Zeros, s.TensorScales} {
			if t != nil && err == nil {
				err = r.bind(t, t.DType)
			}
		}
		w.Parts[i].Stored = s
	}
	return err
}

func (r *Rank) readOrder(w *op.Weight) (op.Order, error) {
	e, ok := r.Tensors[orderName(w)]
	if !ok {
		return nil, nil
	}
	wrong := fmt.Errorf("%s: tensor %s is not an order of %d inputs", r.name, orderName(w), w.Cols())
	if !w.Quantization.Format.Grouped() || e.Cols < w.Cols() || int64(e.Cols) > r.data.Size() {
		return nil, wrong
	}
	t := &op.Tensor{Name: orderName(w), Rows: 1, Cols: e.Cols}
	if err := r.bind(t, op.Int32); err != nil {
		return nil, err
	}
	raw, order := make([]byte, t.RowBytes()), make(op.Order, t.Cols)
	if err := t.Source.ReadRows(raw, 0); err != nil {
		return nil, err
	}
	if _, err := binary.Decode(raw, binary.LittleEndian, []int32(order)); err != nil || !order.Covers(w.Cols()) {
		return nil, wrong
	}
	return order, nil
}
