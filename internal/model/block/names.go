package block

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// An engine stores each tensor under a name that says what it does, such as "layers.3.qkv.0", however the
// checkpoint named or fused it. These names are part of the engine format.

// engineNames hands out those names.
type engineNames struct {
	taken map[string]bool
	// norms are the current layer's, which are named when it ends.
	norms []*op.Norm
}

// normRoles names the norms of the usual layers, by their number. Other layers' norms keep their modules' names.
var normRoles = map[int][]string{
	1: {"attention_norm"},
	2: {"attention_norm", "mlp_norm"},
	4: {"attention_norm", "post_attention_norm", "mlp_norm", "post_mlp_norm"},
}

func (n *engineNames) endLayer(layer int) {
	for i, role := range normRoles[len(n.norms)] {
		nameNorm(n.norms[i], fmt.Sprintf("layers.%d.%s", layer, role))
	}
	n.norms = nil
}

// engineName returns the name for a role in the module's layer. If two blocks of a layer have the same role, the
// second is named after its module.
func (b *Builder) engineName(role string) string {
	name := role
	if b.layer != outsideLayers {
		name = fmt.Sprintf("layers.%d.%s", b.layer, role)
	}
	if b.names.taken[name] {
		name = b.module + role
	}
	b.names.taken[name] = true
	return name
}

// nameNorm gives a norm's tensors a name, or leaves that to the end of its layer.
func (b *Builder) nameNorm(o *op.Norm) {
	if b.layer == outsideLayers {
		nameNorm(o, b.engineName("final_norm"))
		return
	}
	nameNorm(o, b.module+"weight")
	b.names.norms = append(b.names.norms, o)
}

func nameNorm(o *op.Norm, name string) {
	o.Gain, o.Bias = renamed(o.Gain, name), renamed(o.Bias, name+".bias")
}

func partName(weight string, part int) string { return fmt.Sprintf("%s.%d", weight, part) }

// named names the tensors of each of a weight's parts, and returns the weight.
func named(w *op.Weight, name string) *op.Weight {
	for i := range w.Parts {
		part := &w.Parts[i]
		part.Matrix, part.Bias = renamed(part.Matrix, partName(name, i)), renamed(part.Bias, partName(name, i)+".bias")
	}
	return w
}

func renamed(t *op.Tensor, name string) *op.Tensor {
	if t == nil {
		return nil
	}
	other := *t
	other.Name = name
	return &other
}
