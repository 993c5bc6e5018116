package tensor

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Rows holds the Values of an FP32 output as one slice per row of its last dimension. Logits are too large to copy
// into one slice, and a prompt's are repeated for each of its sequences.
type Rows [][]float32

// SharedMatrix is Matrix without a copy of the rows.
func SharedMatrix(rows [][]float32) Tensor {
	t := Tensor{Shape: []int64{int64(len(rows)), 0}, Values: Rows(rows)}
	if len(rows) > 0 {
		t.Shape[1] = int64(len(rows[0]))
	}
	return t
}

// stackRows stacks the parts as tensors of one dimension less, whose elements are rows.
func stackRows(parts []Tensor) Tensor {
	var width int64
	outer := make([]Tensor, len(parts))
	for i, part := range parts {
		last := len(part.Shape) - 1
		width, outer[i] = max(width, part.Shape[last]), Tensor{Shape: part.Shape[:last], Values: [][]float32(part.Values.(Rows))}
	}
	var padding []float32
	if len(parts) > 1 {
		padding = slices.Repeat([]float32{-1}, int(width))
	}
	whole := stack(outer, padding)
	return Tensor{Shape: append(whole.Shape, width), Values: Rows(whole.Values.([][]float32))}
}

func (r Rows) writeBinary(w io.Writer) (err error) {
	var data []byte
	for _, row := range r {
		if data, err = binary.Append(data[:0], binary.LittleEndian, row); err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// MarshalJSONTo writes one flat array.
func (r Rows) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	for _, row := range r {
		for _, x := range row {
			if wide := float64(x); math.IsNaN(wide) || math.IsInf(wide, 0) { // which the encoder would write as a string
				return fmt.Errorf("a logit is %v, which JSON cannot hold: ask for binary data", x)
			}
			if err := encoder.WriteToken(jsontext.Float32(x)); err != nil {
				return err
			}
		}
	}
	return encoder.WriteToken(jsontext.EndArray)
}
