package op

// A recurrent layer is a Conv, a Recurrence and usually a GatedNorm between two Linears. The first two share a layer of
// a Recurrent state group.

// Conv is a short causal convolution of each column over the positions, followed by SiLU:
//
//	Out[t] = SiLU(Bias + Σ Kernel[i] * In[t - Taps + 1 + i])
//
// Inputs before position 0 are zero. Its state is the last Taps - 1 inputs.
type Conv struct {
	// In may be a view.
	Out, In *Value
	State
	// Kernel is [1, Taps × In.Width], tap by tap.
	Kernel *Tensor
	Bias   *Tensor // or nil
}

// MaxTaps bounds a Conv.
const MaxTaps = 8

// Taps is the number of positions that an output depends on.
func (o *Conv) Taps() int { return o.Kernel.Cols / o.In.Width }

func (o *Conv) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), Vectors: []*Tensor{o.Kernel, o.Bias}, State: &o.State}
}

// Recurrence is linear attention with a decay. Each head keeps a matrix S of keys × values, and for each token:
//
//	Δ = softplus(Step + StepBias)
//	S = exp(-Δ · Rate) · S
//	S = S + k ⊗ u
//	Out = Sᵀq + Skip · v
//
// Without Beta this is Mamba-2, which calls q, k and v C, B and x, and u = Δ · v. The first Mamba's
// selective scan differs in that each row of S has a rate of its own. It has one head of q and k, a head for each
// column of v, and a Skip.
//
// With Beta it is the gated delta rule, and u = sigmoid(Beta) · (v - Sᵀk). It first divides each head of q and of
// k by √(its sum of squares + UnitEpsilon), and q also by √KeyDim.
type Recurrence struct {
	// Q and K have KeyHeads heads. Out and V have Heads, and Step and Beta a column for each of those. Neighbouring
	// heads share a head of q and k. All that is read may be a view.
	Out, Q, K, V, Step, Beta *Value
	State
	KeyHeads int
	// These are [1, Heads], and Skip may be nil. A selective scan's Rate is [1, KeyDim × Heads], key by key.
	StepBias, Rate, Skip *Tensor
}

// Selective reports whether the op is Mamba's selective scan.
func (o *Recurrence) Selective() bool { return o.Rate.Cols > o.Heads() }

// UnitEpsilon is the constant in the normalization of the delta rule's q and k.
const UnitEpsilon = 1e-6

// Heads is the number of matrices in the state.
func (o *Recurrence) Heads() int { return o.Step.Width }

// KeyDim is the size of a head of q and k.
func (o *Recurrence) KeyDim() int { return o.K.Width / o.KeyHeads }

// ValueDim is the size of a head of v.
func (o *Recurrence) ValueDim() int { return o.V.Width / o.Heads() }

func (o *Recurrence) Operands() Operands {
	return Operands{
		Reads: Fields(&o.Q, &o.K, &o.V, &o.Step, &o.Beta), Writes: Fields(&o.Out),
		Vectors: []*Tensor{o.StepBias, o.Rate, o.Skip}, State: &o.State,
	}
}

// GatedNorm is an RMSNorm of each group of GroupSize columns, with a gate:
//
//	Out = normalize(In) * Gain * SiLU(Gate), or with GateFirst normalize(In * SiLU(Gate)) * Gain
type GatedNorm struct {
	// Gate may be a view.
	Out, In, Gate *Value
	Gain          *Tensor // [1, In.Width]
	GroupSize     int
	GateFirst     bool
	Epsilon       float32
}

func (o *GatedNorm) Operands() Operands {
	return Operands{Reads: Fields(&o.In, &o.Gate), Writes: Fields(&o.Out), Vectors: []*Tensor{o.Gain}, RowWise: true}
}
