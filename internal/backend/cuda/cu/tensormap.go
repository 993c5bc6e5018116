package cu

// TensorMap describes a matrix to Hopper's TMA.
type TensorMap [16]uint64

// Element is the type of a TensorMap's numbers.
type Element uintptr

// The elements, with the driver's numbers.
const (
	Uint8    Element = 0
	Uint64   Element = 4
	Float16  Element = 6
	BFloat16 Element = 9
)

// Swizzle is how a box is laid out in shared memory.
type Swizzle uintptr

// The swizzles, with the driver's numbers.
const (
	NoSwizzle  Swizzle = 0
	Swizzle64  Swizzle = 2
	Swizzle128 Swizzle = 3
)

// Boxes is a row-major matrix that is copied in boxes. What lies outside it reads as zeros and is
// not written.
type Boxes struct {
	Start                Ptr
	Element              Element
	Rows, Cols, RowBytes int
	BoxRows, BoxCols     int
	Swizzle              Swizzle
}

// TensorMap encodes b.
func (d *Device) TensorMap(b Boxes) (TensorMap, error) {
	const rank, notInterleaved, fetch256Bytes, zeroFill = 2, 0, 3, 0
	// The size makes the allocator align it as the driver demands.
	encoded := new(TensorMap)
	size, stride := [rank]uint64{uint64(b.Cols), uint64(b.Rows)}, uint64(b.RowBytes)
	box, step := [rank]uint32{uint32(b.BoxCols), uint32(b.BoxRows)}, [rank]uint32{1, 1}
	err := d.driver.call("cuTensorMapEncodeTiled", encoded, b.Element, rank, b.Start,
		&size, &stride, &box, &step,
		notInterleaved, b.Swizzle, fetch256Bytes, zeroFill)
	return *encoded, err
}
