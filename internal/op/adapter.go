package op

// MaxAdapterRank bounds Config.AdapterRank.
const MaxAdapterRank = 512

// Adapter is a LoRA for the whole model. It never changes, and every rank gets all of it.
type Adapter struct {
	// Key is a hash of the other fields.
	Key AdapterKey
	// DType is the format of the terms. It equals the runner's Config.DType.
	DType DType
	// Terms is keyed by Origin.Name. A matrix that the adapter does not target has no entry.
	Terms map[string]Term
}

// AdapterKey is equal for adapters that compute the same function. Zero means no adapter.
type AdapterKey [32]byte

// Term is the LoRA of one matrix. It adds Scale × In × Aᵀ × Bᵀ to the matmul's output, before any
// activation function. It reads In unquantized, even where the base matmul quantizes its activations.
type Term struct {
	Rank  int
	Scale float32
	// A is [Rank, inputs] and B is [outputs, Rank].
	A, B []byte
}

// Origin locates a Part, which may be one rank's shard, in the unsharded matrix.
type Origin struct {
	// Name is empty for a matrix that no adapter changes.
	Name     string
	Row, Col int
}

// Load puts an adapter in one of the runner's LoRA slots, which count from 1 to Config.Adapters.
type Load struct {
	LoRASlot int32
	Adapter  *Adapter
}

// Rank is the highest LoRA rank among the terms.
func (a *Adapter) Rank() (rank int) {
	for _, term := range a.Terms {
		rank = max(rank, term.Rank)
	}
	return rank
}

// Share returns the term for a part, sharded as the part is. Its Rank is 0 if there is none.
func (a *Adapter) Share(part Part) Term {
	whole, ok := a.Terms[part.Origin.Name]
	if !ok {
		return Term{}
	}
	shard, size := whole, a.DType.Size()
	shard.B = whole.B[part.Origin.Row*whole.Rank*size:][:part.Matrix.Rows*whole.Rank*size]
	if rowBytes, wanted := len(whole.A)/whole.Rank, part.Matrix.Cols*size; wanted < rowBytes {
		shard.A = make([]byte, 0, whole.Rank*wanted)
		for row := range whole.Rank {
			shard.A = append(shard.A, whole.A[row*rowBytes+part.Origin.Col*size:][:wanted]...)
		}
	}
	return shard
}

// Adapts reports whether a runner applies its sequences' LoRA adapters to this matmul.
func (c *Config) Adapts(o *Linear) bool { return c.Adapters > 0 && o.Weight.Parts[0].Origin.Name != "" }
