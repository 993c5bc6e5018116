package block

import (
	"cmp"

	"github.com/aloft/aloft/internal/op"
)

// Router is how an MoE turns its router's logits into a choice of experts.
type Router struct {
	op.Routing
	// SelectionBias names the tensor that becomes op.Route.Bias, or is empty.
	SelectionBias string
	// Float32 keeps the logits in float32, whatever the precision of the other activations.
	Float32 bool
}

// ReadSigmoidRouter reads the router that DeepSeek-V3 introduced: sigmoid weights, a selection bias that balances
// the load, and groups of experts.
func (e *Experts) ReadSigmoidRouter(c *Config) {
	e.Sigmoid, e.Float32, e.SelectionBias = true, true, "gate.e_score_correction_bias"
	e.Normalized, e.Scale = Get[bool](c, "norm_topk_prob"), float32(c.Positive("routed_scaling_factor"))
	e.ReadGroups(c)
}

// ReadGroups reads the limit on the groups of experts that a token may use. The selection bias must be set first.
func (e *Experts) ReadGroups(c *Config) {
	groups := cmp.Or(c.Count("n_group", op.MaxExperts), 1)
	top := cmp.Or(c.Count("topk_group", op.MaxExperts), groups)
	switch size := e.Count / groups; {
	case e.Count%groups != 0:
		c.RefuseConflict("%d experts do not divide into the %d groups of n_group", e.Count, groups)
	case top > groups:
		c.RefuseConflict("topk_group is %d, and n_group only %d", top, groups)
	case top*size < e.TopK:
		c.RefuseConflict("num_experts_per_tok is %d, and the groups of topk_group have only %d experts", e.TopK, top*size)
	case top == groups: // no limit
	case groups > op.MaxExpertGroups:
		c.Refuse("n_group is %d, and at most %d groups are supported", groups, op.MaxExpertGroups)
	case size < 2 && e.SelectionBias != "":
		c.RefuseConflict("n_group leaves one expert in a group, and a group is ranked by its best two")
	default:
		e.Groups, e.TopGroups = groups, top
	}
}

func (r Router) configure(b *Builder, o *op.Route) {
	if o.Routing = r.Routing; r.Float32 {
		o.Scores.DType = op.F32
	}
	if r.SelectionBias != "" {
		o.Bias = renamed(b.tensor(r.SelectionBias, o.Scores.Width), b.engineName("selection_bias"))
	}
}
