package op

// Op is one of the few large operations that models are made of. Each is as large as a good kernel. Only
// code that computes an op, or estimates its cost, needs to know which.
type Op interface {
	Operands() Operands
}

// Operands is everything that an op touches. An optional operand that the op lacks is listed as nil.
type Operands struct {
	// Reads and Writes point to the op's fields, so that a pass can replace a value.
	Reads, Writes []**Value
	Weights       []*Weight
	Vectors       []*Tensor
	// State is nil unless the op keeps state from one step to the next.
	State *State
	// RowWise says that each row of the result depends only on the same row of the values read. The op can
	// then run on any RowSet. An op that reads other tokens, or writes state, must leave this false.
	RowWise bool
}

// Reads lists the values that an op needs from earlier ops. It gives the whole of a view, and leaves out
// the step's inputs.
func Reads(o Op) []*Value { return computed(o.Operands().Reads) }

// Writes lists the values that an op computes.
func Writes(o Op) []*Value { return computed(o.Operands().Writes) }

func computed(fields []**Value) (values []*Value) {
	for _, field := range fields {
		if v := *field; v != nil && v.Input == 0 {
			values = append(values, v.Whole())
		}
	}
	return distinct(values)
}

// Fields makes a list for Operands.
func Fields(fields ...**Value) []**Value { return fields }

// Embed looks up rows of a table: Out = Table[In] * Scale. In is an Input.
type Embed struct {
	Out, In *Value
	Table   *Weight
	Scale   float32
}

func (o *Embed) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), Weights: []*Weight{o.Table}}
}

// Norm computes Out = normalize(In) * Gain + Bias. If Gain is narrower than In, each group of so many columns
// is normalized on its own.
type Norm struct {
	Out, In *Value
	// Centered subtracts the mean first, which turns RMSNorm into LayerNorm.
	Centered bool
	Gain     *Tensor
	Bias     *Tensor // or nil
	Epsilon  float32
}

// Groups is the number of groups in a row.
func (o *Norm) Groups() int { return o.In.Width / o.Gain.Cols }

func (o *Norm) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), Vectors: []*Tensor{o.Gain, o.Bias}, RowWise: true}
}

// Linear computes Out = Activation(In × Weightᵀ + bias). When Gated, the weight has two equal
// parts and Out = Activation(gate) * up.
type Linear struct {
	Out, In    *Value
	Weight     *Weight
	Activation Activation
	Gated      bool
}

func (o *Linear) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), Weights: []*Weight{o.Weight}, RowWise: true}
}

// Add computes Out = (A + B) * Scale. Back ends fuse it into the ops on either side.
type Add struct {
	Out, A, B *Value
	Scale     *Tensor // [1, 1], or nil
}

func (o *Add) Operands() Operands {
	return Operands{Reads: Fields(&o.A, &o.B), Writes: Fields(&o.Out), Vectors: []*Tensor{o.Scale}, RowWise: true}
}

// Mul computes Out = Activation(Gate) * In. Gate is as wide as In, or has one column that scales the whole
// row. It may be a view.
type Mul struct {
	Out, In, Gate *Value
	Activation    Activation
}

func (o *Mul) Operands() Operands {
	return Operands{Reads: Fields(&o.In, &o.Gate), Writes: Fields(&o.Out), RowWise: true}
}

// Pick copies the ScoredTokens out of AllTokens. It follows the last op that reads other tokens, so that the
// rest of the model runs only for the positions whose logits are wanted.
type Pick struct {
	Out, In *Value
}

func (o *Pick) Operands() Operands { return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out)} }

// Output computes the logits of ScoredTokens, and from them the step's Result. Back ends work
// through the rows in tiles, so that tokens × vocabulary never exists at once.
type Output struct {
	In     *Value
	Weight *Weight
	// A SoftCap c other than 0 turns a logit l into c·tanh(l/c).
	SoftCap float32
}

func (o *Output) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Weights: []*Weight{o.Weight}, RowWise: true}
}
