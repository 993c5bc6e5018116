package op

import "math/bits"

// Quantization says how a Weight is stored. The zero value keeps the tensor's own precision.
type Quantization struct {
	Format Format
	// GroupSize is the number of neighbouring inputs that share a scale, or 0 if the whole row does.
	// A row's last group may be shorter.
	GroupSize int
}

// Valid reports whether the format takes the group size.
func (q Quantization) Valid() bool {
	if !q.Format.Grouped() {
		return q.GroupSize == 0
	}
	return q.GroupSize >= q.Format.MinGroupSize && q.GroupSize <= q.Format.MaxGroupSize && bits.OnesCount(uint(q.GroupSize)) == 1
}

// DefaultGroupSize is the GroupSize of the weights that aloft quantizes itself.
const DefaultGroupSize = 64

// Format describes quantized weights. A weight is (code - zero point) × scale, and a group of
// neighbouring inputs in one row shares a scale and a zero point.
type Format struct {
	// Name is what flags, logs and engine files call the format.
	Name string
	Code Code
	// Back ends take the powers of two from MinGroupSize to MaxGroupSize. Both are 0 if a row has a single scale.
	MinGroupSize, MaxGroupSize int
	// Scale is the type in which aloft writes the scales. ScaleTypes lists those that it reads.
	Scale DType
	// ZeroPoint is false if every zero point is 0, and none is stored.
	ZeroPoint bool
	// TensorScale multiplies all the weights of a checkpoint's tensor by one more scale, a float32.
	TensorScale bool
	// FP8Activations rounds the matmul's inputs to FP8, with a dynamic scale per token. With groups, a
	// back end may leave them as they are.
	FP8Activations bool
}

// The formats. aloft itself quantizes to FormatFP8 (see FP8Scale) and to the integer formats (see
// QuantizeGroup). The parts of a weight in any other format are always Stored.
var (
	// Unquantized keeps the checkpoint's numbers.
	Unquantized = Format{}
	FormatFP8   = Format{Name: "fp8", Code: E4M3, Scale: F32, FP8Activations: true}
	FormatInt8  = Format{Name: "int8", Code: INT8, MinGroupSize: 32, MaxGroupSize: 128, Scale: F16, ZeroPoint: true}
	FormatInt4  = Format{Name: "int4", Code: INT4, MinGroupSize: 32, MaxGroupSize: 128, Scale: F16, ZeroPoint: true}
	// FormatFP8Groups is weight-only FP8.
	FormatFP8Groups = Format{Name: "fp8-groups", Code: E4M3, MinGroupSize: 32, MaxGroupSize: 128, Scale: F32}
	// FormatFP8Blocks is block-scaled FP8, with a block's scale repeated for each of its rows.
	FormatFP8Blocks = Format{Name: "fp8-blocks", Code: E4M3, MinGroupSize: 32, MaxGroupSize: 128, Scale: F32, FP8Activations: true}
	// FormatMXFP4 is the 4-bit format of the OCP Microscaling specification.
	FormatMXFP4 = Format{Name: "mxfp4", Code: E2M1, MinGroupSize: 32, MaxGroupSize: 32, Scale: E8M0}
	// FormatNVFP4 is NVIDIA's 4-bit format, for weights only. No scale of a group is negative or NaN.
	FormatNVFP4 = Format{Name: "nvfp4", Code: E2M1, MinGroupSize: 16, MaxGroupSize: 16, Scale: FP8, TensorScale: true}

	// Formats lists all but Unquantized.
	Formats = []Format{FormatFP8, FormatInt8, FormatInt4, FormatFP8Groups, FormatFP8Blocks, FormatMXFP4, FormatNVFP4}
)

func (f Format) String() string {
	if f == Unquantized {
		return "none"
	}
	return f.Name
}

// Bits is the width of one code, or 0 for Unquantized.
func (f Format) Bits() int { return [...]int{INT4: 4, INT8: 8, E4M3: 8, E2M1: 4}[f.Code] }

// Integer reports whether the codes are integers.
func (f Format) Integer() bool { return f.Code == INT4 || f.Code == INT8 }

// Grouped reports whether a row has a scale for each group of inputs.
func (f Format) Grouped() bool { return f.MaxGroupSize > 0 }

// GroupedFP8 reports whether the codes are FP8, with a scale for each group.
func (f Format) GroupedFP8() bool { return f.Code == E4M3 && f.Grouped() }

// ScaleTypes lists the types that the scales of a Stored matrix may have.
func (f Format) ScaleTypes() []DType {
	if f.Grouped() && f.Scale.Size() > 1 {
		return []DType{F32, F16, BF16}
	}
	return []DType{f.Scale}
}

// Code is the type of a quantized weight's codes.
type Code uint8

const (
	// INT4 and INT8 are unsigned integers.
	INT4 Code = iota + 1
	INT8
	// E4M3 is the DType FP8.
	E4M3
	// E2M1 has a sign in its highest bit, and the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
	E2M1
)

// Value returns the number that a code stands for, before its zero point and scale.
func (c Code) Value(code uint8) float32 {
	switch c {
	case E4M3:
		return FP8.fromBits(uint32(code))
	case E2M1:
		return [8]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code&7] * [2]float32{1, -1}[code>>3&1]
	default:
		return float32(code)
	}
}
