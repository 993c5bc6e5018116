package op_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// layout describes a small format by its fields, apart from the code under test.
type layout struct {
	dtype              op.DType
	mantissaBits, bias int
	largestCode        int // of a finite number
}

var layouts = []layout{{op.F16, 10, 15, 0x7bff}, {op.BF16, 7, 127, 0x7f7f}, {op.FP8, 3, 7, 0x7e}}

func (l layout) value(code int) float32 {
	exponent, mantissa := code>>l.mantissaBits, code%(1<<l.mantissaBits)
	if exponent > 0 {
		mantissa += 1 << l.mantissaBits
	}
	return float32(math.Ldexp(float64(mantissa), max(exponent, 1)-l.bias-l.mantissaBits))
}

func TestEveryCodeRoundTrips(t *testing.T) {
	for _, l := range layouts {
		size := l.dtype.Size()
		for code := range l.largestCode + 1 {
			for sign, want := range []float32{l.value(code), -l.value(code)} {
				bytes := binary.LittleEndian.AppendUint16(nil, uint16(sign<<(8*size-1)|code))[:size]
				decoded, encoded := make([]float32, 1), make([]byte, size)
				l.dtype.Decode(decoded, bytes)
				l.dtype.Encode(encoded, []float32{want})
				if math.Float32bits(decoded[0]) != math.Float32bits(want) || !slices.Equal(encoded, bytes) {
					t.Fatalf("%v: %x decodes to %g, and %g encodes to %x", l.dtype, bytes, decoded[0], want, encoded)
				}
			}
		}
	}
}

func TestRoundingAtEveryBoundary(t *testing.T) {
	for _, l := range layouts {
		for code := range l.largestCode {
			low, high := l.value(code), l.value(code+1)
			middle := low + (high-low)/2
			for x, want := range map[float32]float32{
				math.Nextafter32(middle, low):  low,
				middle:                         l.value(code + code%2),
				math.Nextafter32(middle, high): high,
			} {
				if got, negated := l.dtype.Round(x), l.dtype.Round(-x); got != want || negated != -want {
					t.Fatalf("%v rounds ±%g to %g and %g, want ±%g", l.dtype, x, got, negated, want)
				}
			}
		}
	}
}

func TestOverflow(t *testing.T) {
	inf := float32(math.Inf(1))
	for _, c := range []struct {
		dtype   op.DType
		x, want float32
	}{
		{op.F16, 65519, 65504},
		{op.F16, 65520, inf},
		{op.BF16, math.MaxFloat32, inf},
		{op.BF16, -inf, -inf},
		{op.FP8, 480, op.MaxFP8},
		{op.FP8, -inf, -op.MaxFP8},
	} {
		if got := c.dtype.Round(c.x); got != c.want {
			t.Errorf("%v rounds %g to %g, want %g", c.dtype, c.x, got, c.want)
		}
	}
}

func TestNaNStaysNaN(t *testing.T) {
	for _, dtype := range []op.DType{op.F32, op.F16, op.BF16, op.FP8} {
		// The payloads that would round to infinity, or carry into the sign.
		for _, bits := range []uint32{0x7fc00000, 0x7f800001, 0x7fffffff, 0xffffffff} {
			if got := dtype.Round(math.Float32frombits(bits)); !math.IsNaN(float64(got)) {
				t.Errorf("%v rounds the NaN %#x to %g", dtype, bits, got)
			}
		}
	}
}

func TestElementsAreLittleEndianAndPacked(t *testing.T) {
	numbers := []float32{1, -2.5}
	for dtype, want := range map[op.DType][]byte{
		op.F32:  {0, 0, 0x80, 0x3f, 0, 0, 0x20, 0xc0},
		op.F16:  {0, 0x3c, 0, 0xc1},
		op.BF16: {0x80, 0x3f, 0x20, 0xc0},
		op.FP8:  {0x38, 0xc2},
	} {
		encoded, decoded := make([]byte, 2*dtype.Size()), make([]float32, 2)
		dtype.Encode(encoded, numbers)
		dtype.Decode(decoded, want)
		if !slices.Equal(encoded, want) || !slices.Equal(decoded, numbers) {
			t.Errorf("%v encodes %v as %x, and decodes %x as %v", dtype, numbers, encoded, want, decoded)
		}
	}
}
