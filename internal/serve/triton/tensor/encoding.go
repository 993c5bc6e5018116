package tensor

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/x448/float16"
)

// decoders has each Type's binary and JSON decoder. Their errors continue a sentence that starts with the tensor's
// name.
var decoders = map[Type]struct {
	binary func(data []byte, count int) (any, error)
	json   func(text []byte) (any, error)
}{
	Bool:   {fixedWidth[bool], flatten[bool]},
	Int32:  {fixedWidth[int32], flatten[int32]},
	Int64:  {fixedWidth[int64], flatten[int64]},
	Uint64: {fixedWidth[uint64], flatten[uint64]},
	FP16:   {halves, flattenHalves},
	FP32:   {fixedWidth[float32], flatten[float32]},
	Bytes:  {lengthPrefixed, flatten[string]},
}

// DecodeBinary sets Values from exactly the bytes that Type and Shape call for.
func (t *Tensor) DecodeBinary(data []byte) error {
	decoder, known := decoders[t.Type]
	if !known {
		return t.unknownType()
	}
	count, err := Count(t.Shape)
	if err == nil {
		t.Values, err = decoder.binary(data, count)
	}
	return err
}

// DecodeJSON sets Values from a scalar or from arrays, nested or flat. It does not look at Shape.
func (t *Tensor) DecodeJSON(text []byte) (err error) {
	decoder, known := decoders[t.Type]
	if !known {
		return t.unknownType()
	}
	t.Values, err = decoder.json(text)
	return err
}

func (t *Tensor) unknownType() error {
	return fmt.Errorf("has the datatype %.16q, which no input has", t.Type)
}

// WriteBinary writes the values in little-endian order, and each string after its length.
func (t Tensor) WriteBinary(w io.Writer) (err error) {
	switch values := t.Values.(type) {
	case Rows:
		return values.writeBinary(w)
	case []string:
		var data []byte
		for _, text := range values {
			data = append(binary.LittleEndian.AppendUint32(data, uint32(len(text))), text...)
		}
		_, err = w.Write(data)
		return err
	}
	return binary.Write(w, binary.LittleEndian, t.Values)
}

// BinarySize is how many bytes WriteBinary writes.
func (t Tensor) BinarySize() (size int) {
	switch values := t.Values.(type) {
	case Rows:
		return 4 * t.Len()
	case []string:
		for _, text := range values {
			size += 4 + len(text)
		}
		return size
	}
	return binary.Size(t.Values)
}

// AppendBinary appends what WriteBinary writes.
func (t Tensor) AppendBinary(data []byte) ([]byte, error) {
	buffer := bytes.NewBuffer(slices.Grow(data, t.BinarySize()))
	err := t.WriteBinary(buffer)
	return buffer.Bytes(), err
}

func fixedWidth[T Element](data []byte, count int) (any, error) {
	if want := count * binary.Size(*new(T)); len(data) != want {
		return nil, fmt.Errorf("has %d bytes, and its shape and datatype call for %d", len(data), want)
	}
	values := make([]T, count)
	_, err := binary.Decode(data, binary.LittleEndian, values)
	return values, err
}

// halves goes by way of uint16, since package binary is slow on any named type.
func halves(data []byte, count int) (any, error) {
	if len(data) != 2*count {
		return fixedWidth[float16.Float16](data, count) // for its error
	}
	values := make([]float16.Float16, count)
	for i := range values {
		values[i] = float16.Frombits(binary.LittleEndian.Uint16(data[2*i:]))
	}
	return values, nil
}

func flattenHalves(text []byte) (any, error) {
	wide, err := flatten[float32](text)
	if err != nil {
		return nil, err
	}
	values := []float16.Float16{}
	for _, x := range wide.([]float32) {
		values = append(values, float16.Fromfloat32(x))
	}
	return values, nil
}

func lengthPrefixed(data []byte, count int) (any, error) {
	const prefix = 4
	values := make([]string, 0, min(count, len(data)/prefix))
	for range count {
		if len(data) < prefix || int(binary.LittleEndian.Uint32(data)) > len(data)-prefix {
			return nil, fmt.Errorf("has too few bytes for string %d of %d", len(values)+1, count)
		}
		end := prefix + int(binary.LittleEndian.Uint32(data))
		values, data = append(values, string(data[prefix:end])), data[end:]
	}
	if len(data) > 0 {
		return nil, fmt.Errorf("has %d bytes after its %d strings", len(data), count)
	}
	return values, nil
}

func flatten[T Element](text []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	values := []T{}
	for {
		token, err := decoder.Token()
		switch {
		case errors.Is(err, io.EOF):
			return values, nil
		case err != nil:
			return nil, fmt.Errorf("is not JSON: %w", err)
		case token == json.Delim('[') || token == json.Delim(']'):
			continue
		}
		value, fits := token.(T)
		if number, isNumber := token.(json.Number); isNumber {
			fits = json.Unmarshal([]byte(number), &value) == nil
		}
		if !fits {
			return nil, fmt.Errorf("holds %.40q, which is not a valid %T", fmt.Sprint(token), value)
		}
		values = append(values, value)
	}
}
