package kernel

// The generator reads this file alone, to learn where the assembly finds its arguments.

// Tile is the arguments of a GEMM kernel: Sums += In × Weights, for one weight panel and a range of rows.
type Tile struct {
	// In starts at the first row, in the GEMM's Input form. Rows are InStride bytes apart.
	In       []byte
	InStride int
	// Weights holds Depth inputs of one panel. Depth is a multiple of Unroll and of Group.
	Weights []byte
	Depth   int
	// Group is how many inputs share a scale in a GEMM with groups: a power of two from 16 on.
	Group int
	// Sums starts at the panel's first column. Rows are SumStride numbers apart.
	Sums      []float32
	SumStride int

	// A Wide kernel's panels are PanelStride bytes apart, and their sums PanelSumStride numbers.
	// It prefetches along them, and ignores Repeat, Prefetch and PrefetchStep.
	PanelStride, PanelSumStride int

	// Repeat is how many times the kernel runs, each time on the next rows.
	Repeat int
	// Prefetch is an address that the caller will want soon. It moves on by PrefetchStep bytes
	// for every Unroll inputs, and need not be valid.
	Prefetch     uintptr
	PrefetchStep int

	// In a GEMM with a CodeTable, a scale is the float32 whose bits are its byte shifted left by ScaleShift,
	// times ScaleFactor. x86 loads 16 bytes for the shift, so it must not be the last field.
	ScaleShift  int
	ScaleFactor float32
	// Table is the CodeTable's Entries.
	Table [16]int8
}

// Softmax is the online softmax state of one query. It starts as NewSoftmax.
type Softmax struct {
	Sums    [8]float32 // of the weights so far, by position modulo 8
	Highest float32
}

// WeightGroup is one quantization group of each of 8 rows of weights.
type WeightGroup struct {
	Weights []float32 // [inputs][8 rows]
	Top     float32   // the highest code
	Clips   []float32 // see op.Format.Clips
	// FitGroup sets these, and EncodeGroup reads them.
	Scales, Zeros [8]float32
}
