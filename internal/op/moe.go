package op

import "math"

// A mixture of experts (MoE) is a Linear that scores the experts, a Route and an Experts.

// Route chooses each token's top-k experts: those with the highest keys, of which the first wins a tie. An expert's
// key is its logit or, with a Bias, the sigmoid of its logit plus its bias, in float32.
type Route struct {
	// IDs (Int32) and Weights (F32) have a column for each of the top-k, from the highest key down.
	IDs, Weights *Value
	// Scores is the router's logits, with a column for each expert. It may be F32, as may a Linear's Out.
	Scores *Value
	// Bias is [1, experts], or nil. It changes which experts are chosen, and not their weights. It needs Sigmoid,
	// and is kept in float32.
	Bias *Tensor
	Routing
}

// Routing is a Route's settings.
type Routing struct {
	// A routing weight is the softmax of all the logits or, if Sigmoid, the sigmoid of the expert's own. If
	// Normalized, it is divided by the sum over the top-k. Scale, unless 0, then multiplies it.
	Sigmoid, Normalized bool
	Scale               float32
	// Groups, unless 0, divides the experts into that many equal runs, and only the experts of the TopGroups best
	// can be chosen. A group's key is its highest or, with a Bias, the sum of its two highest.
	Groups, TopGroups int
}

// SigmoidEpsilon is added to the sum that normalizes sigmoid weights, which may all underflow.
const SigmoidEpsilon = 1e-20

// NewRoute returns a Route with its results.
func NewRoute(scores *Value, topK int) *Route {
	return &Route{
		IDs: &Value{Width: topK, Rows: scores.Rows, DType: Int32}, Weights: &Value{Width: topK, Rows: scores.Rows, DType: F32}, Scores: scores,
	}
}

func (o *Route) Operands() Operands {
	return Operands{Reads: Fields(&o.Scores), Writes: Fields(&o.IDs, &o.Weights), Vectors: []*Tensor{o.Bias}, RowWise: true}
}

// Experts sends each token through the gated MLPs that a Route has chosen for it:
//
//	Out = Σ Weights[i] · Scales[IDs[i]] · Down(Activation(gate) * up), where gate and up are Up(In) of MLPs[IDs[i]]
//
// It comes right after its Route, so that a back end can fuse the two.
type Experts struct {
	Out, In      *Value
	IDs, Weights *Value
	MLPs         []Expert
	Activation   Activation
	Scales       *Tensor // [1, len(MLPs)], or nil
}

func (o *Experts) Operands() Operands {
	weights := make([]*Weight, 0, 2*len(o.MLPs))
	for _, e := range o.MLPs {
		weights = append(weights, e.Up, e.Down)
	}
	return Operands{Reads: Fields(&o.In, &o.IDs, &o.Weights), Writes: Fields(&o.Out), Weights: weights, Vectors: []*Tensor{o.Scales}, RowWise: true}
}

// Expert is one MLP of an MoE. All have the same shapes and quantization, and any part may have a bias.
// Down's bias is inside the weighted sum, so under tensor parallelism only one rank's Down has it.
type Expert struct {
	// Up has two equal parts, gate and up. An expert without a gate has one part, and computes Down(Activation(Up(In))).
	Up, Down *Weight
}

// MaxExperts, MaxTopK and MaxExpertGroups bound an MoE.
const (
	MaxExperts      = 1024
	MaxTopK         = 32
	MaxExpertGroups = 32
)

// Gated reports whether the experts have a gate.
func (o *Experts) Gated() bool { return len(o.MLPs[0].Up.Parts) == 2 }

// TopK is the number of experts that a token goes through.
func (o *Experts) TopK() int { return o.IDs.Width }

// ExpectedActive is the expected number of experts that tokens use, if routing is uniform and independent.
func (o *Experts) ExpectedActive(tokens int) float64 {
	experts := float64(len(o.MLPs))
	return experts * (1 - math.Pow(1-float64(o.TopK())/experts, float64(tokens)))
}
