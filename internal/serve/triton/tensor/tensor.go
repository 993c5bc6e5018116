// Package tensor is the tensors of KServe v2, with their binary and JSON encodings.
package tensor

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/x448/float16"
)

// Type is an element type, under its name on the wire.
type Type string

// The types that the models use, whose elements in Go are bool, int32, int64, uint64, Float16, float32 and string.
const (
	Bool   Type = "BOOL"
	Int32  Type = "INT32"
	Int64  Type = "INT64"
	Uint64 Type = "UINT64"
	FP16   Type = "FP16"
	FP32   Type = "FP32"
	Bytes  Type = "BYTES"
)

// Element is the Go form of a Type.
type Element interface {
	bool | int32 | int64 | uint64 | float16.Float16 | float32 | string
}

// TypeOf returns the Type of an Element.
func TypeOf[T Element]() Type {
	return map[reflect.Kind]Type{
		reflect.Bool: Bool, reflect.Int32: Int32, reflect.Int64: Int64, reflect.Uint64: Uint64, reflect.Float32: FP32, reflect.String: Bytes,
		reflect.Uint16: FP16,
	}[reflect.TypeFor[T]().Kind()]
}

// Tensor is an array in row-major order.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int64
	// Values is a slice of the Type's Element, or Rows.
	Values any
}

// Count returns the number of elements in a shape that a client gave.
func Count(shape []int64) (int, error) {
	product := int64(1)
	for _, dim := range shape {
		if dim < 0 {
			return 0, fmt.Errorf("has the shape %v, with a negative dimension", shape)
		}
		if dim > math.MaxInt32/product {
			return 0, fmt.Errorf("has the shape %v, which holds too many elements", shape)
		}
		product *= max(dim, 1)
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return int(product), nil
}

// Len is the number of values.
func (t Tensor) Len() int {
	if rows, ok := t.Values.(Rows); ok {
		return len(rows) * int(t.Shape[len(t.Shape)-1])
	}
	return reflect.ValueOf(t.Values).Len()
}

// At returns a value by its index in row-major order.
func (t Tensor) At(i int) any { return reflect.ValueOf(t.Values).Index(i).Interface() }

// Row returns a view of one index of the first dimension.
func (t Tensor) Row(i int) Tensor {
	width := t.Len() / int(t.Shape[0])
	t.Shape, t.Values = t.Shape[1:], reflect.ValueOf(t.Values).Slice(i*width, (i+1)*width).Interface()
	return t
}

// Vector returns a tensor of one dimension, with no name or Type yet.
func Vector[T Element](values ...T) Tensor {
	return Tensor{Shape: []int64{int64(len(values))}, Values: values}
}

// Matrix is Vector for rows of equal length.
func Matrix[T Element](rows ...[]T) Tensor {
	t := Tensor{Shape: []int64{int64(len(rows)), 0}, Values: slices.Concat(rows...)}
	if len(rows) > 0 {
		t.Shape[1] = int64(len(rows[0]))
	}
	return t
}

// Stack joins one or more numeric tensors of one rank along a new first dimension. Where their
// shapes differ it pads them with -1.
func Stack(parts ...Tensor) Tensor {
	if _, ok := parts[0].Values.(Rows); ok {
		return stackRows(parts)
	}
	return stack(parts, -1)
}

func stack(parts []Tensor, padding any) Tensor {
	shape := append([]int64{int64(len(parts))}, parts[0].Shape...)
	if len(parts) == 1 {
		return Tensor{Shape: shape, Values: parts[0].Values}
	}
	size := len(parts)
	for d := range parts[0].Shape {
		for _, part := range parts {
			shape[d+1] = max(shape[d+1], part.Shape[d])
		}
		size *= int(shape[d+1])
	}
	values := reflect.MakeSlice(reflect.TypeOf(parts[0].Values), size, size)
	if size > 0 {
		values.Index(0).Set(reflect.ValueOf(padding).Convert(values.Type().Elem()))
	}
	for done := 1; done < size; done *= 2 { // since reflection is slow on single values
		reflect.Copy(values.Slice(done, size), values.Slice(0, done))
	}
	whole := Tensor{Shape: shape, Values: values.Interface()}
	for i, part := range parts {
		copyIntoCorner(whole.Row(i), part)
	}
	return whole
}

// copyIntoCorner copies a tensor to the start of each dimension of one that is at least as large.
func copyIntoCorner(into, from Tensor) {
	if len(from.Shape) == 1 {
		reflect.Copy(reflect.ValueOf(into.Values), reflect.ValueOf(from.Values))
		return
	}
	for i := range int(from.Shape[0]) {
		copyIntoCorner(into.Row(i), from.Row(i))
	}
}
