package op

// Source supplies a tensor's numbers. Back ends pull rows through small buffers, so a model never
// has to fit in host memory twice, or at all when it is bound for a GPU.
type Source interface {
	// ReadRows fills dst, which holds a whole number of rows, starting at row first.
	// It may be called from several goroutines at once.
	ReadRows(dst []byte, first int) error
}

// SourceFunc is a function as a Source.
type SourceFunc func(dst []byte, first int) error

// ReadRows calls f.
func (f SourceFunc) ReadRows(dst []byte, first int) error { return f(dst, first) }

// Tensor is a row-major matrix of parameters. A vector has one row.
type Tensor struct {
	Name       string
	DType      DType
	Rows, Cols int
	// Source is nil for a random tensor, which the back end draws itself from Random.
	Source Source
	Random Distribution
}

// Distribution describes the numbers of a random tensor. They differ between back ends.
type Distribution struct {
	Mean, Deviation float32
	Seed            uint64
}

// RowBytes is the size of one row as the Source delivers it.
func (t *Tensor) RowBytes() int { return t.Cols * t.DType.Size() }

// Weight is the weight matrix of a matmul, [outputs, inputs]. Ops that share a *Weight, as tied embeddings
// do, share its storage.
type Weight struct {
	// Parts are stacked by rows: q, k and v, or gate and up.
	Parts []Part
	// Quantization is applied by the back end as it loads the parts that are not Stored.
	Quantization Quantization
}

// Part is a range of a Weight's rows that the checkpoint stores as one tensor.
type Part struct {
	Matrix *Tensor
	Bias   *Tensor // [1, Matrix.Rows], or nil
	// Stored, unless nil, holds the pre-quantized data. Matrix then gives only the name and shape.
	Stored *Stored
	Origin Origin
}

// Rows is the number of outputs.
func (w *Weight) Rows() int {
	rows := 0
	for _, part := range w.Parts {
		rows += part.Matrix.Rows
	}
	return rows
}

// Cols is the number of inputs.
func (w *Weight) Cols() int { return w.Parts[0].Matrix.Cols }

// HasBias reports whether any part has a bias.
func (w *Weight) HasBias() bool {
	for _, part := range w.Parts {
		if part.Bias != nil {
			return true
		}
	}
	return false
}
