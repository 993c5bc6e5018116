package op

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/x448/float16"
)

// DType is the type of a number.
type DType uint8

// The formats of weights, activations and the KV cache.
const (
	F32 DType = iota + 1
	F16
	BF16
	// FP8 is E4M3 without infinities. Conversion to it saturates at ±MaxFP8.
	FP8
	// Byte holds the codes and zero points of a Stored matrix. Nothing computes in it.
	Byte
	// Int32 holds token IDs, positions and the IDs of experts, and in files packed codes and column orders.
	Int32
	// E8M0 is 2^(byte - 127), or NaN if the byte is 255. Only the scales of a Stored matrix have it, and
	// conversion to it keeps only the exponent.
	E8M0
)

// MaxFP8 is the largest FP8 number.
const MaxFP8 = 448

func (d DType) String() string {
	switch d {
	case F32:
		return "float32"
	case F16:
		return "float16"
	case BF16:
		return "bfloat16"
	case FP8:
		return "fp8"
	case Byte:
		return "uint8"
	case Int32:
		return "int32"
	case E8M0:
		return "e8m0"
	}
	return fmt.Sprintf("DType(%d)", uint8(d))
}

// Size is the number of bytes in one element.
func (d DType) Size() int {
	return [...]int{F32: 4, F16: 2, BF16: 2, FP8: 1, Byte: 1, Int32: 4, E8M0: 1}[d]
}

// Round returns the number of this format that is nearest to x, with ties to even.
func (d DType) Round(x float32) float32 { return d.fromBits(d.toBits(x)) }

// Decode fills dst from the little-endian elements of src.
func (d DType) Decode(dst []float32, src []byte) {
	for i := range dst {
		switch d.Size() {
		case 4:
			dst[i] = d.fromBits(binary.LittleEndian.Uint32(src[4*i:]))
		case 2:
			dst[i] = d.fromBits(uint32(binary.LittleEndian.Uint16(src[2*i:])))
		default:
			dst[i] = d.fromBits(uint32(src[i]))
		}
	}
}

// Encode rounds src and writes it to dst as little-endian elements.
func (d DType) Encode(dst []byte, src []float32) {
	for i, x := range src {
		switch bits := d.toBits(x); d.Size() {
		case 4:
			binary.LittleEndian.PutUint32(dst[4*i:], bits)
		case 2:
			binary.LittleEndian.PutUint16(dst[2*i:], uint16(bits))
		default:
			dst[i] = byte(bits)
		}
	}
}

func (d DType) toBits(x float32) uint32 {
	bits := math.Float32bits(x)
	switch d {
	case F16:
		return uint32(float16.Fromfloat32(x).Bits())
	case BF16:
		if math.IsNaN(float64(x)) {
			return bits>>16 | 0x40
		}
		return (bits + 0x7fff + bits>>16&1) >> 16
	case FP8:
		return bits>>24&0x80 | fp8Magnitude(math.Abs(float64(x)))
	case E8M0:
		return bits >> 23 & 0xff
	default:
		return bits
	}
}

func (d DType) fromBits(bits uint32) float32 {
	switch d {
	case F16:
		return float16.Frombits(uint16(bits)).Float32()
	case BF16:
		return math.Float32frombits(bits << 16)
	case FP8:
		if bits&0x7f == fp8NaN {
			return float32(math.NaN())
		}
		// With the exponent and mantissa copied into a float32, only the exponent bias needs correcting.
		return math.Float32frombits(bits&0x80<<24|bits&0x7f<<20) * 0x1p120
	case E8M0:
		if bits == 0xff {
			return float32(math.NaN())
		}
		return math.Float32frombits(max(bits<<23, 1<<22)) // 2^-127 is subnormal in float32
	default:
		return math.Float32frombits(bits)
	}
}

const fp8NaN = 0x7f

func fp8Magnitude(x float64) uint32 {
	if math.IsNaN(x) {
		return fp8NaN
	}
	x = min(x, MaxFP8)
	exponent := max(math.Ilogb(x), -6)
	eighths := math.RoundToEven(math.Ldexp(x, 3-exponent))
	return uint32(exponent+6)<<3 + uint32(eighths)
}
