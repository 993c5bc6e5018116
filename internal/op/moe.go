package op

import "math"

// MoE is a mixture of experts: it sends each token through a few of many gated MLPs.
//
//	Out = Σ weight(e) · Down(e)(Activation(gate) * up), where gate and up are Up(e)(In)
//
// The sum is over the token's TopK experts with the highest Scores, of which the first wins a tie.
// The routing weights are the softmax of all the scores or, if Normalized, of the top-k scores.
type MoE struct {
	Out, In *Value
	// Scores is the router's logits, with a column for each expert.
	Scores     *Value
	Experts    []Expert
	TopK       int
	Normalized bool
	Activation Activation
}

// Expert is one MLP of a MoE. All have the same shapes and quantization, and any part may have a bias.
// Down's bias is inside the weighted sum, so under tensor parallelism only one rank's Down has it.
type Expert struct {
	// Up has two equal parts, gate and up.
	Up, Down *Weight
}

// MaxExperts and MaxTopK bound a MoE.
const (
	MaxExperts = 1024
	MaxTopK    = 32
)

// Weights lists the weight matrices of all experts.
func (o *MoE) Weights() []*Weight {
	weights := make([]*Weight, 0, 2*len(o.Experts))
	for _, e := range o.Experts {
		weights = append(weights, e.Up, e.Down)
	}
	return weights
}

// ExpectedActive is the expected number of experts that tokens use, if routing is uniform and independent.
func (o *MoE) ExpectedActive(tokens int) float64 {
	experts := float64(len(o.Experts))
	return experts * (1 - math.Pow(1-float64(o.TopK)/experts, float64(tokens)))
}

func (o *MoE) Reads() []*Value  { return []*Value{o.In, o.Scores} }
func (o *MoE) Writes() []*Value { return []*Value{o.Out} }
