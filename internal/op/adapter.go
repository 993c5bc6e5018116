package op

// MaxAdapterRank bounds Config.AdapterRank.
const MaxAdapterRank = 512

// Adapter is a LoRA for the whole model. It never changes, and every rank gets all of it.
type Adapter struct {
	// Key is a hash of the rest.
	Key AdapterKey
	// DType is that of the terms, and the runner's Config.DType.
	DType DType
	// Terms are by Origin.Name. Matrices may be left out.
	Terms map[string]Term
}

// AdapterKey is equal for adapters that compute the same. It is zero for none.
type AdapterKey [32]byte

// Term adds Scale × In × Aᵀ × Bᵀ to a matrix's product, before any activation. It takes In as it
// is, even where the product quantizes it.
type Term struct {
	Rank  int
	Scale float32
	// A is [Rank, inputs] and B is [outputs, Rank].
	A, B []byte
}

// Origin says where a Part starts in the matrix that the ranks have divided.
type Origin struct {
	// Name is empty for a matrix that no adapter changes.
	Name     string
	Row, Col int
}

// Load puts an adapter in one of the runner's places, which count from 1 to Config.Adapters.
type Load struct {
	LoRASlot int32
	Adapter  *Adapter
}

// Rank is the highest of the terms'.
func (a *Adapter) Rank() (rank int) {
	for _, term := range a.Terms {
		rank = max(rank, term.Rank)
	}
	return rank
}

// Share returns the term for a part, cut to the part's shape. Its Rank is 0 if there is none.
func (a *Adapter) Share(part Part) Term {
	whole, ok := a.Terms[part.Origin.Name]
	if !ok {
		return Term{}
	}
	share, size := whole, a.DType.Size()
	share.B = whole.B[part.Origin.Row*whole.Rank*size:][:part.Matrix.Rows*whole.Rank*size]
	if rowBytes, wanted := len(whole.A)/whole.Rank, part.Matrix.Cols*size; wanted < rowBytes {
		share.A = make([]byte, 0, whole.Rank*wanted)
		for row := range whole.Rank {
			share.A = append(share.A, whole.A[row*rowBytes+part.Origin.Col*size:][:wanted]...)
		}
	}
	return share
}

// Adapts reports whether a runner adds its slots' adapters to a product.
func (c *Config) Adapts(o *Linear) bool { return c.Adapters > 0 && o.Weight.Parts[0].Origin.Name != "" }
